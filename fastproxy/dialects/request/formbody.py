"""A multipart form, taken apart and framed afresh, so that no upstream can read it differently."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Final

import orjson
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from fastproxy.dialects.request.body import (
    OUTPUT_CAP_FIELDS,
    READ_FIELDS,
    Body,
    Edits,
    refuse_long_settings,
    refuse_other_spellings,
    wrong_type,
)
from fastproxy.errors import Refusal
from fastproxy.offload import LARGE_BYTES, give_way, slices

MAX_PARTS: Final = 1000
_NUMBER_FIELDS = {"n", *OUTPUT_CAP_FIELDS}
_FLAGS = {"true": True, "1": True, "false": False, "0": False, "": False}


@dataclass(frozen=True)
class Part:
    name: str
    data: bytes
    filename: bytes | None = None
    content_type: bytes | None = None

    def head(self) -> bytes:
        head = b'Content-Disposition: form-data; name="%b"' % _quoted(self.name.encode())
        if self.filename is not None:
            head += b'; filename="%b"' % _quoted(self.filename)
        if self.content_type:
            head += b"\r\nContent-Type: " + b" ".join(self.content_type.splitlines())
        return head + b"\r\n\r\n"


class FormBody(Body):
    def __init__(self, data: bytes, content_type: str) -> None:
        self.parts = _FormReader(data, content_type).parts
        names = [part.name for part in self.parts]
        refuse_other_spellings(names)
        for field in READ_FIELDS:
            if names.count(field) > 1:
                raise Refusal(400, "ambiguous_field", f"`{field}` is given twice", param=field)
        self.size = len(data)
        self.is_large = self.size > LARGE_BYTES
        if self.is_large:
            refuse_long_settings(self)
        self.model = self.get("model")
        stream = _FLAGS.get((self.get("stream") or "").lower())
        if stream is None:
            raise wrong_type("stream", "true or false")
        self.stream = stream
        self.has_only_messages = False
        self.attachments = sum(part.filename is not None for part in self.parts)
        self._boundary = secrets.token_hex(16).encode()
        self.content_type = b"multipart/form-data; boundary=" + self._boundary

    def get(self, field: str) -> Any:
        for part in self.parts:
            if part.name == field:
                is_number = field in _NUMBER_FIELDS
                try:
                    return int(part.data) if is_number else part.data.decode()
                except ValueError:
                    raise wrong_type(field, "a whole number" if is_number else "text") from None
        return None

    def names(self) -> Collection[str]:
        # Unlike a set, ordered alike in every process.
        return dict.fromkeys(part.name for part in self.parts)

    def in_full(self, field: str) -> Any:
        """The field's values as text. An uploaded file gives only its name."""
        texts = (part.filename or part.data for part in self.parts if part.name == field)
        return [text.decode(errors="replace") for text in texts]

    def canonical(self, without: Collection[str]) -> list[bytes]:
        parts = sorted((p for p in self.parts if p.name not in without), key=lambda p: p.name)
        return [piece for p in parts for piece in (p.head(), b"%d:" % len(p.data), p.data)]

    def size_of(self, field: str) -> int:
        return sum(len(part.data) for part in self.parts if part.name == field)

    def has_any(self, fields: Collection[str]) -> bool:
        return any(part.name in fields for part in self.parts)

    def encode(self, edits: Edits) -> bytes:
        model = Part("model", edits.model.encode())
        parts = [] if self.model is not None else [model]
        for part in self.parts:
            if part.name.casefold().partition("[")[0] not in edits.removed:
                parts.append(model if part.name == "model" else part)
        for name, value in edits.added.items():
            parts.append(Part(name, value.encode() if type(value) is str else orjson.dumps(value)))
        return self.framed(parts)

    def framed(self, parts: list[Part]) -> bytes:
        pieces: list[bytes] = []
        for part in parts:
            pieces += (b"--", self._boundary, b"\r\n", part.head(), part.data, b"\r\n")
        return b"".join([*pieces, b"--", self._boundary, b"--\r\n"])


class _FormReader:
    def __init__(self, data: bytes, content_type: str) -> None:
        self.parts: list[Part] = []
        self._headers: dict[bytes, bytes] = {}
        self._name, self._value, self._data = bytearray(), bytearray(), bytearray()
        self._ended = False
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        if not boundary:
            raise _malformed("its Content-Type names no boundary")
        try:
            parser = MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: self._name.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: self._value.extend(data[start:end]),
                    "on_part_data": lambda data, start, end: self._data.extend(data[start:end]),
                    "on_header_end": self._end_header,
                    "on_part_end": self._end_part,
                    "on_end": self._end_form,
                },
            )
            for piece in slices(data):
                parser.write(piece)
        except FormParserError as error:
            raise _malformed(str(error)) from None
        if not self._ended:
            raise _malformed("it is cut off before its last boundary")

    def _end_header(self) -> None:
        self._headers[bytes(self._name).lower()] = bytes(self._value)
        self._name.clear()
        self._value.clear()

    def _end_part(self) -> None:
        options = parse_options_header(self._headers.get(b"content-disposition"))[1]
        if b"name" not in options:
            raise _malformed("a part has no name")
        if len(self.parts) == MAX_PARTS:
            raise _malformed(f"it has over {MAX_PARTS} parts")
        name = options[b"name"].decode(errors="replace")
        content_type = self._headers.get(b"content-type")
        self.parts.append(Part(name, bytes(self._data), options.get(b"filename"), content_type))
        self._headers.clear()
        self._data.clear()
        give_way()

    def _end_form(self) -> None:
        self._ended = True


def _quoted(text: bytes) -> bytes:
    for special in b'"\\\r\n':
        text = text.replace(bytes([special]), b"%%%02X" % special)
    return text


def _malformed(cause: str) -> Refusal:
    return Refusal(400, "invalid_form", f"the body is not a valid multipart form: {cause}")
