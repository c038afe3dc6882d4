"""Counting requests against providers, and the queue for those that are full.

Each worker keeps its own waiters, and posts on the board the rank of its best one for each
provider. A slot may be taken only by a request that outranks all of those, which makes one queue
across workers. Whoever frees a slot rings the doorbell of the worker whose turn it is.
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

from fastproxy.config.schema import MAX_PRIORITY, Queue
from fastproxy.errors import Refusal
from fastproxy.gateway.follower import WorkerFollower
from fastproxy.gateway.links import Link
from fastproxy.state.cells import ProviderCells

_ARRIVAL_BITS: Final = 51


class Taking(Enum):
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
    links: Sequence[Link]
    ceiling: int | None
    outcome: asyncio.Future[tuple[Link, bool]]


class Slots:
    def __init__(self, index: int, follower: WorkerFollower, doorbells: Sequence[int]) -> None:
        self._index = index
        self._follower = follower
        self._board = follower.board
        self._drained = follower.drained
        self._doorbells = doorbells
        self._lines: dict[str, list[_Waiter]] = {}
        """By provider, best last."""
        asyncio.get_running_loop().add_reader(doorbells[index], self._answer_doorbell)

    def take(self, link: Link, ceiling: int | None, priority: int, arrived: float) -> Taking:
        if ceiling is None and link.max_inflight is None and not self._drained:
            link.cells.inflight[self._index] += 1
            return Taking.TAKEN
        return self._take_if_room(link, ceiling, rank_of(priority, arrived))

    def release(self, link: Link) -> None:
        link.cells.inflight[self._index] -= 1
        if link.max_inflight is not None:
            self._ring_for(link.cells)

    async def wait(
        self, links: Sequence[Link], ceiling: int | None, rank: int, limits: Queue, seconds: float
    ) -> tuple[Link, bool]:
        """One of `links`, and whether a slot on it has been taken. If not, it has become unfit."""
        waiting = self._board.waiting_requests
        with self._board.lock:
            if sum(waiting) >= limits.max_waiting:
                message = "every provider is at its max_inflight, and the queue is full"
                raise Refusal(429, "queue_full", message, retry_after=1)
            waiting[self._index] += 1
        waiter = _Waiter(rank, links, ceiling, asyncio.get_running_loop().create_future())
        for provider, cells in _providers_of(waiter).items():
            line = self._lines.setdefault(provider, [])
            insort(line, waiter, key=attrgetter("rank"))
            cells.best_waiters[self._index] = line[-1].rank
        self.serve_waiters()  # A slot freed before the rank was posted rang for nobody.
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.shield(waiter.outcome)
        except BaseException as interruption:
            if not waiter.outcome.done():
                self._leave(waiter, (links[0], False))
            link, has_slot = waiter.outcome.result()
            if has_slot:
                self.release(link)
            if isinstance(interruption, TimeoutError):
                message = f"every provider stayed at its max_inflight for {limits.max_wait_ms} ms"
                raise Refusal(429, "queue_timeout", message, retry_after=1) from None
            raise

    def serve_waiters(self) -> None:
        """Also run on a timer, since nobody rings for a drain or for a dead worker's slots."""
        for provider in list(self._lines):
            while line := self._lines.get(provider):
                waiter = line[-1]
                link = next(link for link in waiter.links if link.backend.provider == provider)
                taking = self._take_if_room(link, waiter.ceiling, waiter.rank)
                if taking is Taking.FULL:
                    break
                self._leave(waiter, (link, taking is Taking.TAKEN))

    def _take_if_room(self, link: Link, ceiling: int | None, rank: int) -> Taking:
        # The newest cap, or waiters from before a raise would hold everybody to the old one.
        current = self._follower.current
        provider = current and current.config.providers.get(link.backend.provider)
        cells, cap = link.cells, provider.max_inflight if provider else link.max_inflight
        if link.backend.provider in self._drained:
            return Taking.UNFIT
        with self._board.lock:
            if ceiling is not None and (cells.load() >= ceiling or cells.is_unhealthy()):
                return Taking.UNFIT
            if cap is not None and (sum(cells.inflight) >= cap or max(cells.best_waiters) > rank):
                return Taking.FULL
            cells.inflight[self._index] += 1
        return Taking.TAKEN

    def _leave(self, waiter: _Waiter, outcome: tuple[Link, bool]) -> None:
        waiter.outcome.set_result(outcome)
        self._board.waiting_requests[self._index] -= 1
        for provider, cells in _providers_of(waiter).items():
            line = self._lines[provider]
            line.remove(waiter)
            cells.best_waiters[self._index] = line[-1].rank if line else 0
            if not line:
                del self._lines[provider]
            self._ring_for(cells)  # It may have been all that held the next one back.

    def _ring_for(self, cells: ProviderCells) -> None:
        ranks = cells.best_waiters.tolist()
        if best := max(ranks):
            os.eventfd_write(self._doorbells[ranks.index(best)], 1)

    def _answer_doorbell(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self._doorbells[self._index])
        self.serve_waiters()


def _providers_of(waiter: _Waiter) -> dict[str, ProviderCells]:
    return {link.backend.provider: link.cells for link in waiter.links}
