"""A request in one dialect toward a backend that speaks another, and its answer on the way back.

Requests go by way of chat completions. Answers go from a reader straight to a writer.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fastproxy.config.schema import Dialect
from fastproxy.dialects.events import Grammar, Meaning
from fastproxy.dialects.reported import UNREADABLE
from fastproxy.dialects.sse import read_event, split_events
from fastproxy.dialects.translation.chat_reader import ChatReader
from fastproxy.dialects.translation.chat_to_messages import chat_to_messages
from fastproxy.dialects.translation.chat_writer import ChatWriter
from fastproxy.dialects.translation.fields import Json, Notes, Target, inexpressible
from fastproxy.dialects.translation.messages_reader import MessagesReader
from fastproxy.dialects.translation.messages_to_chat import messages_to_chat
from fastproxy.dialects.translation.messages_writer import MessagesWriter
from fastproxy.dialects.translation.responses_to_chat import Tool, responses_to_chat
from fastproxy.dialects.translation.responses_writer import ResponsesWriter, echo_of
from fastproxy.dialects.translation.turn import Untranslatable, Writer
from fastproxy.dialects.usage import Usage

_lone_event = re.compile(rb"(?:event: .*+\n)?data: (\{.*+)\n\n").fullmatch


@dataclass(frozen=True, slots=True)
class Translation:
    request: Json
    dropped: list[str]
    reader: type[ChatReader | MessagesReader]
    new_writer: Callable[[], Writer]

    def whole_answer(self, body: bytes, usage: Usage) -> bytes:
        """Raises `Untranslatable`."""
        try:
            return self.new_writer().whole(self.reader.whole(body), usage)
        except UNREADABLE:
            raise Untranslatable from None


def translate(
    request: Json, source: Dialect, destination: Dialect, target: Target, with_usage: bool
) -> Translation:
    """Raises `Refusal` for what `destination` can't express. `with_usage` is for a chat stream."""
    notes = Notes(target)
    new_writer: Callable[[], Writer] = partial(ChatWriter, with_usage)
    chat = request
    try:
        if source == "messages":
            chat, new_writer = messages_to_chat(request, notes), MessagesWriter
        elif source == "responses":
            tools: dict[str, Tool] = {}
            chat = responses_to_chat(request, notes, tools, signed=destination == "messages")
            new_writer = partial(ResponsesWriter, echo_of(request), tools)
        translated = chat_to_messages(chat, notes) if destination == "messages" else chat
    except RecursionError:
        raise inexpressible("what is nested so deeply", "messages") from None
    if request.get("stream"):
        translated["stream"] = True
        if destination == "chat":
            translated["stream_options"] = {"include_usage": True}
    reader = MessagesReader if destination == "messages" else ChatReader
    return Translation(translated, notes.dropped, reader, new_writer)


class StreamTranslator:
    def __init__(self, translation: Translation, grammar: Grammar) -> None:
        """`grammar` is the upstream's."""
        self._grammar = grammar
        self._writer = translation.new_writer()
        self._reader = translation.reader(self._writer)

    def feed(self, block: bytes) -> Json | None:
        """Takes whole events. Stops at an error event, and returns it. Raises `Untranslatable`."""
        # Nearly always one event with one line of data, which needs no splitting: 2 µs less.
        if (lone := _lone_event(block)) and b"\r" not in block:
            return self._read(block, lone[1])
        for event in split_events(block):
            if (error := self._read(event, read_event(event)[1])) is not None:
                return error
        return None

    def end(self, usage: Usage) -> None:
        self._reader.finish()
        self._writer.end(self._reader.turn, usage)

    def take(self) -> bytes:
        """What has been written since the last call."""
        events = self._writer.events
        written = b"".join(events)
        events.clear()
        return written

    def _read(self, event: bytes, data: bytes) -> Json | None:
        is_readable = True
        try:
            if self._reader.read(data):
                return None
        except UNREADABLE:
            is_readable = False
        meaning, chunk = self._grammar.interpret(event)
        if not is_readable and meaning not in (Meaning.NOTHING, Meaning.DONE, Meaning.ERROR):
            raise Untranslatable
        return chunk if meaning is Meaning.ERROR else None
