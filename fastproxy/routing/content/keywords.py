"""A request's task type, from the keywords in what its user last said."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Final

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from fastproxy.config.selection import SIMPLE, KeywordTask
from fastproxy.offload import SLICE, give_way, slices

LETTERS_TO_MATCH_INSIDE_A_WORD: Final = 7
PART_BYTES: Final = 2**16
"""A matcher lists all its matches at once, so long texts are searched a part at a time."""
_COMPOSED_AT_ONCE: Final = 256
_MOST_MARKS: Final = 32

# In the order in which they win. English, then German.
KEYWORDS: dict[KeywordTask, str] = {
    "architecture": """
        architecture, architect, design pattern, database schema, security, scalab, trade-off,
        tradeoff, system design, microservice, data model, high availability, threat model,
        sharding, distributed system, monolith,
        architektur, entwurfsmuster, datenbankschema, sicherheit, skalier, abwägung, datenmodell,
        systementwurf, hochverfügbar, verteiltes system
    """,
    "code_review": """
        refactor, bug, debug, fix, test, rust, typescript, review this, function, implement,
        code review, pull request, stack trace, traceback, compile, segfault, python, javascript,
        regex, sql, ```,
        refaktor, fehler, funktion, quellcode, programmier, kompilier, beheb, überprüf
    """,
    "summarize": """
        summarize, summarise, summary, tl;dr, tldr, explain, translate, key points, recap,
        zusammenfass, zusammengefasst, fasse, erklär, erläuter, übersetz, kurzfassung, kernaussage
    """,
}


def fold(text: str) -> bytes:
    """The text with its case and accent composition normalised, for matching."""
    if not text.isascii():
        return b"".join([piece.casefold().encode() for piece in composed_pieces(text)])
    if len(text) > SLICE:
        return b"".join([piece.lower().encode() for piece in slices(text)])
    return text.lower().encode()


def composed_pieces(text: str) -> Iterator[str]:
    """The text in Unicode's NFC. Sorting a run of accents takes the square of its length."""
    start = 0
    while start < len(text):
        end = start + _COMPOSED_AT_ONCE
        last = min(end + _MOST_MARKS, len(text))
        while end < last and _joins_the_one_before(text[end]):
            end += 1
        if start // PART_BYTES != end // PART_BYTES:
            give_way()
        yield unicodedata.normalize("NFC", text[start:end])
        start = end


def _joins_the_one_before(character: str) -> bool:
    """True for a mark, and for a Hangul vowel or final consonant."""
    code = ord(character)
    return code >= 0x300 and (unicodedata.category(character)[0] == "M" or 0x1160 <= code < 0x1200)


def matcher(patterns: Iterable[bytes]) -> BytesAhoCorasick:
    # Only the leftmost kinds get the SIMD search: 10 µs for 64 KB, against 120.
    return BytesAhoCorasick(list(patterns), matchkind=MatchKind.LeftmostFirst)


class KeywordClassifier:
    def __init__(self, replaced: Mapping[KeywordTask, Sequence[str]]) -> None:
        self._groups = []
        for task, shipped in KEYWORDS.items():
            keywords = [word.strip() for word in replaced.get(task, shipped.split(","))]
            if keywords:
                self._groups.append((task, _Group(keywords)))

    def classify(self, text: str) -> str:
        folded = fold(text)
        for task, group in self._groups:
            if group.is_in(folded):
                return task
        return SIMPLE


class _Group:
    def __init__(self, keywords: Sequence[str]) -> None:
        self._anywhere = tuple(
            fold(word)
            for word in keywords
            if sum(map(str.isalpha, word)) >= LETTERS_TO_MATCH_INSIDE_A_WORD
        )
        self._all = tuple(map(fold, keywords))
        self._overlap = max(map(len, self._all))
        self._search = matcher(self._all).find_matches_as_indexes

    def is_in(self, folded: bytes) -> bool:
        if len(folded) <= PART_BYTES:
            matches = self._search(folded)
            return bool(matches) and self._holds(folded, 0, matches)
        for offset in range(0, len(folded), PART_BYTES):
            give_way()
            matches = self._search(folded[offset : offset + PART_BYTES + self._overlap])
            if self._holds(folded, offset, matches):
                return True
        return False

    def _holds(self, folded: bytes, offset: int, matches: list[tuple[int, int, int]]) -> bool:
        # Matches don't overlap, so a rejected match may hide the start of a valid one.
        return any(
            folded.startswith(self._all if _starts_word(folded, at) else self._anywhere, at)
            for _, start, end in matches
            for at in range(offset + start, offset + end)
        )


def _starts_word(folded: bytes, at: int) -> bool:
    before = folded[max(at - 4, 0) : at].decode(errors="ignore")[-1:]
    # Not `isalnum`: scripts without case don't put spaces between words either.
    return not (before.islower() or before.isdigit())
