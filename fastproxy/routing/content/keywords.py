"""A request's task type, from the keywords in what its user last said."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Final

from ahocorasick_rs import BytesAhoCorasick, MatchKind

from fastproxy.config.selection import SIMPLE, KeywordTask

LETTERS_TO_MATCH_INSIDE_A_WORD: Final = 7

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
    if text.isascii():
        return text.lower().encode()
    return unicodedata.normalize("NFC", text).casefold().encode()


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
            if (matches := group.search(folded)) and group.holds(folded, matches):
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
        self.search = matcher(self._all).find_matches_as_indexes

    def holds(self, folded: bytes, matches: list[tuple[int, int, int]]) -> bool:
        # Matches don't overlap, so a rejected match may hide the start of a valid one.
        return any(
            folded.startswith(self._all if _starts_word(folded, at) else self._anywhere, at)
            for _, start, end in matches
            for at in range(start, end)
        )


def _starts_word(folded: bytes, at: int) -> bool:
    before = folded[max(at - 4, 0) : at].decode(errors="ignore")[-1:]
    # Not `isalnum`: scripts without case don't put spaces between words either.
    return not (before.islower() or before.isdigit())
