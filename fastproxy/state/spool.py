"""Rows on their way to the ledger: append-only files, one open at a time in each worker.

A file starts with its format number, and then holds msgpack rows end to end. Its writer keeps it
locked, so a file that can be locked is finished, whether its writer moved on or died.
"""

import fcntl
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import msgpack
import msgspec

from fastproxy.errors import NewerFormat
from fastproxy.state.row import FORMAT, Row, decode_row, encode

log = logging.getLogger(__name__)

SEGMENT_BYTES = 16 * 2**20
_PAUSE_AFTER_FAILURE_SECONDS: Final = 1.0


class SpoolWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._descriptor = -1
        self._room = 0
        self._paused_until = 0.0

    def append(self, row: Row) -> bool:
        """Writes a row. True once the kernel has it, so that it survives this process."""
        data = encode(row)
        try:
            if self._room <= 0:
                if time.monotonic() < self._paused_until:
                    return False
                self._start_segment()
            if os.write(self._descriptor, data) != len(data):
                raise OSError(0, "the disk took only part of a row")
        except OSError as error:
            # Nothing may follow half a row, so the next row starts a new file.
            self._room, self._paused_until = 0, time.monotonic() + _PAUSE_AFTER_FAILURE_SECONDS
            self.close()
            log.error("usage is not being recorded: %s", error.strerror)
            return False
        self._room -= len(data)
        return True

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        with suppress(OSError):
            os.close(descriptor)

    def _start_segment(self) -> None:
        self.close()
        self._folder.mkdir(0o700, exist_ok=True)
        draft = self._folder / f"{os.getpid()}.new"
        try:
            self._descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            os.write(self._descriptor, encode({"format": FORMAT}))
            # The file is renamed only once locked, or a reader could take it for finished.
            draft.rename(self._folder / f"{time.time_ns()}-{os.getpid()}.rows")
        finally:
            draft.unlink(missing_ok=True)
        self._room = SEGMENT_BYTES


@dataclass(frozen=True)
class SegmentRead:
    """What one read of a spool file gave."""

    rows: list[Row]
    position: int
    is_last: bool
    """The file is finished, and holds no further row."""
    has_more: bool


def segments(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.rows"))


def read_segment(path: Path, position: int, max_bytes: int) -> SegmentRead:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            finished = True
        except BlockingIOError:
            finished = False
        file.seek(position)
        data = file.read(max_bytes)
    splitter = msgpack.Unpacker(max_buffer_size=max_bytes)
    splitter.feed(data)
    view, rows, used = memoryview(data), [], 0
    try:
        if position == 0:
            _check_format(path, splitter.unpack())
            used = splitter.tell()
        while True:
            splitter.skip()
            end = splitter.tell()
            rows.append(decode_row(view[used:end]))
            used = end
    except msgpack.OutOfData:
        has_more = len(data) == max_bytes and used > 0
    except (ValueError, TypeError, KeyError, msgspec.DecodeError):
        # A power cut can leave zeroes or noise where the last rows were.
        has_more = False
    is_last = finished and not has_more
    if is_last and used < len(data):
        log.error("%s is damaged after byte %d; the rest is lost", path.name, position + used)
    return SegmentRead(rows, position + used, is_last, has_more)


def _check_format(path: Path, header: dict[str, int]) -> None:
    if header["format"] > FORMAT:
        raise NewerFormat(path, header["format"], FORMAT)
