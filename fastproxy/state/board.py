"""The board: fixed-size memory that all of a gateway's processes share.

The supervisor makes it afresh at each start and its children inherit it, so nothing on it has to
survive an upgrade. A page costs memory only once it is touched. Every cell is eight aligned bytes
and is stored through a typed memoryview, which never tears. Times are `time.monotonic()`, which is
one clock for all processes on Linux.
"""

import ctypes
import mmap
import secrets
from array import array
from pathlib import Path
from time import monotonic
from typing import TypeVar

from fastproxy.config.references import MAX_ACCOUNTS, MAX_BACKEND_KEYS, MAX_PROVIDERS
from fastproxy.errors import OperatorError
from fastproxy.state.accounts import WINDOW_CELLS, Account, RateWindow
from fastproxy.state.activity import MAX_ACTIVE_END_USERS
from fastproxy.state.caches import CACHE_FLOATS, CACHE_INTS, EngineCache
from fastproxy.state.cells import (
    BACKEND_FLOATS,
    SERVER_FLOATS,
    SERVER_INTS,
    BackendCells,
    ServerCells,
)
from fastproxy.state.counters import BACKEND_CELLS, WORKER_CELLS
from fastproxy.state.end_users import MAX_END_USERS, EndUserTable
from fastproxy.state.endpoints import LISTINGS_BYTES, MAX_ENDPOINTS, Listings
from fastproxy.state.engines import ENGINE_FLOATS, EngineCells
from fastproxy.state.hedges import HEDGE_FLOATS, HedgeCells
from fastproxy.state.issuer import IssuerCells
from fastproxy.state.layout import Layout
from fastproxy.state.leases import LEASE_CELLS, Lease, Membership
from fastproxy.state.locks import FileLock
from fastproxy.state.mutex import MUTEX_CELLS, Mutex
from fastproxy.state.prefixes import DEMAND_CELLS, INDEX_CELLS, PrefixIndex
from fastproxy.state.queue import SHARE_CELLS, SHARES_OF_A_WORKER, TURN_CELLS, Shares, Turns
from fastproxy.state.sessions import SESSION_ROWS, Sessions
from fastproxy.state.sides import SideCells
from fastproxy.state.speeds import SPEED_FLOATS, UsualSpeed

_Cell = TypeVar("_Cell", int, float)

FORMAT = 1
_SERVER_ROWS = 4 * (MAX_PROVIDERS + MAX_ENDPOINTS)
_BACKEND_ROWS = 4 * MAX_BACKEND_KEYS  # Twice the written ones, and twice the discovered ones.
_ACCOUNT_ROWS = 2 * MAX_ACCOUNTS
_LEASE_ROWS = 4 * _ACCOUNT_ROWS
_AFFINITY_CELLS = 2**18


