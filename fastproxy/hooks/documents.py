"""A body as one call of a hook has it: decoded on first use, and compared afterwards."""

import json
from typing import Any, ClassVar

import msgspec
from msgspec import Raw

from fastproxy.dialects.endpoints import Endpoint
from fastproxy.dialects.request.fields import Json
from fastproxy.dialects.stepwise import decode_in_steps, encode_json
from fastproxy.dialects.values import Tally, has_too_many_values
from fastproxy.hooks.refuse import HookFailure, UnreadableRequest
from fastproxy.hooks.texts import ANSWER_FIELDS, REQUEST_FIELDS, Arguments, Role, Text, find_texts
from fastproxy.offload import HUGE_BYTES, LARGE_BYTES, off_loop, slices


class Document:
    """A request's JSON. Each call of a hook gets its own, so a failed call's edits go with it."""

    _fields: ClassVar[dict[str, Role]] = REQUEST_FIELDS
    is_used = False
    """Whether the hook has been handed anything that it could change."""
    _value: Json | None = None
    _before = b""
    """The value as it was decoded, encoded again."""
    _is_unreadable = False
    _is_handed_out = False
    """Whether the hook has the value itself, in which it may move texts at any time."""
    _texts: list[Text] | None = None
    _arguments: tuple[Arguments, ...] = ()

    def __init__(self, data: bytes) -> None:
        self.data = data

    async def read_ahead(self) -> None:
        """Decodes a large body in a thread, since a hook's `request.json` can't wait for one."""
        await off_loop(len(self.data), self._read_ahead)

    def value(self) -> Json:
        value = self._loaded()
        self._write_back()
        self._is_handed_out = True
        return value

    def replace(self, value: Json) -> None:
        if not isinstance(value, dict):
            raise HookFailure("`json` must be a dict")
        self.is_used, self._is_handed_out, self._value = True, True, value

    def texts(self) -> list[Text]:
        value = self._loaded()
        if self._texts is None or self._is_handed_out:
            self._write_back()
            self._texts = self._find_texts(value)
        return list(self._texts)

    async def edited(self) -> bytes | None:
        """The body as the hook left it, or None if it is to stay byte for byte."""
        size = len(self.data)
        return await off_loop(size, self._edited) if size > LARGE_BYTES else self._edited()

    def _edited(self) -> bytes | None:
        assert self._value is not None
        try:
            self._write_back()
            after = self._encode(self._value)
        except Exception as error:
            raise HookFailure(f"left a body that is not JSON ({type(error).__name__})") from None
        return after if after != self._before or self._hides_a_value() else None

    def _hides_a_value(self) -> bool:
        """Of a repeated key the hook saw the last value, and an upstream may take the first."""
        return self.data != self._before and _strings_in(self.data) != _strings_in(self._before)

    def _loaded(self) -> Json:
        if self._value is None and not self._is_unreadable:
            if len(self.data) > LARGE_BYTES:
                raise HookFailure("read a large body, though it has `reads_body = False`")
            self._load()
        if self._value is None:
            raise self._unreadable()
        self.is_used = True
        return self._value

    def _load(self) -> None:
        try:
            value = self._decode()
            self._before = self._encode(value)
        except (msgspec.MsgspecError, ValueError, RecursionError):
            value = None
        self._is_unreadable = not isinstance(value, dict)
        self._value = None if self._is_unreadable else value

    def _read_ahead(self) -> None:
        self._load()
        if self._value is not None:
            self._texts = self._find_texts(self._value)

    def _find_texts(self, value: Json) -> list[Text]:
        arguments = list(self._arguments)
        texts = find_texts(value, self._fields, arguments)
        self._arguments = tuple(arguments)
        return texts

    def _write_back(self) -> None:
        for each in self._arguments:
            each.write_back()

    def _decode(self) -> Any:
        return decode_in_steps(Raw(self.data.lstrip()))

    def _encode(self, value: Json) -> bytes:
        return encode_json(value)

    def _unreadable(self) -> Exception:
        message = "the body has half a surrogate pair, a number out of range, or too deep a nesting"
        return UnreadableRequest(400, message)


class AnswerDocument(Document):
    """A plain answer. One that is not JSON, such as subtitles, stands as `{"text": ...}`."""

    _fields = ANSWER_FIELDS

    def __init__(self, data: bytes, content_type: str, endpoint: Endpoint) -> None:
        super().__init__(data)
        self.is_json = endpoint.generates_text or "json" in content_type.lower()
        self.has_text = answers_with_text(endpoint)

    def texts(self) -> list[Text]:
        return super().texts() if self.has_text else []

    def _decode(self) -> Any:
        if not self.is_json:
            return {"text": self.data.decode(errors="replace")}
        if has_too_many_values(self.data):
            return None
        try:
            return super()._decode()
        except msgspec.DecodeError:
            # Engines written in Python send -Infinity as a logprob.
            return json.loads(self.data) if len(self.data) <= HUGE_BYTES else None

    def _encode(self, value: Json) -> bytes:
        return encode_json(value) if self.is_json else str(value["text"]).encode()

    def _hides_a_value(self) -> bool:
        return False

    def _unreadable(self) -> Exception:
        return HookFailure("could not read the answer, which is malformed or has too many values")


def answers_with_text(endpoint: Endpoint) -> bool:
    return endpoint.generates_text or endpoint.path.startswith(("/responses/", "/audio/trans"))


def _strings_in(data: bytes) -> int:
    tally = Tally()
    for piece in slices(data):
        tally.feed(piece)
    return tally.strings
