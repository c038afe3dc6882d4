"""A request in one dialect toward a backend that speaks another, and its answer on the way back.

Requests go by way of chat completions. Answers go from a reader straight to a writer.
"""

import re
import sys
from dataclasses import dataclass
from functools import partial

from fastproxy.dialects.answer.events import Grammar, Meaning
from fastproxy.dialects.answer.outline import is_too_big_to_decode
from fastproxy.dialects.answer.reported import UNREADABLE
from fastproxy.dialects.answer.sse import read_event, split_events
from fastproxy.dialects.answer.turn import Reader, Untranslatable, Writer
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.dialect import Dialect, NewWriter
from fastproxy.dialects.request.fields import Json, Notes, Target, inexpressible
from fastproxy.dialects.tools import ToolMapping
from fastproxy.offload import LARGE_BYTES

MAX_KEPT_CHARACTERS = 2**22
"""Of a stream's text and arguments that have to be kept for later: about a million tokens."""

_lone_event = re.compile(rb"(?:event: .*+\n)?data: (\{.*+)\n\n").fullmatch


@dataclass(frozen=True, slots=True)
class Translation:
    request: Json
    dropped: list[str]
    reader: type[Reader]
    new_writer: NewWriter

    def whole_answer(self, body: bytes, usage: Usage) -> bytes:
        """Raises `Untranslatable`."""
        if is_too_big_to_decode(body):
            raise Untranslatable
        try:
            writer, turn = self.new_writer(), self.reader.whole(body)
            turn.parts = list(map(writer.for_client, turn.parts))
            return writer.whole(turn, usage)
        except UNREADABLE:
            raise Untranslatable from None


def translate(
    request: Json, source: Dialect, destination: Dialect, target: Target, with_usage: bool
) -> Translation:
    """Raises `Refusal` for what `destination` can't express. `with_usage` is for a chat stream."""
    notes = Notes(target, with_usage)
    tools = ToolMapping(target.habits, destination.needs_safe_ids)
    try:
        chat, new_writer = source.to_chat(request, notes, destination)
        chat = tools.for_upstream(chat)
        translated = destination.from_chat(chat, notes, bool(request.get("stream")))
    except RecursionError:
        raise inexpressible("what is nested so deeply", "messages") from None
    mapping_writer = partial(_mapping_writer, new_writer, tools, source, target)
    return Translation(translated, notes.dropped, destination.reader, mapping_writer)


def _mapping_writer(new: NewWriter, tools: ToolMapping, source: Dialect, target: Target) -> Writer:
    writer = new()
    writer.restore, writer.target = tools.way_back(source.needs_safe_ids), target
    return writer


class StreamTranslator:
    def __init__(self, translation: Translation, grammar: Grammar) -> None:
        """`grammar` is the upstream's."""
        self._grammar = grammar
        self._writer = translation.new_writer()
        self._writer.room = MAX_KEPT_CHARACTERS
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
        self._writer.room = sys.maxsize  # What is written now has been counted.
        self._reader.finish()
        self._writer.end(self._reader.turn, usage)

    def take(self) -> bytes:
        """What has been written since the last call."""
        events = self._writer.events
        written = b"".join(events)
        events.clear()
        return written

    def _read(self, event: bytes, data: bytes) -> Json | None:
        if len(data) > LARGE_BYTES and is_too_big_to_decode(data):
            raise Untranslatable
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
