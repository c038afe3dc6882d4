"""A JSON request, split at its top level only, so that everything below travels byte for byte."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Final

import msgspec
import orjson
from msgspec import Raw

from fastproxy.dialects.request.body import (
    READ_FIELDS,
    Body,
    Buffer,
    Edits,
    refuse_long_settings,
    refuse_other_spellings,
    wrong_type,
)
from fastproxy.dialects.request.vocabulary import COMMON_FIELDS, SIMPLE_CHAT_FIELDS
from fastproxy.dialects.stepwise import check_utf8, decode_in_steps, encode_json
from fastproxy.dialects.values import MAX_ITEMS, MAX_VALUES, has_too_many_values
from fastproxy.errors import Refusal
from fastproxy.offload import HUGE_BYTES, LARGE_BYTES, give_way, slices

if TYPE_CHECKING:
    from fastproxy.dialects.request.kernel.tape import Tape

MAX_FIELDS: Final = 1000
_LONGEST_COPY: Final = 16 * 1024

_split: Final = msgspec.json.Decoder(dict[str, Raw]).decode
_join: Final = msgspec.json.Encoder().encode
_decode: Final = msgspec.json.Decoder().decode
_decode_name: Final = msgspec.json.Decoder(str | None).decode
_decode_flag: Final = msgspec.json.Decoder(bool | None).decode

# A body made of these alone, as most are, needs no search for other spellings.
_all_of_a_simple_chat: Final = SIMPLE_CHAT_FIELDS.issuperset
_all_familiar: Final = READ_FIELDS.union(COMMON_FIELDS).issuperset


_WITH_USAGE: Final = Raw(b'{"include_usage":true}')


def raw_json(value: Any) -> Raw:
    return Raw(orjson.dumps(value))


class JsonBody(Body):
    """A JSON body. A repeated field keeps only its last value, so the upstream sees what we saw."""

    def __init__(self, data: bytes, is_rewritten: bool = False, tape: "Tape | None" = None) -> None:
        """`is_rewritten` says that the gateway made it, from a body that was within the limits."""
        self.data = data  # The fields are views of it, so keeping it costs nothing.
        self.size = len(data)
        self.is_large = self.size > LARGE_BYTES
        fields: dict[str, Any]
        if tape is None:
            fields = _checked_fields(data, is_rewritten)
        else:
            fields, self.text_size, self.tape = tape.fields(), tape.text_size(), tape
        self.fields = fields
        self._messages: Any = None
        self.rewritten: Any = None
        """A large body as it was last made ready for a backend, which `outgoing.py` keeps here."""
        if self.is_large:
            give_way()
            refuse_long_settings(self)
        self.content_type, self.attachments = b"application/json", 0
        self.has_only_messages = _all_of_a_simple_chat(fields)
        self._familiar: bool = self.has_only_messages or _all_familiar(fields)
        if not self._familiar:
            if len(fields) > MAX_FIELDS:
                raise Refusal(400, "too_many_fields", f"the body has over {MAX_FIELDS} fields")
            refuse_other_spellings(fields)
        try:
            self.model = _decode_name(fields["model"]) if "model" in fields else None
        except msgspec.DecodeError:
            raise wrong_type("model", "a string") from None
        try:
            self.stream = "stream" in fields and _decode_flag(fields["stream"]) is True
        except msgspec.DecodeError:
            raise wrong_type("stream", "true or false") from None

    def get(self, field: str) -> Any:
        raw = self.fields.get(field)
        if raw is None:
            return None
        try:
            # The bulk of a request, from which several facts come, is decoded once.
            if field != "messages" and (field != "input" or "messages" in self.fields):
                return decode_in_steps(raw) if self.is_large else _decode(raw)
            if self._messages is None:
                self._messages = decode_in_steps(raw) if self.is_large else _decode(raw)
        except (msgspec.DecodeError, RecursionError) as error:
            raise wrong_type(field, f"readable ({error})") from None
        return self._messages

    def skeleton(self, field: str) -> Any:
        return self.get(field) if self.tape is None else self.tape.skeleton(field)

    def forget_decoded(self) -> None:
        self._messages = self.tape = None

    def names(self) -> Collection[str]:
        return self.fields

    def in_full(self, field: str) -> Any:
        try:
            value = self.get(field)
            is_partial = type(value) in (list, dict) and _repeats_a_key(self.fields[field], value)
        except (Refusal, RecursionError):
            return msgspec.UNSET
        return msgspec.UNSET if is_partial else value

    def canonical(self, without: Collection[str]) -> list[bytes]:
        kept = {name: self.fields[name] for name in sorted(self.fields) if name not in without}
        joined = _join(kept)
        if self.size > HUGE_BYTES:
            return [joined]  # Removing its whitespace would be one call of 300 ms.
        try:
            return [msgspec.json.format(joined, indent=-1)]
        except RecursionError:
            return [joined]  # Whitespace then counts, which at worst misses the cache.

    def size_of(self, field: str) -> int:
        return len(self.fields.get(field, b""))

    def has_any(self, fields: Collection[str]) -> bool:
        return not self.fields.keys().isdisjoint(fields)

    def ask_for_usage(self) -> bool:
        """Makes a stream end with its usage. True if the client had not asked for that itself."""
        options = self.get("stream_options")
        if options is None:
            self.fields["stream_options"] = _WITH_USAGE
            return True
        if not isinstance(options, dict):
            raise wrong_type("stream_options", "an object")
        kept = {
            k: v
            for k, v in _split(self.fields["stream_options"]).items()
            if k.casefold() != "include_usage"
        }
        if options.get("include_usage") is not True or len(kept) + 1 < len(options):
            self.fields["stream_options"] = Raw(_join(kept | {"include_usage": True}))
        return options.get("include_usage") is not True

    def encode(self, edits: Edits) -> bytes:
        return _join(self._edited(edits))

    def encode_in_slices(self, edits: Edits) -> list[Buffer]:
        fields = self._edited(edits)
        if self.size <= _LONGEST_COPY or not fields:
            return [_join(fields)]
        slices: list[Buffer] = []
        copied = [b"{"]
        for name, value in fields.items():
            copied += _join(name), b":"
            if type(value) is Raw and len(value) > _LONGEST_COPY:
                slices += b"".join(copied), memoryview(value)
                copied = [b","]
            else:
                copied += _join(value), b","
        copied[-1] = b"}"
        slices.append(b"".join(copied))
        return slices

    def _edited(self, edits: Edits) -> dict[str, Any]:
        fields = self.fields
        fields["model"] = edits.model_json
        if not (self._familiar and edits.removed.isdisjoint(fields)):
            fields = {k: v for k, v in fields.items() if k.casefold() not in edits.removed}
        return fields | edits.added if edits.added else fields


def _checked_fields(data: bytes, is_rewritten: bool) -> dict[str, Any]:
    try:
        if len(data) > LARGE_BYTES:
            if not is_rewritten:
                _check_large(data)
            give_way()
        elif not data.isascii():
            data.decode()  # Splitting skips over strings without checking their encoding.
        return _split(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refusal(400, "invalid_json", f"the body {_cause(data, error)}") from None


def _check_large(data: bytes) -> None:
    if has_too_many_values(data):
        message = (
            f"the body has over {MAX_VALUES:,} strings, lists and objects, "
            f"or over {MAX_ITEMS:,} values in all"
        )
        raise Refusal(413, "too_many_values", message)
    if not data.isascii():
        check_utf8(data)


def _repeats_a_key(raw: Raw, value: Any) -> bool:
    """Detects a repeated key: decoding drops it, and so loses at least two quotation marks."""
    if len(raw) > HUGE_BYTES:
        return _quotation_marks(bytes(raw)) > _quotation_marks(encode_json(value))
    sent, again = bytes(raw), _join(value)
    if sent == again:
        return False
    lost = sent.count(b'"') - again.count(b'"')
    if b"\\" in sent:
        lost += sent.count(b"\\u0022") - again.count(b"\\u0022")
    return lost > 0


def _quotation_marks(data: bytes) -> int:
    marks, carried = 0, b""
    for piece in slices(data):
        marks += piece.count(b'"') + (carried + piece).count(b"\\u0022")
        carried = piece[-5:]
    return marks


def _cause(data: bytes, error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "is nested too deeply"
    if isinstance(error, UnicodeDecodeError):
        return "is not valid UTF-8"
    if isinstance(error, msgspec.ValidationError):
        return "must be a JSON object"
    if not data:
        return "is empty; it must be a JSON object"
    if len(data) > HUGE_BYTES:
        return f"is not valid JSON: {error}"
    try:
        orjson.loads(data)  # orjson's error messages are more precise.
    except orjson.JSONDecodeError as precise:
        if precise.doc.startswith(("NaN", "Infinity", "-Infinity"), precise.pos):
            return f"is not valid JSON: NaN and Infinity are not numbers (char {precise.pos})"
        return f"is not valid JSON: {precise}"
    return f"is not valid JSON: {error}"
