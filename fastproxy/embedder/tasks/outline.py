"""The sentences of a message that may hold its request, and how much code it has."""

import re
import textwrap
import unicodedata
from typing import NamedTuple

_SENTENCES_FROM_EACH_END = 3
_SENTENCE_CHARACTERS = 200
_SHORT_LINE_CHARACTERS = 250
_LONGEST_CODE_LINE = 160

_SENTENCE_BREAK = re.compile(r"""(?:(?<=[^\d\s][.!?:])|(?<=[.!?]["']))\s+""")
_WORD = re.compile(r"\w")
_FENCE = re.compile(r"\s*```\w*\s*")
_CODE = re.compile(
    r"""
      [{}]\s*$ | [)\]];\s*$ | \w\(\) | \w[._]\w+\( | \w\[[a-z_]\w*\] | \w::\w | </\w+>
    | ^\s*(?:\w+\ ){0,2}[\w.$\[\]]+\ ?[-+*:]?=\ ?\S      # an assignment
    | ^\s*(?:def|class|fn|func|function|if|elif|for|while|with)\ .*[(\[_].*[:{]\s*$
    | ^\s*(?:import\ [\w.{*]+(?:$|;|\ as\ |.*\ from\ ['"])|from\ [\w.]+\ import\ |\#include|\#!/)
    | ^\s*(?:SELECT|FROM|WHERE|(?:LEFT\ )?JOIN|GROUP\ BY|CREATE\ TABLE|RUN|COPY)\ .*[a-z*]
    | ^\s+(?:return\b|File\ "|at\ [\w.$]+\ ?\(|(?:-\ )?[a-z_-]+:(?:\ \S+)?$) | ^[a-z_]+:$
    """,
    re.VERBOSE,
)


class Outline(NamedTuple):
    sentences: list[str]
    stand_apart: list[bool]
    """Whether each is on a short first or last line, as a request beside pasted text is."""
    code_lines: int


def outline_of(text: str) -> Outline:
    written = unicodedata.normalize("NFC", text).splitlines()
    lines = [line for line in written if line.strip() and not _FENCE.fullmatch(line)]
    prose = {number: line for number, line in enumerate(lines) if not _is_code(line)}
    code_lines = len(lines) - len(prose)
    # A lone line of code is likely to hold the request too.
    if code_lines < 2 or not any(map(_WORD.search, prose.values())):
        prose = dict(enumerate(lines))
    short = min(_SHORT_LINE_CHARACTERS, len(text) // 2)
    found = [
        (piece, number in (0, len(lines) - 1) and len(line) < short)
        for number, line in prose.items()
        for sentence in _SENTENCE_BREAK.split(line.strip())
        for piece in textwrap.wrap(sentence, _SENTENCE_CHARACTERS)
        if _WORD.search(piece)
    ]
    del found[_SENTENCES_FROM_EACH_END:-_SENTENCES_FROM_EACH_END]
    return Outline([piece for piece, _ in found], [apart for _, apart in found], code_lines)


def _is_code(line: str) -> bool:
    return len(line) <= _LONGEST_CODE_LINE and _CODE.search(line) is not None
