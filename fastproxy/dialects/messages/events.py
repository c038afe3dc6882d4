"""How a Messages answer reads."""

import re
from typing import Final

from fastproxy.dialects.answer.events import (
    TYPE_FIELD,
    Chunk,
    Grammar,
    Meaning,
    object_at,
    only_usage,
    parse_object,
    tokens_in_output,
)
from fastproxy.dialects.answer.sse import typed_event
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.request.prompt import string_at, tokens_in
from fastproxy.dialects.signatures import signatures_among


class MessagesGrammar(Grammar):
    may_finish = re.compile(TYPE_FIELD + rb"(?:message_|signature_|redacted_|error)").search
    terminator = typed_event({"type": "message_stop"})

    def _meaning(self, chunk: Chunk) -> Meaning:
        kind = chunk.get("type")
        if kind == "message_stop":
            return Meaning.DONE
        if kind == "message_delta" and object_at(chunk, "delta").get("stop_reason"):
            return Meaning.FINISH
        block = object_at(chunk, "content_block")
        has_output = self.tokens_said(chunk) or any(map(block.get, ("text", "name", "data")))
        return Meaning.OUTPUT if has_output else Meaning.PREAMBLE

    def tokens_said(self, chunk: Chunk) -> int:
        return tokens_in(chunk.get("delta")) if chunk.get("type") == "content_block_delta" else 0

    def note_event(self, event: bytes, chunk: Chunk, usage: Usage) -> bool:
        delta = object_at(chunk, "delta")
        blocks = [chunk.get("content_block"), delta | {"type": "thinking"}]
        usage.add_signatures(signatures_among(blocks))
        usage.set_stop_reason(delta.get("stop_reason"))
        _note_state(delta, usage)
        if chunk.get("type") == "message_start":
            _note_state(object_at(chunk, "message"), usage)
            usage.read_without_cache(only_usage(object_at(chunk, "message")))
            usage.completion = None  # The output count in `message_start` is a placeholder.
            return False
        return "usage" in chunk and usage.read_without_cache(only_usage(chunk))

    def note_answer(self, document: bytes, usage: Usage) -> None:
        message = parse_object(document) or {}
        usage.add_signatures(signatures_among(message.get("content")))
        usage.set_stop_reason(message.get("stop_reason"))
        _note_state(message, usage)
        if not usage.read_without_cache(only_usage(message)):
            usage.guessed_completion = tokens_in_output(message, "content", document)


def _note_state(message: Chunk, usage: Usage) -> None:
    if (name := string_at(message, "id")) and name.isascii():
        usage.response_id = name
    if message.get("container"):
        usage.stored_ids = (string_at(object_at(message, "container"), "id"),)


MESSAGES_EVENTS: Final = MessagesGrammar()
