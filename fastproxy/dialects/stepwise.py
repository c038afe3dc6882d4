"""Decoding and encoding huge JSON in short steps, between which other threads can run."""

import codecs
from typing import Any, Final

import msgspec
from msgspec import Raw

from fastproxy.offload import HUGE_BYTES, SLICE, give_way, is_huge_job, slices

_LEVELS: Final = 8
"""How deep a document is taken apart. Each level reads all that is below it once more."""
_ITEMS_AT_ONCE: Final = 1024
_LONGEST_ESCAPE: Final = len(r"\ud83d\ude00")

_decode = msgspec.json.Decoder().decode
_split_object = msgspec.json.Decoder(dict[str, Raw]).decode
_split_list = msgspec.json.Decoder(list[Raw]).decode
_encode = msgspec.json.Encoder().encode


def check_utf8(data: bytes) -> None:
    """Raises `UnicodeDecodeError`."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    for piece in slices(data):
        decoder.decode(piece)
    decoder.decode(b"", final=True)


def decode_in_steps(raw: Raw, levels: int = _LEVELS) -> Any:
    if len(raw) <= HUGE_BYTES:
        return _decode(raw)
    give_way()
    view = memoryview(raw)
    opening = bytes(view[:1])
    if opening == b'"':
        value = _long_string(view[1:-1])
    elif opening == b"[" and levels:
        value = _long_list(_split_list(raw), levels - 1)
    elif opening == b"{" and levels:
        value = {key: decode_in_steps(each, levels - 1) for key, each in _split_object(raw).items()}
    else:
        value = _decode(raw)
    give_way()
    return value


def _long_list(items: list[Raw], levels: int) -> Any:
    values = []
    for start in range(0, len(items), _ITEMS_AT_ONCE):
        give_way()
        batch = items[start : start + _ITEMS_AT_ONCE]
        if sum(map(len, batch)) <= SLICE:
            values += _decode(_encode(batch))
        else:
            values += [decode_in_steps(item, levels) for item in batch]
    return values


def _long_string(content: memoryview) -> Any:
    pieces, start = [], 0
    while start < len(content):
        give_way()
        # A cut inside a character or an escape does not decode, so the next place is tried.
        for end in range(start + SLICE, start + SLICE + _LONGEST_ESCAPE):
            try:
                pieces.append(_decode(b'"%b"' % bytes(content[start:end])))
                break
            except (msgspec.DecodeError, UnicodeDecodeError):
                continue
        else:
            raise msgspec.DecodeError("a string has an invalid escape")
        start = end
    return "".join(pieces)


def encode_json(value: Any) -> bytes:
    """As `msgspec.json.encode`, and in steps if this thread is working on something huge."""
    if not is_huge_job():
        return _encode(value)
    written = bytearray()
    _write(value, written, _LEVELS * 2)
    give_way()
    return bytes(written)


def _write(value: Any, written: bytearray, levels: int) -> None:
    if type(value) is str and len(value) > SLICE:
        written += b'"'
        for piece in slices(value):
            written += _encode(piece)[1:-1]
        written += b'"'
    elif type(value) is list and value and levels:
        written += b"["
        for item in value:
            _write(item, written, levels - 1)
            written += b","
        written[-1:] = b"]"
    elif type(value) is dict and value and levels:
        written += b"{"
        for key, item in value.items():
            _write(key, written, 0)
            written += b":"
            _write(item, written, levels - 1)
            written += b","
        written[-1:] = b"}"
    else:
        written += _encode(value)


def raw_object(text: str) -> Raw:
    """Checks that a text is a JSON object, without building it. Raises `msgspec.DecodeError`."""
    raw = msgspec.json.decode(text.encode(), type=Raw)
    if bytes(memoryview(raw)[:1]) != b"{":
        raise msgspec.DecodeError("not an object")
    return raw
