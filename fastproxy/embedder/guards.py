"""Telling apart prompts whose embeddings are close, but whose answers are not the same.

An embedding barely moves when a number, a negation, one word among many or the order changes.
"""

import hashlib
import os
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from fastproxy.embedder import vocabulary
from fastproxy.embedder.vocabulary import ENGLISH, GERMAN, Language
from fastproxy.routing.content.keywords import composed_pieces

_SALT = os.urandom(16)
_IS_CONTENT = 1
_LEAST_REWORDED = 3

_WORD = re.compile(r"\d+(?:[.,:]\d+)*|[^\W\d]+")
_CAPITALISED_MID_SENTENCE = re.compile(r"(?<=\w )(?!I\b|Sie\b)[A-Z]\w*")
_CONTRACTED_NOT = re.compile(r"\b(?:ca|wo|(\w+?))n't\b")
_LITERAL = re.compile(
    r"""
      "[^"]+" | `[^`]+` | (?<!\w)'[^']+'(?!\w)     # quoted
    | \b\w+(?:[_.][^\W\d_]\w*)+ | \b\w+\([^()]*\)  # names in code, and calls
    | \b\w+(?:\+\+|--) | \+\+\w+                    # steps, whose side matters
    | (?<!\w)-+[^\W\d]*                            # minus, and flags
    | (?<=\d)[-!] | != | (?<![\w.])\.(?=\d)
    | (?<![^\W\d])[kKmMgGtT][bBWVJ](?:ps|h)?\b     # units, in which case matters
    | [^\w\s.,;:!?'"()\u2013\u2014-]               # operators, currencies, emoji
    """,
    re.VERBOSE,
)
_PLAIN_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb", "''" + '"' * 5)


class Traits(NamedTuple):
    """What is kept of a prompt: only hashes, under a key that lasts as long as the process."""

    exact: bytes
    """A hash of the prompt's numbers, negations, opposites and literals."""
    words: Sequence[int]


def traits_of(text: str) -> Traits:
    text = "".join(composed_pieces(text)).translate(_PLAIN_QUOTES)
    written = _WORD.findall(_CONTRACTED_NOT.sub(r"\1 not", text.casefold()))
    language = max(ENGLISH, GERMAN, key=lambda each: sum(w in each.fillers for w in written))
    words = [language.numbers.get(word) or language.synonyms.get(word, word) for word in written]
    names = {word.casefold() for word in _CAPITALISED_MID_SENTENCE.findall(text)}
    exact = (
        [word for word in words if word[0].isnumeric() or vocabulary.OTHER_NUMBERS.fullmatch(word)],
        sum(word in ENGLISH.negations or word in GERMAN.negations for word in words),
        sorted(vocabulary.OPPOSITES.intersection(words)),
        _LITERAL.findall(text),
        sorted(names & language.fillers),  # As in "vitamin A", "the US" or "in Go".
        written if any(map(vocabulary.ABOUT_WORDING.match, written)) else None,
    )
    return Traits(_digest(repr(exact), 16), array("I", _word_hashes(words, names, language)))


def may_share_answer(a: Traits, b: Traits) -> bool:
    return a.exact == b.exact and not (
        _differ_in_a_detail(a.words, b.words)
        or _differ_only_in_small_words(a.words, b.words)
        or _swap_places(a.words, b.words)
        or _swap_directions(a.words, b.words)
    )


def _word_hashes(words: list[str], names: set[str], language: Language) -> Iterable[int]:
    is_open_question = not language.question_words.isdisjoint(words)
    if words and words[0] in vocabulary.OPENERS:
        words = words[1:]
    for word, following in pairwise([*words, ""]):
        is_polite = word in language.modals and (is_open_question or following in ("you", "sie"))
        if word in vocabulary.PARTICLES and (not following or following in _PREPOSITIONS):
            yield _hash(word) | _IS_CONTENT
        elif is_polite or word in language.fillers or word in _RELATIONS:
            yield _hash(word) | (word in _MEANINGFUL_RELATIONS)
        elif word in names and word.endswith("s"):  # "Aliens" is another film than "Alien".
            yield _hash(word) | _IS_CONTENT
        else:
            stem = "not" if word in language.negations else language.endings.sub("", word)
            yield _hash(stem) | _IS_CONTENT


def _digest(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=size, key=_SALT).digest()


def _hash(word: str) -> int:
    return int.from_bytes(_digest(word, 4)) & ~_IS_CONTENT


def _hashes(words: Iterable[str]) -> frozenset[int]:
    return frozenset(_hash(word) | (word in _MEANINGFUL_RELATIONS) for word in words)


_RELATIONS = vocabulary.SYMMETRIC.union(*vocabulary.DIRECTIONS)
_MEANINGFUL_RELATIONS = _RELATIONS - ENGLISH.fillers - GERMAN.fillers
_PREPOSITIONS = vocabulary.PARTICLES - {"to", "like"}
_SMALL_WORDS = _hashes(vocabulary.ARTICLES.union(*vocabulary.DIRECTIONS, _PREPOSITIONS))
_SYMMETRIC = _hashes(vocabulary.SYMMETRIC)
_NEGATION = frozenset({_hash("not") | _IS_CONTENT})
_DIRECTIONS = [*map(_hashes, vocabulary.DIRECTIONS), _NEGATION]


def _differ_in_a_detail(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether a few content words differ, and the prompt was not reworded as a whole.

    Shared words make a high cosine whatever the other words say.
    """
    first, second = ({word for word in words if word & _IS_CONTENT} for words in (a, b))
    differing = len(first ^ second)
    is_reworded = differing >= max(_LEAST_REWORDED, 2 * len(first & second) + 1)
    return differing > 0 and not is_reworded


def _differ_only_in_small_words(a: Sequence[int], b: Sequence[int]) -> bool:
    """As in "few" and "a few". With nothing else reworded, the difference is probably meant."""
    first, second = ([word for word in words if word not in _SMALL_WORDS] for words in (a, b))
    return a != b and first == second


def _swap_places(a: Sequence[int], b: Sequence[int]) -> bool:
    """Whether words swap places, as in "dog bites man". Moving a whole clause is no swap."""
    in_a, in_b = Counter(a), Counter(b)
    place_in_b = {word: place for place, word in enumerate(b) if in_a[word] == in_b[word] == 1}
    for left, right in pairwise(a):
        if left & right & _IS_CONTENT and place_in_b.get(left) == place_in_b.get(right, -2) + 1:
            return True
    places = [place_in_b[word] for word in a if word in place_in_b]
    latest_before = accumulate(places, max)
    earliest_after = reversed(list(accumulate(reversed(places), min)))
    return any(
        before > place > after and b[place] not in _SYMMETRIC
        for before, place, after in zip(latest_before, places, earliest_after, strict=True)
    )


def _swap_directions(a: Sequence[int], b: Sequence[int]) -> bool:
    """As in "A to B" against "B to A", "to A" against "from A", or a "not" that moves."""
    shared = set(a) & set(b)
    ours, theirs = ([_after(marks, words) & shared for marks in _DIRECTIONS] for words in (a, b))
    lost = set().union(*(one - other for one, other in zip(ours, theirs, strict=True)))
    gained = set().union(*(other - one for one, other in zip(ours, theirs, strict=True)))
    return bool(lost and gained)


def _after(marks: frozenset[int], words: Sequence[int]) -> set[int]:
    """The first content word after each of the marks."""
    found, is_marked = set(), False
    for word in words:
        if word in marks:
            is_marked = True
        elif is_marked and word & _IS_CONTENT:
            found.add(word)
            is_marked = False
    return found
