"""Rows on their way to the ledger: append-only files, one open at a time in each worker.

A file's writer keeps it locked, so a file that can be locked is finished, whether its writer moved
on or died. `frames` has the layout of its bytes.
"""

import fcntl
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Final

from xxhash import xxh3_64_intdigest

from fastproxy.state import frames
from fastproxy.state.row import Row, encode

log = logging.getLogger(__name__)

SEGMENT_BYTES = 16 * 2**20
_PAUSE_AFTER_FAILURE_SECONDS: Final = 1.0
_MARK: Final = frames.MARK
_pack_head: Final = frames.HEAD.pack
_encode: Final = encode
_checksum: Final = xxh3_64_intdigest


class SpoolWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder
        self._descriptor = -1
        self._size = self._full_size = self._rows = 0
        self._paused_until = 0.0

    def append_all(self, rows: list[Row]) -> int:
        """Writes rows in one call. Says how many the kernel has, which survive this process."""
        try:
            if self._size >= self._full_size:
                if time.monotonic() < self._paused_until:
                    return 0
                self._start_segment()
            number = self._rows
            pieces: list[bytes] = []
            for row in rows:
                packed: bytes = _encode(row)
                pieces.append(_pack_head(_MARK, len(packed), number, _checksum(packed, number)))
                pieces.append(packed)
                number += 1
            data = b"".join(pieces)
            taken = os.write(self._descriptor, data)
            if taken != len(data):
                return self._keep_whole_rows(pieces, taken)
        except OSError as error:
            self._pause(error)
            return 0
        self._size += len(data)
        self._rows = number
        return len(rows)

    def _keep_whole_rows(self, pieces: list[bytes], taken: int) -> int:
        """Left there, a part of a row would be counted as a second lost row."""
        ends = [end for end in list(accumulate(map(len, pieces)))[1::2] if end <= taken]
        with suppress(OSError):
            os.ftruncate(self._descriptor, self._size + (ends[-1] if ends else 0))
        self._pause(OSError(0, "the disk took only part of a row"))
        return len(ends)

    def keep_in_place(self) -> None:
        """Writes the open file back if it has been deleted, moved or replaced.

        It gets its old name, under which the ledger knows how much of it has been read.
        """
        if self._descriptor < 0:
            return
        try:
            is_in_place = os.path.samestat(os.stat(self._path), os.fstat(self._descriptor))
        except OSError as failure:
            is_in_place = not isinstance(failure, FileNotFoundError)
        if is_in_place:
            return
        try:
            self._open(self._path, os.pread(self._descriptor, self._size, 0))
            log.warning("%s was removed while in use, and has been written again", self._path)
        except OSError as error:
            self._pause(error)

    def close(self) -> None:
        descriptor, self._descriptor, self._full_size = self._descriptor, -1, 0
        with suppress(OSError):
            os.close(descriptor)

    def _pause(self, error: OSError) -> None:
        self._paused_until = time.monotonic() + _PAUSE_AFTER_FAILURE_SECONDS
        self.close()
        log.error("usage is not being recorded: %s", error.strerror)

    def _start_segment(self) -> None:
        self.keep_in_place()
        self._open(self._folder / f"{time.time_ns()}-{os.getpid()}.rows", frames.HEADER)
        self._rows = 0

    def _open(self, path: Path, content: bytes) -> None:
        self.close()
        self._folder.mkdir(0o700, exist_ok=True)
        draft = self._folder / f"{os.getpid()}.new"
        try:
            self._descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            if os.write(self._descriptor, content) != len(content):
                raise OSError(0, "the disk took only part of a file")
            # The file is renamed only once locked, or a reader could take it for finished.
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
        self._path, self._size = path, len(content)
        self._full_size = len(frames.HEADER) + SEGMENT_BYTES


@dataclass(frozen=True)
class SegmentRead:
    """What one read of a spool file gave."""

    rows: list[Row]
    position: int
    is_last: bool
    """The file is finished, and holds no further row."""
    has_more: bool
    damaged: int
    """The number of rows that were passed over."""


def segments(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.rows"))


def read_segment(path: Path, position: int, max_bytes: int) -> SegmentRead:
    with path.open("rb") as file:
        return read_open_segment(path, file.fileno(), position, max_bytes)


def read_open_segment(path: Path, descriptor: int, position: int, max_bytes: int) -> SegmentRead:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        finished = True
    except BlockingIOError:
        finished = False
    start = max(position, len(frames.HEADER))
    data = os.pread(descriptor, max_bytes, start)
    is_framed = frames.is_framed(path, os.pread(descriptor, frames.OPENING_BYTES, 0))
    rows, used, damaged = frames.split(data, is_framed, start == len(frames.HEADER))
    has_more = len(data) == max_bytes
    if has_more and not rows:  # The damage is longer than one read.
        return read_open_segment(path, descriptor, position, 2 * max_bytes)
    is_last = finished and not has_more
    if is_last and used < len(data):
        damaged += max(data.count(_MARK, used), 1)
        used = len(data)
    if damaged:
        log.error("%s is damaged after byte %d; rows lost: %d", path.name, start, damaged)
    return SegmentRead(rows, start + used, is_last, has_more, damaged)
