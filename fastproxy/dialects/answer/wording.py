"""Finding the vendors' known words in an error.

Every error is read with every row of the table. Hosts pass on the errors of makers and engines,
and an address seldom tells which engine is behind it.
"""

import re
from functools import cache
from itertools import islice
from typing import Literal

from fastproxy.config.vendors.table import VENDORS
from fastproxy.dialects.answer.failures import ErrorText
from fastproxy.dialects.request.amendment import dispensable_among

Topic = Literal[
    "no_credit",
    "bad_key",
    "no_capacity",
    "no_model",
    "too_long",
    "cap_too_large",
    "refused_field",
    "refused_value",
    "bad_request",
]

_BLAMING = ("no_credit", "bad_key", "no_capacity", "no_model")
_LONGEST_TEXT = 3000
_MOST_MATCHES = 16
_FIELD = r"""[`'"]?(?<![\w.\]])(?P<field>[\w.]{1,64}+)[`'"]?"""
_FIGURE = re.compile(r"(?<!P)<(window|prompt|total|cap|most|below)>")
_CAPITAL = re.compile(r"(?<!\\)(?<!\(\?)[A-Z]")
_UNKNOWN_MODEL = re.compile(r"(unknown|no such) model|\bmodels?\b.{0,300}?(not found|not exist)")


class Words:
    """An error's codes and reasons, a line each, in lower case."""

    def __init__(self, error: ErrorText) -> None:
        lines = (" ".join(line.split()) for line in (*error.codes, *error.reasons))
        self.text = "\n".join(lines)[:_LONGEST_TEXT].lower()
        self._matches: dict[Topic, list[re.Match[str]]] = {}

    def on(self, topic: Topic) -> list[re.Match[str]]:
        if topic not in self._matches:
            self._matches[topic] = [
                match
                for pattern in _patterns(topic)
                for match in islice(pattern.finditer(self.text), _MOST_MATCHES)
            ]
        return self._matches[topic]

    def find(self, *topics: Topic) -> str:
        """The first words that match, if any."""
        return next((match[0] for topic in topics for match in self.on(topic)), "")

    def fields(self, topic: Topic) -> frozenset[str]:
        """The fields that are named, of those that may go."""
        return dispensable_among(
            value.removeprefix("body.") if name == "field" else name
            for match in self.on(topic)
            for name, value in match.groupdict().items()
            if value
        )

    def refused_fields(self) -> frozenset[str]:
        return self.fields("refused_field") | self.fields("refused_value")

    def figures(self) -> dict[str, int]:
        """The numbers of tokens that are given, by their names in `Wording`."""
        return {
            name: int(value)
            for topic in ("too_long", "cap_too_large")
            for match in self.on(topic)
            for name, value in match.groupdict().items()
            if value
        }

    def mention_a_missing_model(self) -> bool:
        """For a 404 in no vendor's words: whether it is about a model, and not about the path."""
        return _UNKNOWN_MODEL.search(self.text) is not None


@cache
def _patterns(topic: Topic) -> list[re.Pattern[str]]:
    written = dict.fromkeys(
        each for row in VENDORS.values() for each in getattr(row.wording, topic)
    )
    sources = [
        _FIGURE.sub(r"(?P<\1>\\d{1,9})", each).replace("<field>", _FIELD) for each in written
    ]
    if topic in _BLAMING:
        sources = [f"^(?:{'|'.join(sources)})"]
    # Lower case on both sides, since `re.I` would rule out the quick search for a literal start.
    lowered = (_CAPITAL.sub(lambda letter: letter[0].lower(), source) for source in sources)
    return [re.compile(source, re.M | re.A) for source in lowered]
