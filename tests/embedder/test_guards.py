"""The guards alone, as if every cosine were 1."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastproxy.embedder.guards import may_share_answer, traits_of

WORDS = "firewall server garden river invoice printer window cheese ticket engine module branch"
OPPOSITES = [("enable", "disable"), ("encrypt", "decrypt"), ("before", "after"), ("he", "she")]
phrases = st.lists(st.sampled_from(WORDS.split()), min_size=1, max_size=8).map(" ".join)
quick = settings(max_examples=60)


def share(a, b):
    verdict = may_share_answer(traits_of(a), traits_of(b))
    assert verdict == may_share_answer(traits_of(b), traits_of(a))
    return verdict


@quick
@given(st.text())
def test_any_text_shares_its_own_answer(text):
    assert share(text, text)


@quick
@given(phrases)
def test_politeness_and_punctuation_do_not_matter(phrase):
    assert share(f"explain {phrase}", f"Hi, could you please explain  {phrase}?")


@quick
@given(phrases, phrases, st.lists(st.integers(-999, 10**20), min_size=2, max_size=2, unique=True))
def test_differing_numbers_miss_however_the_rest_is_worded(one, other, numbers):
    assert not share(f"{one} {numbers[0]}", f"{other} {numbers[1]}")


@quick
@given(
    phrases, phrases, st.sampled_from(["not", "never", "without", "isn't", "can\u2019t", "kein"])
)
def test_a_negation_misses_however_the_rest_is_worded(one, other, negation):
    assert not share(one, f"{negation} {other}")


@quick
@given(phrases, phrases, st.sampled_from(OPPOSITES))
def test_opposites_miss_however_the_rest_is_worded(one, other, opposites):
    assert not share(f"{opposites[0]} {one}", f"{opposites[1]} {other}")


@quick
@given(phrases)
def test_one_other_word_after_a_shared_preamble_misses(preamble):
    assert not share(f"{preamble}. Is it cheap?", f"{preamble}. Is it safe?")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("What is .5 times 4?", "What is 5 times 4?"),
        ("What is 6 + 2?", "What is 6 * 2?"),
        ("Convert 5 mW to W", "Convert 5 MW to W"),
        ("What does ls -l do?", "What does ls -L do?"),
        ("What is vitamin A good for?", "What is a vitamin good for?"),
        ("Who directed Alien?", "Who directed Aliens?"),
        ("A gift for my mother", "A gift from my mother"),
        ("Can I exercise with a cold?", "Can I exercise in the cold?"),
        ("What is London?", "What is London like?"),
        ("How do I clean an iron?", "How do I clean iron?"),
        ("Is it not safe but legal?", "Is it safe but not legal?"),
        ("The dog bites the man", "The man bites the dog"),
        ("Translate: I have a dog", "Translate: you have a dog"),
    ],
)
def test_a_detail_that_changes_the_answer_misses(a, b):
    assert not share(a, b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Name three rivers", "Name 3 rivers"),
        ("Why doesn't it compile?", "Why does it not compile?"),
        ("Compare tea and coffee", "Compare coffee and tea"),
        ("Warum ist der Himmel blau?", "Wieso ist der Himmel blau?"),
    ],
)
def test_another_way_to_write_the_same_passes(a, b):
    assert share(a, b)
