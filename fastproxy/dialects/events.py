"""What an event means for its stream as a whole, in each dialect.

Only the few events at a stream's two ends are read this closely.
"""

import json
import re
from enum import Enum, auto
from typing import Any, Final

from fastproxy.dialects.prompt import string_at, tokens_in
from fastproxy.dialects.seals import seals_among
from fastproxy.dialects.sse import read_event, typed_event
from fastproxy.dialects.usage import Usage, guess_completion_tokens

DONE_EVENT: Final = b"data: [DONE]\n\n"

Chunk = dict[str, Any]

# Quotes inside JSON strings are escaped, so a model's own text can never match these.
_FINISH_REASON = rb'"finish_reason"\s*:\s*"[^"]'
_TYPE = rb'"type"\s*:\s*"'


class Meaning(Enum):
    NOTHING = auto()
    """A comment."""
    PREAMBLE = auto()
    """Data, but no output: a role, a content filter's verdict, usage."""
    OUTPUT = auto()
    FINISH = auto()
    DONE = auto()
    LAST = auto()
    """A finish after which nothing comes."""
    ERROR = auto()
    RUBBISH = auto()


class Grammar:
    """Chat's and completions'."""

    may_finish = re.compile(_FINISH_REASON).search
    """A quick search that is true for any block that must be read."""
    terminator = DONE_EVENT
    """What follows the finish in a complete stream."""
    done_means = Meaning.DONE

    def interpret(self, event: bytes) -> tuple[Meaning, Chunk]:
        """An event's meaning and its JSON."""
        name, data = read_event(event)
        if not data.strip():
            return (Meaning.ERROR if name == b"error" else Meaning.NOTHING), {}
        if data.strip() == b"[DONE]":
            return self.done_means, {}
        chunk = _parsed(data)
        if chunk is None:
            if name == b"error":
                return Meaning.ERROR, {"message": data.decode(errors="replace")}
            return (Meaning.NOTHING if name == b"ping" else Meaning.RUBBISH), {}
        if name == b"error" or is_error(chunk):
            return Meaning.ERROR, chunk
        if name == b"ping" or chunk.get("type") == "ping":
            return Meaning.NOTHING, {}
        return self._meaning(chunk), chunk

    def _meaning(self, chunk: Chunk) -> Meaning:
        if self.finishes(chunk):
            return Meaning.FINISH
        if "choices" in chunk or "type" not in chunk:
            return Meaning.OUTPUT if any(map(_has_output, _choices(chunk))) else Meaning.PREAMBLE
        return Meaning.OUTPUT

    def finishes(self, chunk: Chunk) -> int:
        """How many answers a finish ends."""
        if string_at(chunk, "type").endswith((".done", ".completed")):
            return 1
        return sum(1 for choice in _choices(chunk) if choice.get("finish_reason"))

    def tokens_said(self, chunk: Chunk) -> int:
        deltas = [choice.get("delta") or choice.get("text") for choice in _choices(chunk)]
        return tokens_in(
            [{**delta, "role": ""} if isinstance(delta, dict) else delta for delta in deltas]
        )

    def note_event(self, event: bytes, chunk: Chunk, usage: Usage) -> bool:
        """Takes in what an event says of the whole answer. True if it counted the output."""
        usage.read_stop_reason(event)
        return isinstance(chunk.get("usage"), dict) and usage.read(read_event(event)[1])

    def note_answer(self, document: bytes, usage: Usage) -> None:
        """The same for a plain answer of text."""
        usage.read(document)
        usage.read_stop_reason(document)
        if usage.completion is None:
            usage.guessed_completion = guess_completion_tokens(document)


class MediaGrammar(Grammar):
    may_finish = re.compile(_FINISH_REASON + b"|" + _TYPE + rb'[\w.]+\.(?:done|completed)"').search
    terminator = b""


