"""How the answers of chat, completions and OpenAI's media endpoints read."""

import re
from typing import Final

from fastproxy.dialects.answer.events import (
    DONE_EVENT,
    TYPE_FIELD,
    Chunk,
    Grammar,
    Meaning,
)
from fastproxy.dialects.answer.sse import read_event
from fastproxy.dialects.answer.usage import Usage, guess_completion_tokens
from fastproxy.dialects.request.prompt import string_at, tokens_in

# Quotes inside JSON strings are escaped, so a model's own text can never match this.
_FINISH_REASON = rb'"finish_reason"\s*:\s*"[^"]'


class TextGrammar(Grammar):
    may_finish = re.compile(_FINISH_REASON).search
    terminator = DONE_EVENT
    done_means = Meaning.DONE

    def _meaning(self, chunk: Chunk) -> Meaning:
        if self.finishes(chunk):
            return Meaning.FINISH
        if "choices" in chunk or "type" not in chunk:
            return Meaning.OUTPUT if any(map(_has_output, _choices(chunk))) else Meaning.PREAMBLE
        return Meaning.OUTPUT

    def finishes(self, chunk: Chunk) -> int:
        if string_at(chunk, "type").endswith((".done", ".completed")):
            return 1
        return sum(1 for choice in _choices(chunk) if choice.get("finish_reason"))

    def tokens_said(self, chunk: Chunk) -> int:
        deltas = [choice.get("delta") or choice.get("text") for choice in _choices(chunk)]
        return tokens_in(
            [{**delta, "role": ""} if isinstance(delta, dict) else delta for delta in deltas]
        )

    def note_event(self, event: bytes, chunk: Chunk, usage: Usage) -> bool:
        usage.read_stop_reason(event)
        usage.set_service_tier(chunk.get("service_tier"))
        return isinstance(chunk.get("usage"), dict) and usage.read(read_event(event)[1])

    def note_answer(self, document: bytes, usage: Usage) -> None:
        usage.read(document)
        usage.read_stop_reason(document)
        if usage.completion is None:
            usage.guessed_completion = guess_completion_tokens(document)


class MediaGrammar(TextGrammar):
    may_finish = re.compile(
        _FINISH_REASON + b"|" + TYPE_FIELD + rb'[\w.]+\.(?:done|completed)"'
    ).search
    terminator = b""


TEXT_EVENTS: Final = TextGrammar()
MEDIA_EVENTS: Final = MediaGrammar()


def _choices(chunk: Chunk) -> list[Chunk]:
    choices = chunk.get("choices")
    return [c for c in choices if isinstance(c, dict)] if isinstance(choices, list) else []


def _has_output(choice: Chunk) -> bool:
    delta = choice.get("delta")
    if isinstance(delta, dict):
        return any(value for field, value in delta.items() if field != "role")
    return bool(choice.get("text"))