class Board:
    def __init__(self, path: Path, generations: "memoryview[int]", layout: Layout) -> None:
        self._path = path
        self.workers = workers = len(generations)
        self.lock = Mutex(layout.ints(MUTEX_CELLS))
        """For testing a limit and counting against it in one step. Not for the supervisor."""
        self._draining = layout.ints(1)

        # One cell a worker, written by that worker.
        self.generations = generations
        """The store's generation that the worker has caught up with; 0 until it serves."""
        self.pids = layout.ints(workers)
        self.versions = layout.ints(workers)
        self.open_requests = layout.ints(workers)
        self.waiting_requests = layout.ints(workers)
        self.ticked_at = layout.floats(workers)
        """When its event loop last showed that it turns."""

        self._servers = layout.directory(_SERVER_ROWS)
        self._inflight = layout.ints(_SERVER_ROWS * workers)
        self._best_waiters = layout.ints(_SERVER_ROWS * workers)
        self._best_arrivals = layout.ints(_SERVER_ROWS * workers)
        self.queue_turns = Turns(layout.ints(TURN_CELLS))
        self.queue_shares = Shares(
            layout.ints(workers), layout.ints(workers * SHARES_OF_A_WORKER * SHARE_CELLS)
        )
        self._server_ints = layout.ints(_SERVER_ROWS * SERVER_INTS)
        self._server_floats = layout.floats(_SERVER_ROWS * SERVER_FLOATS)

        self.statuses = layout.ints(_SERVER_ROWS)
        self.prefixes = PrefixIndex(layout.ints(INDEX_CELLS), layout.ints(DEMAND_CELLS))
        self._placements = layout.ints(1)
        self._waiting_tokens = layout.ints(_SERVER_ROWS * workers)
        self._engine_floats = layout.floats(_SERVER_ROWS * ENGINE_FLOATS)
        self._cache_ints = layout.ints(_SERVER_ROWS * CACHE_INTS)
        self._cache_floats = layout.floats(_SERVER_ROWS * CACHE_FLOATS)
        self.listings = Listings(
            layout.ints(3), layout.flags(LISTINGS_BYTES), layout.flags(LISTINGS_BYTES)
        )

        self._backends = layout.directory(_BACKEND_ROWS)
        self._backend_floats = layout.floats(_BACKEND_ROWS * BACKEND_FLOATS)

        self._groups = layout.directory(_BACKEND_ROWS)
        self.turns = layout.ints(_BACKEND_ROWS)
        self._speeds = layout.floats(_BACKEND_ROWS * SPEED_FLOATS)
        self._hedges = layout.floats(_BACKEND_ROWS * HEDGE_FLOATS)
        self.affinity = layout.ints(_AFFINITY_CELLS)
        """Which hosted backend last served a conversation. A newer one may take its cell."""

        self.sessions = Sessions(
            layout.ints(SESSION_ROWS), layout.ints(SESSION_ROWS), layout.floats(SESSION_ROWS)
        )
        self.cache_generation = layout.ints(1)
        """Names the cache's folder. Whoever raises it has emptied the cache."""
        self.task_classifier_ready = layout.ints(1)
        """Written by the embedder. While it is 0, no request waits for the embedder's task type."""

        self._cooldowns = layout.directory(_BACKEND_ROWS)
        self.cooldown_until = layout.floats(_BACKEND_ROWS)
        """For each pair of a backend and a key. Any worker writes; the last one wins."""

        self._accounts = layout.directory(_ACCOUNT_ROWS)
        self._account_cells = layout.ints(_ACCOUNT_ROWS * Account.width(workers))
        self._rates = layout.directory(2 * _ACCOUNT_ROWS)
        self._rate_cells = layout.ints(2 * _ACCOUNT_ROWS * WINDOW_CELLS)
        self.end_users = EndUserTable(layout, workers, MAX_END_USERS, MAX_ACTIVE_END_USERS)
        self.issuer = IssuerCells(layout)
        self.sides = [SideCells(layout) for _ in range(workers)]
        self._shadows = layout.ints(_SERVER_ROWS * workers)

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
        measure = Layout(None)
        cls(path, generations, measure)
        # From libc, since conda's Python is built without `os.memfd_create`.
        with open(ctypes.CDLL(None).memfd_create(b"fastproxy-board", 0), "r+b") as memory:
            memory.truncate(measure.size)
            board = cls(path, generations, Layout(mmap.mmap(memory.fileno(), 0)))
        board.lock.create()
        board.end_users.scatter(secrets.randbits(32))
        return board

    @property
    def draining(self) -> bool:
        return bool(self._draining[0])

    def start_draining(self) -> None:
        self._draining[0] = 1

    def clear_worker(self, worker: int) -> None:
        """Frees all that a dead worker had counted: its requests, slots, tokens and holds."""
        for cells in (
            self.pids,
            self.generations,
            self.versions,
            self.open_requests,
            self.waiting_requests,
        ):
            cells[worker] = 0
        for cell in range(worker, len(self._servers) * self.workers, self.workers):
            self._inflight[cell] = self._best_waiters[cell] = self._waiting_tokens[cell] = 0
            self._shadows[cell] = 0
        self.queue_shares.clear_worker(worker)
        self.end_users.activity.clear_worker(worker)
        for row in range(len(self._servers)):
            self._engine_at(row).post_status(monotonic())
        for row in range(len(self._accounts)):
            self.account(row).clear_worker(worker)

    def claiming(self) -> FileLock:
        """The lock to hold while rows are being claimed, which may take a while."""
        return FileLock(self._path.parent)

    def engine(self, server: str, version: int) -> EngineCells:
        """All that is kept for a server, whether or not it turns out to be an engine."""
        row, new = self._servers.claim(server, version)
        engine = self._engine_at(row)
        if new:
            engine.server.forget()
            engine.forget()
        return engine

    def _engine_at(self, row: int) -> EngineCells:
        server = ServerCells(
            row,
            _row(self._inflight, row, self.workers),
            _row(self._best_waiters, row, self.workers),
            _row(self._best_arrivals, row, self.workers),
            _row(self._server_ints, row, SERVER_INTS),
            _row(self._server_floats, row, SERVER_FLOATS),
        )
        cache = EngineCache(
            self.prefixes,
            row,
            _row(self._cache_ints, row, CACHE_INTS),
            _row(self._cache_floats, row, CACHE_FLOATS),
        )
        waiting = _row(self._waiting_tokens, row, self.workers)
        values = _row(self._engine_floats, row, ENGINE_FLOATS)
        return EngineCells(server, cache, waiting, values, self.statuses, self._placements)

    def shadows_at(self, server: ServerCells) -> "memoryview[int]":
        """Its open shadow requests, a cell for each worker. They are no part of its load."""
        return _row(self._shadows, server.row, self.workers)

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

    def usual_speed(self, group: str, size: int, version: int) -> UsualSpeed:
        return UsualSpeed(_row(self._speeds, self.turn_row(group, version), SPEED_FLOATS), size)

    def hedges(self, model: str, version: int) -> HedgeCells:
        return HedgeCells(_row(self._hedges, self.turn_row(model, version), HEDGE_FLOATS))

    def cooldown_row(self, name: str, version: int) -> int:
        row, new = self._cooldowns.claim(name, version)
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
