"""Requests in the form of Mooncake's traces, and the chat messages that stand for them."""

import random
import string
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import msgspec

from bench.command import BenchError
from bench.fleet.engine import BLOCK_TOKENS

BYTES_PER_TOKEN = 4
BLOCK_BYTES = BLOCK_TOKENS * BYTES_PER_TOKEN
_ANSWER_BYTES = 64
_FILLER = "".join(random.Random(0).choices(string.ascii_lowercase + " " * 5, k=2**16 + BLOCK_BYTES))


@dataclass(frozen=True)
class Request:
    seconds: float
    """When it arrives."""
    prompt_tokens: int
    output_tokens: int
    blocks: Sequence[int]
    """Each id stands for `BLOCK_TOKENS` of the prompt and all before them."""
    streams: bool = True
    answers_at: Sequence[int] = ()
    """The blocks that begin with an earlier turn's answer."""

    def text(self) -> str:
        text = "".join(_text_of(block) for block in self.blocks)
        return text[: self.prompt_tokens * BYTES_PER_TOKEN]

    def messages(self) -> list[dict[str, str]]:
        text, cuts = self.text(), [0]
        for block in self.answers_at:
            if (start := block * BLOCK_BYTES) < len(text):
                cuts += start, min(start + _ANSWER_BYTES, len(text) - 1)
        return [
            {"role": "assistant" if turn % 2 else "user", "content": text[start:end]}
            for turn, (start, end) in enumerate(pairwise([*cuts, len(text)]))
        ]


class _Line(msgspec.Struct):
    timestamp: Annotated[float, msgspec.Meta(ge=0)]
    input_length: Annotated[int, msgspec.Meta(ge=1)]
    output_length: Annotated[int, msgspec.Meta(ge=0)]
    hash_ids: list[int]


def read_trace(path: Path) -> list[Request]:
    """Each line is JSON with `timestamp` in ms, `input_length`, `output_length` and `hash_ids`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise BenchError(f"can't read {path}: {error}") from None
    lines = []
    for number, written in enumerate(text.splitlines(), 1):
        if written.strip():
            try:
                lines.append(line := msgspec.json.decode(written, type=_Line))
            except msgspec.DecodeError as error:
                raise BenchError(f"{path}, line {number}: {error}") from None
            if len(line.hash_ids) * BLOCK_TOKENS < line.input_length:
                problem = f"it needs a hash id for every {BLOCK_TOKENS} tokens of input_length"
                raise BenchError(f"{path}, line {number}: {problem}")
    if not lines:
        raise BenchError(f"{path} holds no requests")
    lines.sort(key=lambda line: line.timestamp)
    return _with_turns(
        Request(
            (line.timestamp - lines[0].timestamp) / 1000,
            line.input_length,
            max(line.output_length, 1),
            line.hash_ids,
        )
        for line in lines
    )


def at_rate(requests: Iterable[Request], multiple: float) -> list[Request]:
    return [replace(request, seconds=request.seconds / multiple) for request in requests]


def _with_turns(requests: Iterable[Request]) -> list[Request]:
    """A request that covers all but the last block of an earlier one is its next turn.

    The last block is a turn of its own, so that a conversation's opening never changes.
    """
    earlier: dict[int, Sequence[int]] = {}
    found = []
    for request in requests:
        blocks = request.blocks
        # From the second block on, since a first block alone is a system prompt that many share.
        if len(blocks) > 2:
            before = next((earlier[each] for each in blocks[-2:0:-1] if each in earlier), ())
            earlier[blocks[-2]] = answers_at = sorted({*before, len(blocks) - 1})
            request = replace(request, answers_at=answers_at)
        found.append(request)
    return found


def _text_of(block: int) -> str:
    start = block * 40_503 % 2**16
    return f"{block} {_FILLER[start : start + BLOCK_BYTES]}"[:BLOCK_BYTES]
