"""The few fields that matter in an answer or an event that is too big to decode whole."""

import json
from typing import Any, Final

import msgspec
from msgspec import Raw

from fastproxy.dialects.answer.reported import UNREADABLE
from fastproxy.dialects.values import MAX_VALUES, has_too_many_values

MAX_DECODED_BYTES: Final = 2**24
_LONGEST_FIELD: Final = 2**14
_MOST_CHOICES: Final = 128


class _Choice(msgspec.Struct, gc=False):
    finish_reason: Raw = Raw()
    message: Raw = Raw()
    text: Raw = Raw()


# An array-like struct skips the items that it has no field for, where a list would build them all.
_FirstChoices: Any = msgspec.defstruct(
    "_FirstChoices",
    [(f"choice_{number}", _Choice, None) for number in range(_MOST_CHOICES)],
    array_like=True,
)


class _Answer(msgspec.Struct, gc=False):
    type: Raw = Raw()
    object: Raw = Raw()
    id: Raw = Raw()
    status: Raw = Raw()
    error: Raw = Raw()
    stop_reason: Raw = Raw()
    incomplete_details: Raw = Raw()
    usage: Raw = Raw()
    service_tier: Raw = Raw()


class _Outline(_Answer, gc=False):
    response: _Answer | None = None
    choices: _FirstChoices | None = None


_decode = msgspec.json.Decoder(_Outline).decode


def is_too_big_to_decode(document: bytes) -> bool:
    return len(document) > MAX_DECODED_BYTES or has_too_many_values(document, MAX_VALUES)


def outline_of(document: bytes) -> dict[str, Any] | None:
    """The document's kind, ending and usage, without its output. None if it is no JSON object."""
    try:
        outline = _decode(document)
        fields = _short_fields(outline, _Answer.__struct_fields__)
        if outline.response is not None:
            fields["response"] = _short_fields(outline.response, _Answer.__struct_fields__)
        if outline.choices is not None:
            fields["choices"] = [_short_fields(c, ("finish_reason",)) for c in _choices(outline)]
    except (*UNREADABLE, ValueError):
        return None
    return fields


def bytes_said(document: bytes) -> int:
    """The size of a chat completion's messages, or of a completion's texts."""
    try:
        return sum(len(choice.message or choice.text) for choice in _choices(_decode(document)))
    except UNREADABLE:
        return 0


def _choices(outline: _Outline) -> list[_Choice]:
    choices = () if outline.choices is None else msgspec.structs.astuple(outline.choices)
    return [choice for choice in choices if choice is not None]


def _short_fields(holder: msgspec.Struct, names: tuple[str, ...]) -> dict[str, Any]:
    """A long field gives its start as text, so that a long error is still an error."""
    return {
        name: json.loads(bytes(raw))
        if len(raw) <= _LONGEST_FIELD
        else bytes(memoryview(raw)[:_LONGEST_FIELD]).decode(errors="replace")
        for name in names
        if (raw := getattr(holder, name))
    }
