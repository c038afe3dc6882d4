"""The board: fixed-size memory that all of a gateway's processes share.

The supervisor makes it afresh at each start and its children inherit it, so nothing on it has to
survive an upgrade. A page costs memory only once it is touched. Every cell is eight aligned bytes
and is stored through a typed memoryview, which never tears. Times are `time.monotonic()`, which is
one clock for all processes on Linux.
"""

import ctypes
import mmap
from array import array
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from xxhash import xxh3_64_intdigest

from fastproxy.config.references import MAX_ACCOUNTS, MAX_BACKEND_KEYS, MAX_PROVIDERS
from fastproxy.errors import OperatorError
from fastproxy.state.accounts import WINDOW_CELLS, Account, RateWindow
from fastproxy.state.cells import (
    BACKEND_FLOATS,
    PROVIDER_FLOATS,
    PROVIDER_INTS,
    BackendCells,
    ProviderCells,
)
from fastproxy.state.counters import BACKEND_CELLS, WORKER_CELLS
from fastproxy.state.leases import LEASE_CELLS, Lease, Membership
from fastproxy.state.locks import FileLock
from fastproxy.state.sessions import SESSION_ROWS, Sessions

_Cell = TypeVar("_Cell", int, float)

FORMAT = 1
_PROBES = 64
_PROVIDER_ROWS = 4 * MAX_PROVIDERS
_BACKEND_ROWS = 2 * MAX_BACKEND_KEYS
_ACCOUNT_ROWS = 2 * MAX_ACCOUNTS
_LEASE_ROWS = 4 * _ACCOUNT_ROWS
_AFFINITY_CELLS = 2**18


class Directory:
    """Gives each name a row that stays the same from one snapshot to the next.

    Rows are handed out in order, so that a small configuration touches few pages.
    """

    def __init__(self, cells: "memoryview[int]") -> None:
        size = (len(cells) - 1) // 3
        self._hashes, self._versions, self._rows = (
            cells[n * size : (n + 1) * size] for n in range(3)
        )
        self._count = cells[3 * size :]

    def __len__(self) -> int:
        return self._count[0]

    def claim(self, name: str, version: int) -> tuple[int, bool]:
        """The row for `name`, and whether it is new. Call it inside `Board.claiming`.

        Rows are never freed. When all places near the name's are taken, it gets the row of the
        one that has gone longest without being in a snapshot.
        """
        hashed = xxh3_64_intdigest(name.encode()) >> 1 | 1
        hashes, versions = self._hashes, self._versions
        oldest = (hashed >> 1) % len(hashes)
        for step in range(_PROBES):
            place = ((hashed >> 1) + step) % len(hashes)
            if hashes[place] == hashed:
                versions[place] = max(version, versions[place])
                return self._rows[place], False
            if not hashes[place]:
                self._count[0] += 1
                oldest, self._rows[place] = place, self._count[0] - 1
                break
            if versions[place] < versions[oldest]:
                oldest = place
        versions[oldest], hashes[oldest] = version, hashed
        return self._rows[oldest], True


