"""The board: fixed-size memory that all of a gateway's processes share.

It is made afresh at each start, so nothing on it has to survive an upgrade. Every cell is eight
aligned bytes and is stored through a typed memoryview, which never tears. Times are
`time.monotonic()`, which is one clock for all processes on Linux.
"""

import fcntl
import mmap
import os
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from xxhash import xxh3_64_intdigest

from fastproxy.config.references import MAX_BACKEND_KEYS, MAX_PROVIDERS
from fastproxy.errors import OperatorError
from fastproxy.state.cells import (
    BACKEND_FLOATS,
    PROVIDER_FLOATS,
    PROVIDER_INTS,
    BackendCells,
    ProviderCells,
)

_Cell = TypeVar("_Cell", int, float)

FORMAT = 1
_FORMAT_CELL, _WORKERS_CELL, _DRAINING_CELL, _HEADER_CELLS = 0, 1, 2, 8
_PROBES = 64
_PROVIDER_ROWS = 4 * MAX_PROVIDERS
_BACKEND_ROWS = 2 * MAX_BACKEND_KEYS
_AFFINITY_CELLS = 2**18


class FileLock:
    """A lock that dies with its holder. Never hold it across an await."""

    def __init__(self, path: Path) -> None:
        # Opened by each process for itself: a lock on an inherited descriptor excludes nobody.
        self._descriptor = os.open(path, os.O_RDONLY)

    def __enter__(self) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def __del__(self) -> None:
        os.close(self._descriptor)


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
        self.waiting_requests = layout.ints(workers)

        self._providers = layout.directory(_PROVIDER_ROWS)
        self._inflight = layout.ints(_PROVIDER_ROWS * workers)
        self._best_waiters = layout.ints(_PROVIDER_ROWS * workers)
        self._provider_ints = layout.ints(_PROVIDER_ROWS * PROVIDER_INTS)
        self._provider_floats = layout.floats(_PROVIDER_ROWS * PROVIDER_FLOATS)

        self._backends = layout.directory(_BACKEND_ROWS)
        self._backend_floats = layout.floats(_BACKEND_ROWS * BACKEND_FLOATS)

        self._groups = layout.directory(_BACKEND_ROWS)
        self.turns = layout.ints(_BACKEND_ROWS)
        self.affinity = layout.ints(_AFFINITY_CELLS)
        """Who last served a conversation. A newer conversation may take an older one's cell."""

        self._rests = layout.directory(_BACKEND_ROWS)
        self.rest_until = layout.floats(_BACKEND_ROWS)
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

    @cached_property
    def lock(self) -> FileLock:
        """For testing a limit and counting against it in one step. For one thread only."""
        return FileLock(self._path)

    @property
    def draining(self) -> bool:
        return bool(self._header[_DRAINING_CELL])

    def start_draining(self) -> None:
        self._header[_DRAINING_CELL] = 1

    def clear_worker(self, worker: int) -> None:
        """Takes back the share of a worker that has died."""
        shares = (
            self.pids,
            self.generations,
            self.versions,
            self.open_requests,
            self.waiting_requests,
        )
        for cells in (*shares, self._inflight, self._best_waiters):
            for cell in range(worker, len(cells), self.workers):
                cells[cell] = 0

    def claiming(self) -> FileLock:
        """The lock to hold while rows are being claimed, which may take a while."""
        return FileLock(self._path.parent)

    def provider(self, name: str, version: int) -> ProviderCells:
        row, new = self._providers.claim(name, version)
        cells = ProviderCells(
            _row(self._inflight, row, self.workers),
            _row(self._best_waiters, row, self.workers),
            _row(self._provider_ints, row, PROVIDER_INTS),
            _row(self._provider_floats, row, PROVIDER_FLOATS),
        )
        if new:
            cells.forget()
        return cells

    def backend(self, name: str, version: int) -> BackendCells:
        row, new = self._backends.claim(name, version)
        cells = BackendCells(_row(self._backend_floats, row, BACKEND_FLOATS))
        if new:
            cells.forget()
        return cells

    def turn_row(self, name: str, version: int) -> int:
        return self._groups.claim(name, version)[0]

    def rest_row(self, name: str, version: int) -> int:
        row, new = self._rests.claim(name, version)
        if new:
            self.rest_until[row] = 0.0
        return row


def _row(cells: "memoryview[_Cell]", row: int, width: int) -> "memoryview[_Cell]":
    return cells[row * width : (row + 1) * width]
