"""Counting requests against servers, and the queue for those that are full.

Each worker keeps its own waiters, and posts on the board the rank of its first one for each
server. A slot may be taken only by a request that outranks all of those, which makes one queue
across workers. Whoever frees a slot wakes, through an eventfd, the worker whose turn it is.

A rank falls when its caller is served by any worker, so a posted one can be too high. Its worker
is then woken, posts it anew, and wakes the next.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from time import monotonic

from fastproxy.errors import Refusal
from fastproxy.gateway.admission.queue import Line, Places, Waiter, caller_of, rank_of
from fastproxy.gateway.call import Call
from fastproxy.gateway.peers import Peer
from fastproxy.gateway.runtime import Runtime
from fastproxy.services.snapshot.live import is_drained
from fastproxy.services.snapshot.watcher import SnapshotWatcher
from fastproxy.state.cells import ServerCells


class SlotResult(Enum):
    TAKEN = auto()
    FULL = auto()
    """Worth waiting for."""
    UNFIT = auto()
    """Drained, or at the rule's ceiling: routing would not choose it now."""


class Slots:
    def __init__(
        self, index: int, watcher: SnapshotWatcher[Runtime], wakeups: Sequence[int]
    ) -> None:
        self._index = index
        self._watcher = watcher
        self._board = board = watcher.board
        self._drained = watcher.drained
        self._wakeups = wakeups
        self._lines: dict[int, Line] = {}
        """By the server's row on the board."""
        self._places = Places(index, board.queue_shares)
        asyncio.get_running_loop().add_reader(wakeups[index], self._on_wakeup)

    def take(
        self, call: Call, peer: Peer, ceiling: int | None, goes_last: bool = False
    ) -> SlotResult:
        """With `goes_last`, it takes no slot that anybody in the queue is waiting for."""
        if ceiling is None and peer.max_inflight is None and not self._drained:
            peer.cells.inflight[self._index] += 1
            return SlotResult.TAKEN
        caller = caller_of(call)
        last_served = self._board.queue_turns.last_served(caller, peer.cells.row)
        rank = 0 if goes_last else rank_of(call.caller.grants.priority, last_served)
        return self._take_if_room(peer, ceiling, caller, rank, int(call.started * 1e6))

    def release(self, peer: Peer) -> None:
        peer.cells.inflight[self._index] -= 1
        if peer.max_inflight is not None:
            self._wake_first(peer.cells)

    async def wait(
        self, call: Call, peers: Sequence[Peer], ceiling: int | None, seconds: float
    ) -> tuple[Peer, bool]:
        """One of `peers`, and whether a slot on it has been taken.

        If not, it has become unfit, or the call's runtime has a successor with other endpoints.
        """
        waiter, limits = Waiter(call, peers, ceiling), call.runtime.config.queue
        self._enter(waiter, limits.max_waiting)
        self.serve_waiters()  # It posts the rank. A slot freed before that woke nobody.
        try:
            async with asyncio.timeout(seconds):
                outcome = await asyncio.shield(waiter.outcome)
        except BaseException as interruption:
            if not waiter.outcome.done():
                self._leave(waiter, None)
            elif (late := waiter.outcome.result()) is not None and late[1]:
                self.release(late[0])
            if isinstance(interruption, TimeoutError):
                message = f"every provider stayed at its max_inflight for {limits.max_wait_ms} ms"
                raise Refusal(429, "queue_timeout", message, retry_after=1) from None
            raise
        if outcome is None:
            raise _queue_full()
        return outcome

    def serve_waiters(self) -> None:
        """Also run on a timer, since a drain or a worker's death frees slots and wakes nobody."""
        for server, line in list(self._lines.items()):
            while (first := self._post_first(server, line)) is not None:
                rank, waiter = first
                peer, result = waiter.peers[server], SlotResult.UNFIT
                if waiter.runtime.successor is None:
                    caller, arrived = waiter.holder.caller, waiter.arrived
                    result = self._take_if_room(peer, waiter.ceiling, caller, rank, arrived)
                if result is SlotResult.FULL:
                    break
                self._leave(waiter, (peer, result is SlotResult.TAKEN))

    def _take_if_room(
        self, peer: Peer, ceiling: int | None, caller: int, rank: int, arrived: int
    ) -> SlotResult:
        # The newest cap, or waiters from before a raise would hold everybody to the old one.
        current = self._watcher.current
        if current is not None and peer.is_candidate:
            current = current.candidate
        provider = current and current.config.providers.get(peer.backend.provider)
        cells, cap = peer.cells, provider.max_inflight if provider else peer.max_inflight
        if is_drained(peer.backend, self._drained):
            return SlotResult.UNFIT
        with self._board.lock:
            if ceiling is not None and (
                cells.load() >= ceiling or cells.is_unhealthy() or peer.backend_cells.is_ejected()
            ):
                return SlotResult.UNFIT
            if cap is not None:
                if sum(cells.inflight) >= cap:
                    return SlotResult.FULL
                first = _first_worker(cells)
                if first >= 0 and _posted_by(first, cells) > (rank, -arrived):
                    return SlotResult.FULL
                self._board.queue_turns.note_served(caller, cells.row, int(monotonic() * 1e6))
            cells.inflight[self._index] += 1
        return SlotResult.TAKEN

    def _enter(self, waiter: Waiter, max_waiting: int) -> None:
        board = self._board
        with board.lock:
            if sum(board.waiting_requests) >= max_waiting:
                worker = board.queue_shares.make_room(waiter.holder)
                if worker is None:
                    raise _queue_full()
                os.eventfd_write(self._wakeups[worker], 1)
            board.waiting_requests[self._index] += 1
            self._places.add(waiter)
        for server, peer in waiter.peers.items():
            if server not in self._lines:
                self._lines[server] = Line(peer.cells, board.queue_turns)
            self._lines[server].add(waiter)

    def _leave(self, waiter: Waiter, outcome: tuple[Peer, bool] | None) -> None:
        waiter.outcome.set_result(outcome)
        with self._board.lock:
            self._board.waiting_requests[self._index] -= 1
            self._places.remove(waiter)
        for server in waiter.peers:
            line = self._lines[server]
            line.remove(waiter)
            self._post_first(server, line)

    def _post_first(self, server: int, line: Line) -> tuple[int, Waiter] | None:
        first, cells, index = line.first(), line.cells, self._index
        rank, arrived = (0, 0) if first is None else (first[0], first[1].arrived)
        if first is None:
            self._lines.pop(server, None)
        if (rank, -arrived) != _posted_by(index, cells):
            cells.best_waiters[index], cells.best_arrivals[index] = rank, arrived
            self._wake_first(cells)  # The old rank may have been all that held the next one back.
        return first

    def _wake_first(self, cells: ServerCells) -> None:
        if (worker := _first_worker(cells)) >= 0:
            os.eventfd_write(self._wakeups[worker], 1)

    def _on_wakeup(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self._wakeups[self._index])
        with self._board.lock:
            turned_away = self._places.turned_away()
        for waiter in turned_away:
            self._leave(waiter, None)
        self.serve_waiters()


def _posted_by(worker: int, cells: ServerCells) -> tuple[int, int]:
    return cells.best_waiters[worker], -cells.best_arrivals[worker]


def _first_worker(cells: ServerCells) -> int:
    """The worker whose waiter is next, or -1."""
    first = -1
    for worker in range(len(cells.best_waiters)):
        if cells.best_waiters[worker] and (
            first < 0 or _posted_by(worker, cells) > _posted_by(first, cells)
        ):
            first = worker
    return first


def _queue_full() -> Refusal:
    message = "every provider is at its max_inflight, and the queue is full"
    return Refusal(429, "queue_full", message, retry_after=1)