class _Layout:
    """Hands out consecutive runs of cells. Without memory it only measures."""

    def __init__(self, memory: mmap.mmap | None) -> None:
        self._bytes = memoryview(memory or b"")
        self.size = 0

    def ints(self, count: int) -> "memoryview[int]":
        return self._take(count).cast("q")

    def floats(self, count: int) -> "memoryview[float]":
        return self._take(count).cast("d")

    def flags(self, count: int) -> "memoryview[int]":
        return self._take(count // 8)

    def directory(self, rows: int) -> Directory:
        return Directory(self.ints(3 * rows + 1))

    def _take(self, count: int) -> "memoryview[int]":
        start = self.size
        self.size += count * 8
        return self._bytes[start : self.size]


class Board:
    def __init__(self, path: Path, generations: "memoryview[int]", layout: _Layout) -> None:
        self._path = path
        self.workers = workers = len(generations)
        self._draining = layout.ints(1)

        # One cell a worker, written by that worker.
        self.generations = generations
        """The store's generation that the worker has caught up with; 0 until it serves."""
        self.pids = layout.ints(workers)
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

        self.sessions = Sessions(
            layout.ints(SESSION_ROWS), layout.ints(SESSION_ROWS), layout.floats(SESSION_ROWS)
        )
        self.cache_generation = layout.ints(1)
        """Names the cache's folder. Whoever raises it has emptied the cache."""

        self._rests = layout.directory(_BACKEND_ROWS)
        self.cooldown_until = layout.floats(_BACKEND_ROWS)
        """For each pair of a backend and a key. Any worker writes; the last one wins."""

        self._accounts = layout.directory(_ACCOUNT_ROWS)
        self._account_cells = layout.ints(_ACCOUNT_ROWS * Account.width(workers))
        self._rates = layout.directory(2 * _ACCOUNT_ROWS)
        self._rate_cells = layout.ints(2 * _ACCOUNT_ROWS * WINDOW_CELLS)

        self.membership = Membership(layout.ints(3), layout.floats(1))
        self._leases = layout.directory(_LEASE_ROWS)
        self._lease_cells = layout.ints(_LEASE_ROWS * LEASE_CELLS)
        self.touched_leases = layout.flags(_LEASE_ROWS)

        self._counters = layout.directory(_BACKEND_ROWS)
        self._counter_cells = layout.ints(_BACKEND_ROWS * workers * BACKEND_CELLS)
        self.unserved_counters = [layout.ints(BACKEND_CELLS) for _ in range(workers)]
        """For requests that reached no backend."""
        self.worker_counters = [layout.ints(WORKER_CELLS) for _ in range(workers)]

    @classmethod
    def create(cls, path: Path, workers: int) -> "Board":
        """Only the generations are in the file at `path`, for commands to read."""
        with path.open("w+b") as file:
            # Real zeroes, not a hole: a page first touched on a full disk would be a SIGBUS.
            file.write(array("q", [FORMAT, *[0] * workers]).tobytes())
            file.flush()
            generations = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")[1:]
        measure = _Layout(None)
        cls(path, generations, measure)
        # From libc, since conda's Python is built without `os.memfd_create`.
        with open(ctypes.CDLL(None).memfd_create(b"fastproxy-board", 0), "r+b") as memory:
            memory.truncate(measure.size)
            return cls(path, generations, _Layout(mmap.mmap(memory.fileno(), 0)))

    @cached_property
    def lock(self) -> FileLock:
        """For testing a limit and counting against it in one step. Not for the supervisor."""
        return self.new_lock()

    def new_lock(self) -> FileLock:
        """`lock` for another thread."""
        return FileLock(self._path)

    @property
    def draining(self) -> bool:
        return bool(self._draining[0])

    def start_draining(self) -> None:
        self._draining[0] = 1

    def clear_worker(self, worker: int) -> None:
        """Takes back the share of a worker that has died."""
        for cells in (
            self.pids,
            self.generations,
            self.versions,
            self.open_requests,
            self.waiting_requests,
        ):
            cells[worker] = 0
        for cell in range(worker, len(self._providers) * self.workers, self.workers):
            self._inflight[cell] = self._best_waiters[cell] = 0
        for row in range(len(self._accounts)):
            self.account(row).clear_worker(worker)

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

    def account_row(self, name: str, version: int) -> int:
        row, new = self._accounts.claim(name, version)
        if new:
            _clear(_row(self._account_cells, row, Account.width(self.workers)))
        return row

    def account(self, row: int) -> Account:
        return Account(_row(self._account_cells, row, Account.width(self.workers)), self.workers)

    def rate_row(self, name: str, version: int) -> int:
        return self._rates.claim(name, version)[0]  # What a row's last owner counted has expired.

    def rate_window(self, row: int) -> RateWindow:
        return RateWindow(_row(self._rate_cells, row, WINDOW_CELLS))

    def lease_row(self, name: str, version: int) -> int:
        row, new = self._leases.claim(name, version)
        if new:
            _clear(_row(self._lease_cells, row, LEASE_CELLS))
        return row

    def lease(self, row: int) -> Lease:
        cells = _row(self._lease_cells, row, LEASE_CELLS)
        return Lease(cells, self.touched_leases[row : row + 1], self.membership)

    def lease_count(self) -> int:
        return len(self._leases)

    def counter_row(self, name: str, version: int) -> int:
        row, new = self._counters.claim(name, version)
        if new:
            _clear(_row(self._counter_cells, row, self.workers * BACKEND_CELLS))
        return row

    def backend_counters(self, row: int, worker: int) -> "memoryview[int]":
        return _row(self._counter_cells, row * self.workers + worker, BACKEND_CELLS)

    def turn_row(self, name: str, version: int) -> int:
        return self._groups.claim(name, version)[0]

    def cooldown_row(self, name: str, version: int) -> int:
        row, new = self._rests.claim(name, version)
        if new:
            self.cooldown_until[row] = 0.0
        return row


def read_generations(path: Path) -> list[int]:
    found, *generations = array("q", path.read_bytes())
    if found != FORMAT:
        raise OperatorError("the running gateway is another release; use its own command")
    return generations


def _clear(cells: "memoryview[int]") -> None:
    cells.cast("B")[:] = bytes(cells.nbytes)


def _row(cells: "memoryview[_Cell]", row: int, width: int) -> "memoryview[_Cell]":
    return cells[row * width : (row + 1) * width]
