"""Counting requests against servers, and the queue for those that are full.

Each worker keeps its own waiters, and posts on the board the rank of its best one for each
server. A slot may be taken only by a request that outranks all of those, which makes one queue
across workers. Whoever frees a slot wakes, through an eventfd, the worker whose turn it is.
"""

import asyncio
import os
from bisect import insort
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from operator import attrgetter
from typing import Final

from fastproxy.config.schema import MAX_PRIORITY
from fastproxy.errors import Refusal
from fastproxy.gateway.peers import Peer
from fastproxy.gateway.runtime import Runtime
from fastproxy.services.snapshot.live import is_drained
from fastproxy.services.snapshot.watcher import SnapshotWatcher
from fastproxy.state.cells import ServerCells

_ARRIVAL_BITS: Final = 51


class SlotResult(Enum):
    TAKEN = auto()
    FULL = auto()
    """Worth waiting for."""
    UNFIT = auto()
    """Drained, or at the rule's ceiling: routing would not choose it now."""


def rank_of(priority: int, arrived: float) -> int:
    """Higher goes first: by priority, then by arrival."""
    return ((priority + MAX_PRIORITY + 1) << _ARRIVAL_BITS) - int(arrived * 1e6)


@dataclass(eq=False)
class _Waiter:
    rank: int
    peers: Sequence[Peer]
    ceiling: int | None
    runtime: Runtime
    outcome: asyncio.Future[tuple[Peer, bool]]


class Slots:
    def __init__(
        self, index: int, watcher: SnapshotWatcher[Runtime], wakeups: Sequence[int]
    ) -> None:
        self._index = index
        self._watcher = watcher
        self._board = watcher.board
        self._drained = watcher.drained
        self._wakeups = wakeups
        self._lines: dict[str, list[_Waiter]] = {}
        """By server, best last."""
        asyncio.get_running_loop().add_reader(wakeups[index], self._on_wakeup)

    def take(self, peer: Peer, ceiling: int | None, priority: int, arrived: float) -> SlotResult:
        if ceiling is None and peer.max_inflight is None and not self._drained:
            peer.cells.inflight[self._index] += 1
            return SlotResult.TAKEN
        return self._take_if_room(peer, ceiling, rank_of(priority, arrived))

    def release(self, peer: Peer) -> None:
        peer.cells.inflight[self._index] -= 1
        if peer.max_inflight is not None:
            self._wake_best_waiter(peer.cells)

    async def wait(
        self,
        peers: Sequence[Peer],
        ceiling: int | None,
        rank: int,
        runtime: Runtime,
        seconds: float,
    ) -> tuple[Peer, bool]:
        """One of `peers`, and whether a slot on it has been taken.

        If not, it has become unfit, or `runtime` has a successor with other endpoints.
        """
        waiting, limits = self._board.waiting_requests, runtime.config.queue
        with self._board.lock:
            if sum(waiting) >= limits.max_waiting:
                message = "every provider is at its max_inflight, and the queue is full"
                raise Refusal(429, "queue_full", message, retry_after=1)
            waiting[self._index] += 1
        waiter = _Waiter(rank, peers, ceiling, runtime, asyncio.get_running_loop().create_future())
        for server, cells in _servers_of(waiter).items():
            line = self._lines.setdefault(server, [])
            insort(line, waiter, key=attrgetter("rank"))
            cells.best_waiters[self._index] = line[-1].rank
        self.serve_waiters()  # A slot freed before the rank was posted woke nobody.
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.shield(waiter.outcome)
        except BaseException as interruption:
            if not waiter.outcome.done():
                self._leave(waiter, (peers[0], False))
            peer, has_slot = waiter.outcome.result()
            if has_slot:
                self.release(peer)
            if isinstance(interruption, TimeoutError):
                message = f"every provider stayed at its max_inflight for {limits.max_wait_ms} ms"
                raise Refusal(429, "queue_timeout", message, retry_after=1) from None
            raise

    def serve_waiters(self) -> None:
        """Also run on a timer, since a drain or a worker's death frees slots and wakes nobody."""
        for server in list(self._lines):
            while line := self._lines.get(server):
                waiter = line[-1]
                peer = next(peer for peer in waiter.peers if peer.backend.server == server)
                result = SlotResult.UNFIT
                if waiter.runtime.successor is None:
                    result = self._take_if_room(peer, waiter.ceiling, waiter.rank)
                if result is SlotResult.FULL:
                    break
                self._leave(waiter, (peer, result is SlotResult.TAKEN))

    def _take_if_room(self, peer: Peer, ceiling: int | None, rank: int) -> SlotResult:
        # The newest cap, or waiters from before a raise would hold everybody to the old one.
        current = self._watcher.current
        provider = current and current.config.providers.get(peer.backend.provider)
        cells, cap = peer.cells, provider.max_inflight if provider else peer.max_inflight
        if is_drained(peer.backend, self._drained):
            return SlotResult.UNFIT
        with self._board.lock:
            if ceiling is not None and (cells.load() >= ceiling or cells.is_unhealthy()):
                return SlotResult.UNFIT
            if cap is not None and (sum(cells.inflight) >= cap or max(cells.best_waiters) > rank):
                return SlotResult.FULL
            cells.inflight[self._index] += 1
        return SlotResult.TAKEN

    def _leave(self, waiter: _Waiter, outcome: tuple[Peer, bool]) -> None:
        waiter.outcome.set_result(outcome)
        self._board.waiting_requests[self._index] -= 1
        for server, cells in _servers_of(waiter).items():
            line = self._lines[server]
            line.remove(waiter)
            cells.best_waiters[self._index] = line[-1].rank if line else 0
            if not line:
                del self._lines[server]
            self._wake_best_waiter(cells)  # It may have been all that held the next one back.

    def _wake_best_waiter(self, cells: ServerCells) -> None:
        ranks = cells.best_waiters.tolist()
        if best := max(ranks):
            os.eventfd_write(self._wakeups[ranks.index(best)], 1)

    def _on_wakeup(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self._wakeups[self._index])
        self.serve_waiters()


def _servers_of(waiter: _Waiter) -> dict[str, ServerCells]:
    return {peer.backend.server: peer.cells for peer in waiter.peers}
