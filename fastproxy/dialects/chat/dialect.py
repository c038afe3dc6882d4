"""Chat completions as a `Dialect`."""

from functools import partial
from typing import Final

import orjson

from fastproxy.dialects.answer.failures import nested_error
from fastproxy.dialects.answer.sse import data_event
from fastproxy.dialects.chat.events import TEXT_EVENTS
from fastproxy.dialects.chat.reader import ChatReader
from fastproxy.dialects.chat.writer import ChatWriter
from fastproxy.dialects.dialect import Dialect, NewWriter
from fastproxy.dialects.request.fields import Json, Notes


class _Chat(Dialect):
    name = "chat"
    grammar = TEXT_EVENTS
    reasoning_field = "thinking_blocks"
    reader = ChatReader

    def to_chat(self, request: Json, notes: Notes, upstream: Dialect) -> tuple[Json, NewWriter]:
        return request, partial(ChatWriter, notes.with_usage)

    def from_chat(self, chat: Json, notes: Notes, streams: bool) -> Json:
        if streams and notes.target.habits.takes_stream_options:
            chat = chat | {"stream_options": {"include_usage": True}}
        return chat | {"stream": True} if streams else chat

    def error_event(self, body: bytes, sent_last: bytes) -> bytes:
        return data_event(orjson.dumps(nested_error(body)))


CHAT_DIALECT: Final = _Chat()
