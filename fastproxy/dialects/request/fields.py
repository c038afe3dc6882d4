"""Reading a request that is being translated, and noting what can't go along."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastproxy.config.vendors.vendor import Habits
from fastproxy.errors import Refusal

Json = dict[str, Any]
Value = TypeVar("Value")

_MOST_NAMED = 64
_WORDS: dict[type, str] = {
    str: "a string",
    list: "a list",
    dict: "an object",
    int: "a whole number",
    bool: "true or false",
}


@dataclass(frozen=True, slots=True)
class Target:
    """What is known of the server that a translation is for."""

    is_local: bool = False
    habits: Habits = field(default_factory=Habits)
    provider: str = ""


@dataclass(slots=True)
class Notes:
    """One translation's settings, and the fields that it has dropped."""

    target: Target
    with_usage: bool = False
    """Whether a chat client asked for its stream to end with the usage."""
    dropped: list[str] = field(default_factory=list)
    """Fields with no counterpart that do not change what is asked. The client is told of them."""
    arguments_size: int = 0
    """The length of the tool calls' arguments so far."""

    def leave_out(self, name: str) -> None:
        if name not in self.dropped[:_MOST_NAMED] and len(self.dropped) < _MOST_NAMED:
            self.dropped.append(name)

    def drop(self, request: Json, known: Collection[str]) -> None:
        given = (name for name, value in request.items() if value or type(value) in (int, float))
        self.dropped += (name for name in given if name not in known)


def inexpressible(what: str, param: str) -> Refusal:
    return Refusal(400, "untranslatable", what, param=param)


def required(holder: Json, name: str, kind: type[Value]) -> Value:
    value = holder.get(name)
    if type(value) is not kind:
        raise Refusal(400, "invalid_field", f"`{name}` must be {_WORDS[kind]}", param=name)
    return value


def optional(holder: Json, name: str, kind: type[Value]) -> Value:
    """A field's value, or the empty value of its type if it is absent or null."""
    return kind() if holder.get(name) is None else required(holder, name, kind)


def objects(holder: Json, name: str) -> Iterator[Json]:
    for item in optional(holder, name, list):
        if type(item) is not dict:
            raise Refusal(400, "invalid_field", f"`{name}` must hold objects", param=name)
        yield item


def parts(holder: Json, name: str, text_type: str = "text") -> list[Json]:
    """A content field as a list of parts. A string is short for one text part."""
    value = holder.get(name)
    if type(value) is str:
        return [{"type": text_type, "text": value}]
    return list(objects(holder, name))


def kind_of(part: Json, default: str = "") -> str:
    return optional(part, "type", str)[:64] or default


def copied(source: Json, *names: str) -> Json:
    return {name: source[name] for name in names if source.get(name) is not None}


def chat_content(content: list[Json]) -> str | list[Json]:
    """Joins text-only content into one string, so that a turn reads the same however it came."""
    if all(part["type"] == "text" for part in content):
        return "\n\n".join(part["text"] for part in content)
    return content


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}
