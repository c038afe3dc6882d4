"""Finding the text in a request or an answer of any dialect, so that it can be rewritten."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any, Final, Literal

import msgspec

from fastproxy.dialects.request.prompt import string_at
from fastproxy.dialects.request.vocabulary import SYSTEM_FIELDS, TEXT_FIELDS
from fastproxy.offload import give_way

Role = Literal["system", "user", "assistant", "reasoning", "tool_call", "tool"]

REQUEST_FIELDS: Final[dict[str, Role]] = {
    **dict.fromkeys(SYSTEM_FIELDS, "system"),
    **dict.fromkeys(("messages", *TEXT_FIELDS, "texts", "suffix", "prediction"), "user"),
}
ANSWER_FIELDS: Final[dict[str, Role]] = dict.fromkeys(
    ("choices", "content", "output", "output_text", "text", "segments"), "assistant"
)

_TEXT_KEYS: Final = frozenset(
    """
    content text refusal transcript title context cited_text summary thinking reasoning
    reasoning_content input output arguments query queries command commands code diff stdout stderr
    """.split()  # noqa: SIM905
)
_ROLE_OF_A_KEY: Final[dict[str, Role]] = {
    **dict.fromkeys(("reasoning", "reasoning_content", "reasoning_details"), "reasoning"),
    **dict.fromkeys(("tool_calls", "function_call"), "tool_call"),
}
_ROLE_OF_A_TURN: Final[dict[str, Role]] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_NESTING: Final = (str, list, dict)
_MOST_ARGUMENTS_DECODED: Final = 2**21
"""In characters. The limits on a body's values have not seen the JSON inside its strings."""


class _Strings(Enum):
    """Which of the strings in a value are text."""

    NAMED = auto()
    """Only those under one of `_TEXT_KEYS`."""
    OWN = auto()
    """The value itself or its items as well."""
    ALL = auto()


class Arguments:
    """A tool call's arguments, decoded from the string that holds them."""

    def __init__(self, holder: Any, key: Any) -> None:
        self._holder, self._key = holder, key
        self.decoded = [msgspec.json.decode(holder[key])]
        self.is_changed = False

    def write_back(self) -> None:
        if self.is_changed:
            self._holder[self._key] = msgspec.json.encode(self.decoded[0]).decode()
            self.is_changed = False


class Text:
    """One piece of text, where it stands. Assign to `value` to rewrite it."""

    __slots__ = ("_arguments", "_holder", "_key", "role")

    def __init__(self, role: Role, holder: Any, key: Any, arguments: Arguments | None) -> None:
        self.role: Role = role
        """Whose words they are. `tool_call` is a tool's input, and `tool` its result."""
        self._holder, self._key, self._arguments = holder, key, arguments

    @property
    def value(self) -> str:
        text: str = self._holder[self._key]
        return text

    @value.setter
    def value(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError("a text's value must be a string")
        if self._arguments is not None and text != self.value:
            self._arguments.is_changed = True
        self._holder[self._key] = text


_Place = tuple[Any, Any, Role, _Strings, Arguments | None]
"""A value's holder and key, and what is known of it."""


def find_texts(
    document: dict[str, Any], fields: dict[str, Role], decoded: list[Arguments]
) -> list[Text]:
    """The texts in order. `decoded` gains the arguments that are to be written back."""
    found: list[Text] = []
    room, steps = _MOST_ARGUMENTS_DECODED, 0
    # A Response's `text` is an object of settings.
    names = [n for n in fields if n in document and (n != "text" or type(document[n]) is str)]
    # No recursion, or a caller could make a hook fail by nesting.
    pending: list[_Place] = [(document, n, fields[n], _Strings.OWN, None) for n in names[::-1]]
    while pending:
        holder, key, role, strings, arguments = pending.pop()
        value = holder[key]
        if not (steps := steps + 1) % 1024:
            give_way()
        if isinstance(value, str):
            if key == "arguments" and strings is _Strings.OWN and len(value) <= room:
                room -= len(value)
                if (inner := _decoded(holder, key)) is not None:
                    decoded.append(inner)
                    pending.append((inner.decoded, 0, role, _Strings.ALL, inner))
                    continue
            if value and strings is not _Strings.NAMED:
                found.append(Text(role, holder, key, arguments))
        elif isinstance(value, dict) and strings is not _Strings.ALL:
            pending += _places_in(value, _role_of(value, role), key == "variables")
        elif isinstance(value, dict | list):
            keys = reversed(value if isinstance(value, dict) else range(len(value)))
            pending += [
                (value, k, role, strings, arguments) for k in keys if isinstance(value[k], _NESTING)
            ]
    return found


def joined(texts: Iterable[Text]) -> str:
    return "\n".join([text.value for text in texts])


def _decoded(holder: Any, key: Any) -> Arguments | None:
    try:
        return Arguments(holder, key)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _role_of(part: dict[str, Any], outer: Role) -> Role:
    kind = string_at(part, "type")
    if outer == "tool" or kind.endswith(("_result", "_output")):
        return "tool"
    if kind.endswith(("tool_use", "_call")):
        return "tool_call"
    if kind in ("thinking", "reasoning"):
        return "reasoning"
    return _ROLE_OF_A_TURN.get(string_at(part, "role"), outer)


def _places_in(part: dict[str, Any], role: Role, are_variables: bool) -> Iterable[_Place]:
    """The last comes first."""
    for key, value in reversed(part.items()):
        if not isinstance(value, _NESTING) or key == "logprobs":
            continue
        name = str(key).casefold()  # Servers written in Go read a key in any case.
        if role == "tool_call" and name in ("input", "arguments") and not isinstance(value, str):
            strings = _Strings.ALL
        elif name in _TEXT_KEYS or are_variables or (name == "data" and part.get("type") == "text"):
            strings = _Strings.OWN
        else:
            strings = _Strings.NAMED
        is_result = role == "tool_call" and name == "output"
        yield part, key, "tool" if is_result else _ROLE_OF_A_KEY.get(name, role), strings, None
