"""What each end user has spent, on the board. Use it under the board's lock, except to read."""

from hashlib import blake2b
from typing import Final

from fastproxy.state.activity import Activity
from fastproxy.state.layout import Layout

MAX_END_USERS: Final = 2**21
DAILY: Final = 0
MONTHLY: Final = 1
NO_ROW: Final = -1
_TRIES: Final = 2
_TRIES_WHEN_FULL: Final = 256
_CHANGES_KEPT: Final = 2**20
_COUNT: Final = 0
_HAND: Final = 1
_MODULUS: Final = 2
_CHANGES: Final = 3
_HAS_SPENT: Final = 1


def end_user_key(principal: str, name: str) -> int:
    """The same on every node. A strong hash, or one caller could spend another's budget."""
    digest = blake2b(f"{principal}\n{name}".encode(), digest_size=8).digest()
    return int.from_bytes(digest[:7]) << 6 | digest[7] >> 2 | 1


class EndUserTable:
    """A chained hash table of a fixed size. Rows are used in order, so few users touch few pages.

    A worker may be killed between any two stores, so a row is linked in last.
    """

    def __init__(self, layout: Layout, workers: int, size: int, most_active: int) -> None:
        self._size = size
        self._state = layout.ints(4)
        self._heads = layout.small_ints(size)
        self._next = layout.small_ints(size)
        """As in `_heads`: a row plus one, or 0."""
        self.keys = layout.ints(size)
        self.kept_until = layout.small_ints(size)
        """The last day on which a budget needs the row. 0 if it holds no spend at all."""
        # Four cells a row: for the day and the month, the current one and the one before.
        self._periods = layout.small_ints(4 * size)
        self._spent = layout.ints(4 * size)
        self._elsewhere = layout.ints(2 * size)
        self._slots = layout.small_ints(size)
        self.activity = Activity(layout, workers, most_active)
        self._changes = layout.small_ints(_CHANGES_KEPT)

    def __len__(self) -> int:
        return self._state[_COUNT]

    def scatter(self, chance: int) -> None:
        """Callers choose the names, so they must not know which of them share a chain."""
        self._state[_MODULUS] = (self._size // 2 + chance % (self._size // 2)) | 1

    def find(self, key: int) -> int:
        row = self._heads[key % self._state[_MODULUS]] - 1
        while row != NO_ROW and self.keys[row] != key:
            row = self._next[row] - 1
        return row

    def claim(self, key: int, periods: tuple[int, int], second: int) -> int:
        """The key's row, brought up to `periods`; or `NO_ROW` if every row is needed."""
        row = self.find(key)
        if row == NO_ROW:
            row = self._free_row(periods[0], second)
            if row != NO_ROW:
                self._periods[4 * row], self._periods[4 * row + 2] = periods
                head = key % self._state[_MODULUS]
                self.keys[row], self._next[row] = key, self._heads[head]
                self._heads[head] = row + 1
        else:
            self.follow(row, periods)
        return row

    def activate(self, row: int, second: int) -> int:
        """The row's slot in `activity`, or `NO_ROW` if every slot is busy."""
        slot = self.slot_of(row)
        if slot == NO_ROW:
            slot = self.activity.claim(self.keys[row], second)
            if slot != NO_ROW:
                self._slots[row] = slot
        return slot

    def slot_of(self, row: int) -> int:
        slot = self._slots[row]
        return slot if self.activity.keys[slot] == self.keys[row] else NO_ROW

    def follow(self, row: int, periods: tuple[int, int]) -> None:
        if self._periods[4 * row] != periods[0] or self._periods[4 * row + 2] != periods[1]:
            self._roll_over(row, DAILY, periods[0])
            self._roll_over(row, MONTHLY, periods[1])

    def spent(self, row: int, period: int, number: int) -> int:
        """In the day or month `number`, on all nodes."""
        cell = 4 * row + 2 * period
        if self._periods[cell] == number:
            return self._spent[cell] + self._elsewhere[2 * row + period]
        return self._carried_into(cell, number)

    def spent_here(self, row: int, period: int) -> int:
        return self._spent[4 * row + 2 * period]

    def spent_elsewhere(self, row: int, period: int, number: int) -> int:
        is_current = self._periods[4 * row + 2 * period] == number
        return self._elsewhere[2 * row + period] if is_current else 0

    def add(self, row: int, today: int, this_month: int, keep_until: int) -> None:
        """Adds to the spend of the periods that the row was last brought up to."""
        if self.kept_until[row] < max(keep_until, _HAS_SPENT):
            self.kept_until[row] = max(keep_until, _HAS_SPENT)
        self._spent[4 * row] += today
        self._spent[4 * row + 2] += this_month

    def note_elsewhere(self, row: int, today: int, this_month: int, keep_until: int) -> None:
        """Never less than before, since Redis may have lost some of what was reported."""
        if today or this_month:
            self.add(row, 0, 0, keep_until)
            self._elsewhere[2 * row] = max(self._elsewhere[2 * row], today)
            self._elsewhere[2 * row + 1] = max(self._elsewhere[2 * row + 1], this_month)

    def note_change(self, row: int) -> None:
        """For control, which tells the cluster."""
        count = self._state[_CHANGES]
        self._changes[count % _CHANGES_KEPT] = row
        self._state[_CHANGES] = count + 1

    def changes_since(self, position: int) -> tuple[set[int], int]:
        """The rows that have changed, and the position to go on from."""
        end = self._state[_CHANGES]
        if end - position > _CHANGES_KEPT // 2:
            return set(range(len(self))), end
        return {self._changes[at % _CHANGES_KEPT] for at in range(position, end)}, end

    def _carried_into(self, cell: int, number: int) -> int:
        """The clock can be wrong. Going back keeps what was spent, and adds what was then."""
        if number == self._periods[cell + 1]:
            return self._spent[cell] + self._spent[cell + 1]
        return 0 if number > self._periods[cell] else self._spent[cell]

    def _roll_over(self, row: int, period: int, number: int) -> None:
        cell, periods, spent = 4 * row + 2 * period, self._periods, self._spent
        left = periods[cell]
        if number != left:
            carried, is_return = self._carried_into(cell, number), number == periods[cell + 1]
            spent[cell + 1] = spent[cell] if number > left and not is_return else 0
            periods[cell + 1] = 0 if is_return else left
            periods[cell], spent[cell] = number, carried
            if self._elsewhere[2 * row + period]:
                self._elsewhere[2 * row + period] = 0

    def _free_row(self, today: int, second: int) -> int:
        """Spend that no budget needs any more is given up only when there is no new row."""
        state = self._state
        count, hand = state[_COUNT], state[_HAND]
        is_full = count == self._size
        for _ in range(_TRIES_WHEN_FULL if is_full else min(_TRIES, count)):
            hand = (hand + 1) % count
            if self.kept_until[hand] < (today if is_full else _HAS_SPENT):
                slot = self.slot_of(hand)
                if slot == NO_ROW or self.activity.is_idle(slot, second):
                    state[_HAND] = hand
                    self._clear(hand)
                    return hand
        state[_HAND] = hand
        if is_full:
            return NO_ROW
        state[_COUNT] = count + 1
        return count

    def _clear(self, row: int) -> None:
        links, at = self._heads, self.keys[row] % self._state[_MODULUS]
        while links[at] != 0 and links[at] != row + 1:
            links, at = self._next, links[at] - 1
        if links[at] != 0:
            links[at] = self._next[row]
        self._periods[4 * row + 1] = self._periods[4 * row + 3] = 0
        if self.kept_until[row]:
            for cell in range(4 * row, 4 * row + 4):
                self._spent[cell] = 0
            self._elsewhere[2 * row] = self._elsewhere[2 * row + 1] = self.kept_until[row] = 0
