import random
import re
import unicodedata

import pytest

from fastproxy.routing.content.keywords import KeywordClassifier

classify = KeywordClassifier({}).classify


@pytest.mark.parametrize(
    ("text", "task"),
    [
        ("thanks", "simple_text"),
        ("", "simple_text"),
        ("What is the LATEST news?", "simple_text"),
        ("I trust the prefix", "simple_text"),
        ("Testing, one two", "code_review"),
        ("(fix) it", "code_review"),
        ("请fix这个", "code_review"),
        ("TL;DR please", "summarize"),
        ("Explain this bug", "code_review"),
        ("Explain this bug in the Database Schema", "architecture"),
        ("cybersecurity", "architecture"),
        ("Is it scalable?", "architecture"),
        ("Die Softwarearchitektur", "architecture"),
        ("Behebe den Fehler", "code_review"),
        ("ÜBERSETZE das", "summarize"),
        (unicodedata.normalize("NFD", "Übersetze das"), "summarize"),
        ("Schöne Grüße, Mütest", "simple_text"),
    ],
)
def test_task_types(text, task):
    assert classify(text) == task


def test_configured_keywords_replace_their_group_alone():
    classifier = KeywordClassifier({"code_review": ["Kotlin"], "summarize": []})
    texts = ["kotlin", "a bug", "explain", "security"]
    assert list(map(classifier.classify, texts)) == [
        *("code_review", "simple_text", "simple_text", "architecture")
    ]


def test_matching_equals_a_plain_reading():
    rng = random.Random(5)

    def word(letters, longest):
        return "".join(rng.choices(letters, k=rng.randint(1, longest)))

    for _ in range(300):
        keywords = [word("ab", 8) for _ in range(3)]
        classifier = KeywordClassifier({"architecture": keywords})
        plain = "|".join(each if len(each) >= 7 else rf"\b{each}" for each in keywords)
        for text in (word("aaabbbAB ", 24) for _ in range(10)):
            is_found = classifier.classify(text) == "architecture"
            assert is_found == bool(re.search(plain, text, re.I)), (keywords, text)
