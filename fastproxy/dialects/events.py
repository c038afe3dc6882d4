"""What an event in an OpenAI stream means for the stream as a whole.

Only the few events at a stream's two ends are read this closely.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from fastproxy.dialects.prompt import tokens_in
from fastproxy.dialects.sse import read_event


class Meaning(Enum):
    NOTHING = auto()
    """A comment."""
    PREAMBLE = auto()
    """Data, but no output: a role, a content filter's verdict, usage."""
    OUTPUT = auto()
    FINISH = auto()
    DONE = auto()
    ERROR = auto()
    RUBBISH = auto()


@dataclass(frozen=True, slots=True)
class Grammar:
    may_finish: Callable[[bytes], object]
    """A quick search that is true for any block that holds a finish."""
    terminator: bytes
    """What follows the finish in a complete stream."""


# Quotes inside JSON strings are escaped, so a model's own text can never match these.
_FINISH_REASON = rb'"finish_reason"\s*:\s*"[^"]'
_FINAL_TYPE = rb'"type"\s*:\s*"[\w.]+\.(?:done|completed)"'

TEXT_EVENTS = Grammar(re.compile(_FINISH_REASON).search, b"data: [DONE]\n\n")
MEDIA_EVENTS = Grammar(re.compile(_FINISH_REASON + b"|" + _FINAL_TYPE).search, b"")


def interpret(event: bytes) -> tuple[Meaning, dict[str, Any]]:
    """An event's meaning and its JSON."""
    name, data = read_event(event)
    if not data.strip():
        return (Meaning.ERROR if name == b"error" else Meaning.NOTHING), {}
    if data.strip() == b"[DONE]":
        return Meaning.DONE, {}
    try:
        # The standard parser, because engines written in Python send -Infinity as a logprob.
        chunk = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        chunk = None
    if not isinstance(chunk, dict):
        if name == b"error":
            return Meaning.ERROR, {"message": data.decode(errors="replace")}
        return (Meaning.NOTHING if name == b"ping" else Meaning.RUBBISH), {}
    if name == b"error" or is_error(chunk):
        return Meaning.ERROR, chunk
    if finished_choices(chunk):
        return Meaning.FINISH, chunk
    if name == b"ping" or chunk.get("type") == "ping":
        return Meaning.NOTHING, {}
    if "choices" in chunk or "type" not in chunk:
        has_output = any(map(_has_output, _choices(chunk)))
        return (Meaning.OUTPUT if has_output else Meaning.PREAMBLE), chunk
    return Meaning.OUTPUT, chunk


def is_error(document: dict[str, Any]) -> bool:
    return bool(document.get("error")) or "error" in (document.get("object"), document.get("type"))


def finished_choices(chunk: dict[str, Any]) -> int:
    if str(chunk.get("type")).endswith((".done", ".completed")):
        return 1
    return sum(1 for choice in _choices(chunk) if choice.get("finish_reason"))


def tokens_said(chunk: dict[str, Any]) -> int:
    deltas = [choice.get("delta") or choice.get("text") for choice in _choices(chunk)]
    return tokens_in(
        [{**delta, "role": ""} if isinstance(delta, dict) else delta for delta in deltas]
    )


def _choices(chunk: dict[str, Any]) -> list[dict[str, Any]]:
    choices = chunk.get("choices")
    return [c for c in choices if isinstance(c, dict)] if isinstance(choices, list) else []


def _has_output(choice: dict[str, Any]) -> bool:
    delta = choice.get("delta")
    if isinstance(delta, dict):
        return any(value for field, value in delta.items() if field != "role")
    return bool(choice.get("text"))
