"""An answer between two dialects: whole as a `Turn`, or streamed as calls on a `Writer`."""

import secrets
import sys
from dataclasses import dataclass, field
from typing import Literal, Protocol

from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.reasoning import came_in, details_as_signature
from fastproxy.dialects.request.fields import Json, Target
from fastproxy.dialects.tools import Restore

Stop = Literal["end", "length", "tools", "refusal"]

PART_SIZE = 500
"""What a part counts for in `Writer.keep`, besides its text."""


class Untranslatable(Exception):
    """The upstream's answer is not in the dialect that it should be."""


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Thinking:
    text: str
    signature: str = ""
    details: list[Json] | None = None
    """OpenRouter's `reasoning_details`, which travel on as the signature."""
    field: str = ""
    """Of a chat message, in which it came."""


@dataclass(frozen=True, slots=True)
class Redacted:
    data: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str


Part = Text | Thinking | Redacted | ToolCall


@dataclass(slots=True)
class Turn:
    """An answer in no particular dialect. While it is streamed, `parts` stays empty."""

    id: str = ""
    model: str = ""
    parts: list[Part] = field(default_factory=list)
    stop: Stop = "end"
    stop_sequence: str | None = None


class Writer:
    """Writes an answer in the client's dialect.

    Text and thinking continue the open part if it is of the same kind, and otherwise open a new
    one.
    """

    def __init__(self) -> None:
        self.events: list[bytes] = []
        """The events that were written, and not yet taken."""
        self.room = sys.maxsize
        """How many more characters may be kept for later."""
        self.restore: Restore = lambda call_id, name: (call_id, name)
        self.target = Target()

    def own_details(self, field: str) -> list[Json]:
        return [came_in(field)] if field and self.target.habits.gets_own_reasoning else []

    def reasoning_details(self, details: list[Json]) -> None:
        self.signature(details_as_signature(details, self.target.provider))

    def for_client(self, part: Part) -> Part:
        """A whole answer's part, with its names and ids as the client knows them."""
        if isinstance(part, ToolCall):
            return ToolCall(*self.restore(part.id, part.name), part.arguments)
        if isinstance(part, Thinking) and (
            details := self.own_details(part.field) + (part.details or [])
        ):
            return Thinking(part.text, details_as_signature(details, self.target.provider))
        return part

    def keep(self, characters: int) -> None:
        """Counts what is kept to be written later, since all of that is written in one step."""
        self.room -= characters
        if self.room < 0:
            raise Untranslatable

    def whole(self, turn: Turn, usage: Usage) -> bytes:
        raise NotImplementedError

    def begin(self, turn: Turn) -> None:
        raise NotImplementedError

    def text(self, text: str) -> None:
        raise NotImplementedError

    def thinking(self, text: str) -> None:
        raise NotImplementedError

    def signature(self, signature: str) -> None:
        raise NotImplementedError

    def redacted(self, data: str) -> None:
        raise NotImplementedError

    def call(self, call_id: str, name: str) -> None:
        raise NotImplementedError

    def arguments(self, piece: str) -> None:
        raise NotImplementedError

    def close_part(self) -> None:
        raise NotImplementedError

    def end(self, turn: Turn, usage: Usage) -> None:
        raise NotImplementedError


class Reader(Protocol):
    """Reads an upstream's answer, and calls a `Writer` for each piece of a stream."""

    turn: Turn

    def __init__(self, writer: Writer) -> None: ...

    def read(self, data: bytes) -> bool:
        """Takes one event's data. False if the event is not part of the answer."""

    def finish(self) -> None: ...

    @staticmethod
    def whole(body: bytes) -> Turn: ...


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)
