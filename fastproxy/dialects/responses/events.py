"""How a Responses answer reads."""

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
from fastproxy.dialects.answer.usage import MAX_SIGNATURES, Usage
from fastproxy.dialects.request.prompt import string_at, tokens_in
from fastproxy.dialects.signatures import signatures_among

_DEAR_CALLS: Final = ("image_generation_call", "code_interpreter_call", "file_search_call")


class ResponsesGrammar(Grammar):
    may_finish = re.compile(
        TYPE_FIELD + rb"(?:response\.(?:\w++\.done|completed|incomplete|failed)|error)"
    ).search

    def _meaning(self, chunk: Chunk) -> Meaning:
        kind = string_at(chunk, "type")
        if kind in ("response.completed", "response.incomplete"):
            return Meaning.LAST
        if kind == "response.failed":
            return Meaning.ERROR
        opens = object_at(chunk, "item").get("type") in (None, "message", "reasoning")
        is_empty = "response" in chunk or (kind.endswith(".added") and opens)
        # A `.done` event repeats its text in full, which an estimate must not count twice.
        return Meaning.PREAMBLE if is_empty or kind.endswith(".done") else Meaning.OUTPUT

    def tokens_said(self, chunk: Chunk) -> int:
        return tokens_in(chunk.get("delta"))

    def note_event(self, event: bytes, chunk: Chunk, usage: Usage) -> bool:
        return self._note(object_at(chunk, "response"), usage)

    def note_answer(self, document: bytes, usage: Usage) -> None:
        response = parse_object(document) or {}
        if not self._note(response, usage):
            usage.guessed_completion = tokens_in_output(response, "output", document)

    def _note(self, response: Chunk, usage: Usage) -> bool:
        # Only ASCII ids can be fetched later, and half a surrogate pair can't be stored.
        if (name := string_at(response, "id")) and name.isascii():
            usage.response_id = name
        if type(output := response.get("output")) is list:
            usage.add_signatures(signatures_among(output))
            items = output[:MAX_SIGNATURES]
            usage.stored_ids = tuple(string_at(i, "id") for i in items if type(i) is dict)
            if searches := sum(map(_is_search, items)):
                usage.own_extras().web_searches = searches
            usage.has_unknown_charges = any(
                type(i) is dict and i.get("type") in _DEAR_CALLS for i in items
            )
        usage.set_service_tier(response.get("service_tier"))
        status = response.get("status")
        if status not in ("in_progress", "queued"):
            reason = object_at(response, "incomplete_details").get("reason")
            usage.set_stop_reason("error" if status == "failed" else reason or status)
        return usage.read(only_usage(response))


def _is_search(item: object) -> bool:
    """Opening a page that was found, or searching within it, is free."""
    if not isinstance(item, dict) or item.get("type") != "web_search_call":
        return False
    return object_at(item, "action").get("type") in (None, "search")


RESPONSES_EVENTS: Final = ResponsesGrammar()
