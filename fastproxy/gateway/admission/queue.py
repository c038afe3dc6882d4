"""One worker's waiting requests, in the order of their turns."""

import asyncio
from bisect import insort
from collections.abc import Sequence
from heapq import heappop, heappush
from operator import attrgetter

from fastproxy.config.schema import MAX_PRIORITY
from fastproxy.gateway.call import Call
from fastproxy.gateway.peers import Peer
from fastproxy.routing.catalog import identity_of
from fastproxy.state.cells import ServerCells
from fastproxy.state.queue import SHARES_OF_A_WORKER, Holder, Shares, Turns

_TIME_BITS = 51
_by_arrival = attrgetter("arrived")


def rank_of(priority: int, microseconds: int) -> int:
    """Higher goes first: by priority, then by the earlier time."""
    return ((priority + MAX_PRIORITY + 1) << _TIME_BITS) - microseconds


def caller_of(call: Call) -> int:
    """Whom a request takes its turn as. With `fair_by: none`, all are one."""
    fair_by, project = call.runtime.fair_by, call.payer.project
    if fair_by == "project" and project is not None:
        return identity_of(f"project {project}")
    return 0 if fair_by == "none" else identity_of(f"principal {call.caller.name}")


class Waiter:
    def __init__(self, call: Call, peers: Sequence[Peer], ceiling: int | None) -> None:
        self.peers = {peer.cells.row: peer for peer in reversed(peers)}
        self.ceiling = ceiling
        self.runtime = call.runtime
        self.arrived = int(call.started * 1e6)
        provider = identity_of(min(peer.backend.provider for peer in peers))
        self.holder = Holder(provider, call.caller.grants.priority, caller_of(call))
        self.outcome: asyncio.Future[tuple[Peer, bool] | None]
        self.outcome = asyncio.get_running_loop().create_future()
        """A peer and whether it has a slot there, or None if it is turned away."""


class Line:
    """Those who wait for one server. Within a priority, the caller served longest ago is next."""

    def __init__(self, cells: ServerCells, turns: Turns) -> None:
        self.cells = cells
        self._turns = turns
        self._waiters: dict[tuple[int, int], list[Waiter]] = {}
        """By priority and caller, oldest first."""

    def add(self, waiter: Waiter) -> None:
        insort(self._waiters.setdefault(waiter.holder[1:], []), waiter, key=_by_arrival)

    def remove(self, waiter: Waiter) -> None:
        own = self._waiters[waiter.holder[1:]]
        own.remove(waiter)
        if not own:
            del self._waiters[waiter.holder[1:]]

    def first(self) -> tuple[int, Waiter] | None:
        """With its rank."""
        ranked = (
            (rank_of(priority, self._turns.last_served(caller, self.cells.row)), own[0])
            for (priority, caller), own in self._waiters.items()
        )
        return max(ranked, key=lambda each: (each[0], -each[1].arrived), default=None)


class Places:
    """This worker's waiters by holder, as posted on the board. Use it under the board's lock."""

    def __init__(self, worker: int, shares: Shares) -> None:
        self._worker = worker
        self._shares = shares
        self._held: dict[Holder, tuple[int | None, list[Waiter]]] = {}
        """Each holder's row, if one was free, and its waiters, oldest first."""
        self._free_rows = list(range(SHARES_OF_A_WORKER))

    def add(self, waiter: Waiter) -> None:
        if waiter.holder not in self._held:
            self._held[waiter.holder] = heappop(self._free_rows) if self._free_rows else None, []
        insort(self._held[waiter.holder][1], waiter, key=_by_arrival)
        self._post(waiter.holder)

    def remove(self, waiter: Waiter) -> None:
        row, waiters = self._held[waiter.holder]
        waiters.remove(waiter)
        self._post(waiter.holder)
        if not waiters:
            del self._held[waiter.holder]
            if row is not None:
                heappush(self._free_rows, row)

    def turned_away(self) -> list[Waiter]:
        """Those whose places have been given to newcomers, by any worker."""
        found = []
        for row, waiters in self._held.values():
            if row is not None and (count := self._shares.take_turned_away(self._worker, row)):
                found += waiters[-count:]
        return found

    def _post(self, holder: Holder) -> None:
        row, waiters = self._held[holder]
        if row is not None:
            newest = waiters[-1].arrived if waiters else 0
            self._shares.post(self._worker, row, holder, len(waiters), newest)