class MessagesGrammar(Grammar):
    may_finish = re.compile(_TYPE + rb"(?:message_|signature_|redacted_|error)").search
    terminator = typed_event({"type": "message_stop"})
    done_means = Meaning.NOTHING

    def _meaning(self, chunk: Chunk) -> Meaning:
        kind = chunk.get("type")
        if kind == "message_stop":
            return Meaning.DONE
        if kind == "message_delta" and _inner(chunk, "delta").get("stop_reason"):
            return Meaning.FINISH
        block = _inner(chunk, "content_block")
        has_output = self.tokens_said(chunk) or any(map(block.get, ("text", "name", "data")))
        return Meaning.OUTPUT if has_output else Meaning.PREAMBLE

    def finishes(self, chunk: Chunk) -> int:
        return 1

    def tokens_said(self, chunk: Chunk) -> int:
        return tokens_in(chunk.get("delta")) if chunk.get("type") == "content_block_delta" else 0

    def note_event(self, event: bytes, chunk: Chunk, usage: Usage) -> bool:
        delta = _inner(chunk, "delta")
        blocks = [chunk.get("content_block"), delta | {"type": "thinking"}]
        usage.seals += tuple(filter(None, seals_among(blocks)))
        usage.set_stop_reason(delta.get("stop_reason"))
        if chunk.get("type") == "message_start":
            usage.read_without_cache(_only_usage(_inner(chunk, "message")))
            usage.completion = None  # Its count of the output is a placeholder.
            return False
        return "usage" in chunk and usage.read_without_cache(_only_usage(chunk))

    def note_answer(self, document: bytes, usage: Usage) -> None:
        message = _parsed(document) or {}
        usage.seals = tuple(filter(None, seals_among(message.get("content"))))
        usage.set_stop_reason(message.get("stop_reason"))
        if not usage.read_without_cache(_only_usage(message)):
            usage.guessed_completion = tokens_in(message.get("content"))


class ResponsesGrammar(Grammar):
    may_finish = re.compile(
        _TYPE + rb"(?:response\.(?:\w++\.done|completed|incomplete|failed)|error)"
    ).search
    terminator = b""
    done_means = Meaning.NOTHING

    def _meaning(self, chunk: Chunk) -> Meaning:
        kind = string_at(chunk, "type")
        if kind in ("response.completed", "response.incomplete"):
            return Meaning.LAST
        if kind == "response.failed":
            return Meaning.ERROR
        opens = _inner(chunk, "item").get("type") in (None, "message", "reasoning")
        is_empty = "response" in chunk or (kind.endswith(".added") and opens)
        # What is done is said again in full, which an estimate must not count twice.
        return Meaning.PREAMBLE if is_empty or kind.endswith(".done") else Meaning.OUTPUT

    def finishes(self, chunk: Chunk) -> int:
        return 1

    def tokens_said(self, chunk: Chunk) -> int:
        return tokens_in(chunk.get("delta"))

    def note_event(self, event: bytes, chunk: Chunk, usage: Usage) -> bool:
        return self._note(_inner(chunk, "response"), usage)

    def note_answer(self, document: bytes, usage: Usage) -> None:
        response = _parsed(document) or {}
        if not self._note(response, usage):
            usage.guessed_completion = tokens_in(response.get("output"))

    def _note(self, response: Chunk, usage: Usage) -> bool:
        # No other id can be asked for later, and half a surrogate pair could not even be stored.
        if (name := string_at(response, "id")) and name.isascii():
            usage.response_id = name
        usage.seals += tuple(filter(None, seals_among(response.get("output"))))
        status = response.get("status")
        if status not in ("in_progress", "queued"):
            reason = _inner(response, "incomplete_details").get("reason")
            usage.set_stop_reason("error" if status == "failed" else reason or status)
        return usage.read(_only_usage(response))


TEXT_EVENTS = Grammar()
MEDIA_EVENTS = MediaGrammar()
MESSAGES_EVENTS = MessagesGrammar()
RESPONSES_EVENTS = ResponsesGrammar()


def is_error(document: Chunk) -> bool:
    return bool(document.get("error")) or "error" in (document.get("object"), document.get("type"))


def _parsed(data: bytes) -> Chunk | None:
    try:
        # The standard parser, because engines written in Python send -Infinity as a logprob.
        chunk = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return chunk if isinstance(chunk, dict) else None


def _inner(chunk: Chunk, field: str) -> Chunk:
    value = chunk.get(field)
    return value if isinstance(value, dict) else {}


def _only_usage(holder: Chunk) -> bytes:
    try:
        return json.dumps({"usage": holder.get("usage")}).encode()
    except RecursionError:
        return b""


def _choices(chunk: Chunk) -> list[Chunk]:
    choices = chunk.get("choices")
    return [c for c in choices if isinstance(c, dict)] if isinstance(choices, list) else []


def _has_output(choice: Chunk) -> bool:
    delta = choice.get("delta")
    if isinstance(delta, dict):
        return any(value for field, value in delta.items() if field != "role")
    return bool(choice.get("text"))
