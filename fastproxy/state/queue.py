"""The queue's part of the board: whose turn it is, and who holds how many places."""

from collections import Counter
from typing import NamedTuple

TURN_CELLS = 2**16
SHARES_OF_A_WORKER = 1024
SHARE_CELLS = 6

_PROVIDER, _PRIORITY, _CALLER, _COUNT, _NEWEST, _TURNED_AWAY = range(SHARE_CELLS)
_SPREAD = 40_503


class Turns:
    """When each caller last got a slot at each server. Two that share a cell share their turns."""

    def __init__(self, cells: "memoryview[int]") -> None:
        self._cells = cells

    def last_served(self, caller: int, server_row: int) -> int:
        return self._cells[caller + server_row * _SPREAD & TURN_CELLS - 1]

    def note_served(self, caller: int, server_row: int, microseconds: int) -> None:
        self._cells[caller + server_row * _SPREAD & TURN_CELLS - 1] = microseconds


class Holder(NamedTuple):
    """A caller as it waits for one provider."""

    provider: int
    priority: int
    caller: int


class Shares:
    """Each worker's table of the places that holders have in the queue. Use it under the lock."""

    def __init__(self, sizes: "memoryview[int]", cells: "memoryview[int]") -> None:
        self._sizes = sizes
        """One cell a worker: how many of its rows may be in use."""
        self._cells = cells

    def post(self, worker: int, row: int, holder: Holder, count: int, newest: int) -> None:
        at = _start_of(worker, row)
        for offset, value in enumerate((*holder, count, newest)):
            self._cells[at + offset] = value
        self._cells[at + _TURNED_AWAY] = min(self._cells[at + _TURNED_AWAY], count)
        size = max(self._sizes[worker], row + 1)
        while size and not self._cells[_start_of(worker, size - 1) + _COUNT]:
            size -= 1
        self._sizes[worker] = size

    def make_room(self, newcomer: Holder) -> int | None:
        """Marks a request to be turned away, and returns its worker. None if that is the newcomer.

        It is the newest of the biggest holder, at the lowest priority, in the longest queue.
        """
        places, queues = Counter([newcomer]), Counter([newcomer.provider])
        newest: dict[Holder, tuple[int, int, int]] = {}
        for worker, size in enumerate(self._sizes):
            for at in range(_start_of(worker, 0), _start_of(worker, size), SHARE_CELLS):
                *who, count, arrived, turned_away = self._cells[at : at + SHARE_CELLS]
                if count > turned_away:
                    holder = Holder(*who)
                    places[holder] += count - turned_away
                    queues[holder.provider] += count - turned_away
                    newest[holder] = max(newest.get(holder, (0, 0, 0)), (arrived, worker, at))
        # The newcomer comes first in `places`, so a tie goes against it.
        loser = max(places, key=lambda each: (queues[each.provider], -each.priority, places[each]))
        if loser == newcomer:
            return None
        _, worker, at = newest[loser]
        self._cells[at + _TURNED_AWAY] += 1
        return worker

    def take_turned_away(self, worker: int, row: int) -> int:
        at = _start_of(worker, row) + _TURNED_AWAY
        count, self._cells[at] = self._cells[at], 0
        return count

    def clear_worker(self, worker: int) -> None:
        for row in range(self._sizes[worker]):
            self._cells[_start_of(worker, row) + _COUNT] = 0
            self._cells[_start_of(worker, row) + _TURNED_AWAY] = 0
        self._sizes[worker] = 0


def _start_of(worker: int, row: int) -> int:
    return (worker * SHARES_OF_A_WORKER + row) * SHARE_CELLS
