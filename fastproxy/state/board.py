"""The board: fixed-size memory that all of a gateway's processes share.

It is made afresh at each start, so nothing on it has to survive an upgrade. Every cell is eight
aligned bytes and is stored through a typed memoryview, which never tears. Times are
`time.monotonic()`, which is one clock for all processes on Linux.
"""

import fcntl
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xxhash import xxh3_64_intdigest

from fastproxy.config.references import MAX_BACKEND_KEYS
from fastproxy.errors import OperatorError

FORMAT = 1
_FORMAT_CELL, _WORKERS_CELL, _DRAINING_CELL, _HEADER_CELLS = 0, 1, 2, 8
_PROBES = 64


class Directory:
    """Gives each name a row that stays the same from one snapshot to the next."""

    def __init__(self, hashes: "memoryview[int]", versions: "memoryview[int]") -> None:
        self._hashes = hashes
        self._versions = versions

    def claim(self, name: str, version: int) -> tuple[int, bool]:
        """The row for `name`, and whether it is new. Call it inside `Board.claiming`.

        Rows are never freed. When all near the name's place are taken, it gets the one that has
        gone longest without being in a snapshot.
        """
        hashed = xxh3_64_intdigest(name.encode()) >> 1 | 1
        rows = len(self._hashes)
        oldest = (hashed >> 1) % rows
        for step in range(_PROBES):
            row = ((hashed >> 1) + step) % rows
            if self._hashes[row] == hashed:
                self._versions[row] = max(version, self._versions[row])
                return row, False
            if self._versions[row] < self._versions[oldest]:
                oldest = row
            if not self._hashes[row]:
                break
        self._hashes[oldest] = hashed
        self._versions[oldest] = version
        return oldest, True


class _Layout:
    """Hands out consecutive runs of cells. Without memory it only measures."""

    def __init__(self, memory: mmap.mmap | None) -> None:
        self._bytes = memoryview(memory or b"")
        self.size = 0

    def ints(self, count: int) -> "memoryview[int]":
        return self._take(count).cast("q")

    def floats(self, count: int) -> "memoryview[float]":
        return self._take(count).cast("d")

    def directory(self, rows: int) -> Directory:
        return Directory(self.ints(rows), self.ints(rows))

    def _take(self, count: int) -> "memoryview[int]":
        start = self.size
        self.size += count * 8
        return self._bytes[start : self.size]


class Board:
    def __init__(self, path: Path, workers: int, layout: _Layout) -> None:
        self._path = path
        self.workers = workers
        self._header = layout.ints(_HEADER_CELLS)

        # One cell a worker, written by that worker.
        self.pids = layout.ints(workers)
        self.generations = layout.ints(workers)
        """The store's generation that the worker has caught up with; 0 until it serves."""
        self.versions = layout.ints(workers)
        self.open_requests = layout.ints(workers)

        self._rests = layout.directory(4 * MAX_BACKEND_KEYS)
        self.rest_until = layout.floats(4 * MAX_BACKEND_KEYS)
        """For each pair of a backend and a key. Any worker writes; the last one wins."""

    @classmethod
    def create(cls, path: Path, workers: int) -> "Board":
        measure = _Layout(None)
        cls(path, workers, measure)
        draft = path.with_suffix(".new")
        # Real zeroes, not a hole: a page first touched on a full disk would be a SIGBUS.
        content = bytearray(measure.size)
        header = memoryview(content).cast("q")
        header[_FORMAT_CELL], header[_WORKERS_CELL] = FORMAT, workers
        draft.write_bytes(content)
        draft.replace(path)
        return cls.attach(path)

    @classmethod
    def attach(cls, path: Path) -> "Board":
        with path.open("r+b") as file:
            memory = mmap.mmap(file.fileno(), 0)
        header = _Layout(memory).ints(_HEADER_CELLS)
        if header[_FORMAT_CELL] != FORMAT:
            raise OperatorError("the running gateway is another release; use its own command")
        return cls(path, header[_WORKERS_CELL], _Layout(memory))

    @property
    def draining(self) -> bool:
        return bool(self._header[_DRAINING_CELL])

    def start_draining(self) -> None:
        self._header[_DRAINING_CELL] = 1

    def clear_worker(self, worker: int) -> None:
        """Takes back the share of a worker that has died."""
        for cells in (self.pids, self.generations, self.versions, self.open_requests):
            cells[worker] = 0

    @contextmanager
    def claiming(self) -> Iterator[None]:
        # Opened anew each time: a lock on a shared descriptor excludes nobody.
        descriptor = os.open(self._path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def rest_row(self, name: str, version: int) -> int:
        row, new = self._rests.claim(name, version)
        if new:
            self.rest_until[row] = 0.0
        return row
