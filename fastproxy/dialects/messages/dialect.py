"""Messages as a `Dialect`."""

from types import MappingProxyType
from typing import Final

from fastproxy.dialects.answer.failures import nested_error
from fastproxy.dialects.answer.sse import typed_event
from fastproxy.dialects.dialect import OPENAI_ERROR_TYPES, Dialect, NewWriter
from fastproxy.dialects.messages.events import MESSAGES_EVENTS
from fastproxy.dialects.messages.from_chat import chat_to_messages
from fastproxy.dialects.messages.reader import MessagesReader
from fastproxy.dialects.messages.to_chat import messages_to_chat
from fastproxy.dialects.messages.writer import MessagesWriter
from fastproxy.dialects.request.fields import Json, Notes


class _Messages(Dialect):
    name = "messages"
    grammar = MESSAGES_EVENTS
    reasoning_field = "content"
    header_prefix = "anthropic-"
    request_id_header = "request-id"
    # The later API version refuses `temperature`.
    required_headers = MappingProxyType({"anthropic-version": "2023-06-01"})
    heartbeat = b'event: ping\ndata: {"type":"ping"}\n\n'
    error_types = OPENAI_ERROR_TYPES | {
        402: "billing_error",
        413: "request_too_large",
        504: "timeout_error",
        529: "overloaded_error",
    }
    error_envelope = MappingProxyType({"type": "error"})
    overflow_prefix = "prompt is too long: "
    reader = MessagesReader
    signs_thinking = True
    needs_safe_ids = True

    def to_chat(self, request: Json, notes: Notes, upstream: Dialect) -> tuple[Json, NewWriter]:
        return messages_to_chat(request, notes), MessagesWriter

    def from_chat(self, chat: Json, notes: Notes, streams: bool) -> Json:
        request = chat_to_messages(chat, notes)
        return request | {"stream": True} if streams else request

    def error_event(self, body: bytes, sent_last: bytes) -> bytes:
        return typed_event({"type": "error"} | nested_error(body))


MESSAGES_DIALECT: Final = _Messages()
