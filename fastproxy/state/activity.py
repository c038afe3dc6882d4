"""The open requests, holds and rates of the end users who were active in the last minute."""

from typing import Final

from fastproxy.state.accounts import WINDOW_CELLS, RateWindow
from fastproxy.state.layout import Layout

MAX_ACTIVE_END_USERS: Final = 2**19
REQUESTS: Final = 0
TOKENS: Final = 1
HELD: Final = 2
_UNTIL: Final = 3
_TRIES: Final = 2
_TRIES_WHEN_FULL: Final = 256
_COUNT: Final = 0
_HAND: Final = 1


class Activity:
    """Slots that are lent to end users while they need one. Use it under the board's lock."""

    def __init__(self, layout: Layout, workers: int, size: int) -> None:
        self._size = size
        self._workers = workers
        self._state = layout.ints(2)
        self.keys = layout.ints(size)
        self.busy_until = layout.ints(size)
        """The last second in which a window may still count something."""
        # One cell for each slot and worker, so that a dead worker's can be cleared.
        self.open_requests = layout.small_ints(size * workers)
        self.held = layout.ints(size * workers)
        self._windows = (layout.ints(size * WINDOW_CELLS), layout.ints(size * WINDOW_CELLS))
        self._elsewhere = layout.ints(4 * size)

    def cell(self, slot: int, worker: int) -> int:
        return slot * self._workers + worker

    def total(self, cells: "memoryview[int]", slot: int) -> int:
        total = 0
        for cell in range(slot * self._workers, (slot + 1) * self._workers):
            total += cells[cell]
        return total

    def window(self, slot: int, unit: int) -> RateWindow:
        """Whatever the slot's last owner counted has expired."""
        return RateWindow(self._windows[unit][slot * WINDOW_CELLS : (slot + 1) * WINDOW_CELLS])

    def is_idle(self, slot: int, second: int) -> bool:
        return self.busy_until[slot] < second and not self.total(self.open_requests, slot)

    def claim(self, key: int, second: int) -> int:
        """A slot, or -1."""
        state = self._state
        count, hand, slot = state[_COUNT], state[_HAND], -1
        for _ in range(_TRIES_WHEN_FULL if count == self._size else min(_TRIES, count)):
            hand = (hand + 1) % count
            if self.is_idle(hand, second):
                slot = hand
                break
        state[_HAND] = hand
        if slot < 0 and count < self._size:
            slot, state[_COUNT] = count, count + 1
        if slot >= 0:
            self.keys[slot] = key
        return slot

    def elsewhere(self, slot: int, unit: int, second: int) -> int:
        """The other nodes' requests or tokens of the last minute, or their holds."""
        cells = self._elsewhere
        return cells[4 * slot + unit] if second <= cells[4 * slot + _UNTIL] else 0

    def note_elsewhere(self, slot: int, amounts: tuple[int, int, int], until: int) -> None:
        cells, first = self._elsewhere, 4 * slot
        cells[first + REQUESTS], cells[first + TOKENS], cells[first + HELD] = amounts
        cells[first + _UNTIL] = until
        self.busy_until[slot] = max(self.busy_until[slot], until)

    def clear_worker(self, worker: int) -> None:
        for slot in range(self._state[_COUNT]):
            cell = self.cell(slot, worker)
            if self.open_requests[cell]:
                self.held[cell] = self.open_requests[cell] = 0
