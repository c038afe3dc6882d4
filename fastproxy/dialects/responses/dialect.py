"""Responses as a `Dialect`. Nothing is translated into it."""

import re
from functools import partial
from typing import Final

from fastproxy.dialects.answer.failures import nested_error
from fastproxy.dialects.answer.sse import data_event, typed_event
from fastproxy.dialects.dialect import Dialect, NewWriter
from fastproxy.dialects.request.fields import Json, Notes
from fastproxy.dialects.responses.events import RESPONSES_EVENTS
from fastproxy.dialects.responses.to_chat import responses_to_chat
from fastproxy.dialects.responses.tools import Tools
from fastproxy.dialects.responses.writer import ResponsesWriter, echo_of

_SEQUENCE_NUMBER = re.compile(rb'"sequence_number"\s*:\s*(\d{1,9})')


class _Responses(Dialect):
    name = "responses"
    grammar = RESPONSES_EVENTS
    turns_field = "input"

    def to_chat(self, request: Json, notes: Notes, upstream: Dialect) -> tuple[Json, NewWriter]:
        tools = Tools(notes)
        chat = responses_to_chat(request, notes, tools, signed=upstream.signs_thinking)
        return chat, partial(ResponsesWriter, echo_of(request), tools.by_function)

    def error_event(self, body: bytes, sent_last: bytes) -> bytes:
        # An upstream's own `response.failed` is passed on as it is, since clients know it.
        if b'"type": "response.failed"' in body and b"\n" not in body:
            return b"event: response.failed\n" + data_event(body)
        nested = nested_error(body)
        last = _SEQUENCE_NUMBER.match(sent_last, max(sent_last.rfind(b'"sequence_number"'), 0))
        flat = {name: nested["error"].get(name) for name in ("code", "message", "param")}
        flat["sequence_number"] = int(last[1]) + 1 if last else 0
        return typed_event({"type": "error"} | flat | nested)


RESPONSES_DIALECT: Final = _Responses()
