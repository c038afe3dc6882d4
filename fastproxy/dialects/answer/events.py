"""What an event means for its stream as a whole, in each dialect.

Only the few events at a stream's two ends are read this closely.
"""

import json
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, Final

from fastproxy.dialects.answer.outline import is_too_big_to_decode, outline_of
from fastproxy.dialects.answer.sse import read_event
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.request.prompt import tokens_in
from fastproxy.dialects.request.vocabulary import BYTES_PER_TOKEN
from fastproxy.offload import LARGE_BYTES

DONE_EVENT: Final = b"data: [DONE]\n\n"

Chunk = dict[str, Any]

# Quotes inside JSON strings are escaped, so a model's own text can never match this.
TYPE_FIELD = rb'"type"\s*:\s*"'


class Meaning(Enum):
    NOTHING = auto()
    """A comment or a ping."""
    PREAMBLE = auto()
    """Data, but no output: a role, a content filter's verdict, usage."""
    OUTPUT = auto()
    FINISH = auto()
    DONE = auto()
    LAST = auto()
    """A finish after which nothing comes."""
    ERROR = auto()
    MALFORMED = auto()


class Grammar:
    """The parser of one dialect's answers and events. Each dialect's folder has a subclass."""

    may_finish: Callable[[bytes], object]
    """A quick search that is true for any block that must be read."""
    terminator = b""
    """What follows the finish in a complete stream."""
    done_means = Meaning.NOTHING
    """The meaning of `data: [DONE]`."""

    def interpret(self, event: bytes) -> tuple[Meaning, Chunk]:
        """An event's meaning and its JSON."""
        name, data = read_event(event)
        data = data.strip()
        if not data:
            return (Meaning.ERROR if name == b"error" else Meaning.NOTHING), {}
        if data == b"[DONE]":
            return self.done_means, {}
        chunk = parse_object(data)
        if chunk is None:
            if name == b"error":
                return Meaning.ERROR, {"message": data[:LARGE_BYTES].decode(errors="replace")}
            return (Meaning.NOTHING if name == b"ping" else Meaning.MALFORMED), {}
        if name == b"error" or is_error(chunk):
            return Meaning.ERROR, chunk
        if name == b"ping" or chunk.get("type") == "ping":
            return Meaning.NOTHING, {}
        return self._meaning(chunk), chunk

    def _meaning(self, chunk: Chunk) -> Meaning:
        raise NotImplementedError

    def finishes(self, chunk: Chunk) -> int:
        """How many answers a finish event ends."""
        return 1

    def tokens_said(self, chunk: Chunk) -> int:
        """An estimate of the output tokens in one event."""
        raise NotImplementedError

    def note_event(self, event: bytes, chunk: Chunk, usage: Usage) -> bool:
        """Adds to `usage` what an event says of the whole answer. True if it counted the output."""
        raise NotImplementedError

    def note_answer(self, document: bytes, usage: Usage) -> None:
        """Adds to `usage` what a plain, unstreamed answer says."""
        raise NotImplementedError


def is_error(document: Chunk) -> bool:
    return bool(document.get("error")) or "error" in (document.get("object"), document.get("type"))


def parse_object(data: bytes) -> Chunk | None:
    if len(data) > LARGE_BYTES and is_too_big_to_decode(data):
        return outline_of(data)
    try:
        # The standard parser, because engines written in Python send -Infinity as a logprob.
        chunk = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return chunk if isinstance(chunk, dict) else None


def tokens_in_output(answer: Chunk, field: str, document: bytes) -> int:
    """An estimate. An outline lacks the output, which is then nearly all of the document."""
    if field not in answer and is_too_big_to_decode(document):
        return len(document) // BYTES_PER_TOKEN
    return tokens_in(answer.get(field))


def object_at(chunk: Chunk, field: str) -> Chunk:
    value = chunk.get(field)
    return value if isinstance(value, dict) else {}


def only_usage(holder: Chunk) -> bytes:
    try:
        return json.dumps({"usage": holder.get("usage")}).encode()
    except RecursionError:
        return b""
