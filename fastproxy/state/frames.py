"""The bytes of a spool file: a header, and then each row in a frame.

A frame's head has a mark, the row's length, its number in the file, and a checksum. After damage,
reading goes on from the next mark that starts a sound frame, and the numbers say how many rows were
lost. Format 1 had rows without frames.
"""

import io
import struct
from pathlib import Path
from typing import Final

import msgpack
import msgspec
from xxhash import xxh3_64_intdigest

from fastproxy.errors import NewerFormat
from fastproxy.state.row import Row, decode_row, encode

FORMAT = 2
HEADER = encode({"format": FORMAT})
MARK: Final[bytes] = b"\xc1row"
"""No text holds its first byte, so a caller can't put one in a row. A new format needs another."""
HEAD: Final[struct.Struct] = struct.Struct("<4sIIQ")
OPENING_BYTES = 32

_HEAD_BYTES: Final = HEAD.size
_unpack_head: Final = HEAD.unpack_from
_BARE_MARK = b"\xdc\x00"  # A msgpack array of 16 to 255 fields.
_UNREADABLE = (ValueError, TypeError, msgpack.UnpackException, msgspec.DecodeError)
_EPOCH_DAY = 719_163


def is_framed(path: Path, opening: bytes) -> bool:
    """A file's format, from its first bytes. Either its header or its first row may be damaged."""
    if opening.startswith(MARK, len(HEADER)):
        return True
    try:
        found = int(next(msgpack.Unpacker(io.BytesIO(opening), max_buffer_size=1024))["format"])
    except (*_UNREADABLE, LookupError, OverflowError, StopIteration):
        found = 0
    if found > FORMAT and len(opening) > len(HEADER):
        raise NewerFormat(path, found, FORMAT)
    return found != 1 and not opening.startswith(_BARE_MARK, len(HEADER))


def split(data: bytes, framed: bool, is_first: bool) -> tuple[list[Row], int, int]:
    """The sound rows in `data`, where the last one ends, and how many were lost before that."""
    mark = MARK if framed else _BARE_MARK
    rows: list[Row] = []
    at = used = lost = 0
    expected = 0 if is_first else None
    while 0 <= at < len(data):
        if (found := _framed_row(data, at) if framed else _bare_row(data, at)) is None:
            at = data.find(mark, at + 1)
            continue
        row, end, number = found
        if at > used:
            lost += 1 if expected is None else max(number - expected, 1)
        rows.append(row)
        at = used = end
        expected = number + 1
    return rows, used, lost


def _framed_row(data: bytes, at: int) -> tuple[Row, int, int] | None:
    start = at + _HEAD_BYTES
    if start > len(data):
        return None
    _, length, number, checksum = _unpack_head(data, at)
    packed = data[start : start + length]
    if len(packed) != length or xxh3_64_intdigest(packed, number) != checksum:
        return None
    return decode_row(packed), start + length, number


def _bare_row(data: bytes, at: int) -> tuple[Row, int, int] | None:
    stream = io.BytesIO(data)
    stream.seek(at)
    splitter = msgpack.Unpacker(stream, read_size=1024)
    try:
        splitter.skip()
        row = decode_row(data[at : at + splitter.tell()])
    except _UNREADABLE:
        return None
    # There is no checksum, and a wild time would stop the ledger from taking any row.
    is_sound = 0 <= row.time < 2**35 and abs(row.time / 86_400 + _EPOCH_DAY - row.day) < 2
    return (row, at + splitter.tell(), 0) if is_sound else None
