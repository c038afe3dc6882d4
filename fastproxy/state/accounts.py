"""Spend, holds and rates on the board. Money is whole nano-dollars."""

from typing import Final

WINDOW_SECONDS: Final = 60
# A request counts for the rest of its own second and 60 more, so no minute ever holds too many.
_BUCKETS = WINDOW_SECONDS + 1
WINDOW_CELLS = _BUCKETS + 2
_TOTAL, _NEWEST = _BUCKETS, _BUCKETS + 1

PERIOD_CELLS: Final = 4
DAY, MONTH = 0, 2
"""Offsets of two cells each: the period's number, and the total spend when it began."""


class Account:
    """The spend and open requests of a principal, a project or the gateway.

    Each worker adds to running totals of its own, so settling takes no lock. A period's spend is
    the sum of those, less what it was when the period began.
    """

    __slots__ = ("committed", "open_requests", "periods", "spent")

    def __init__(self, cells: "memoryview[int]", workers: int) -> None:
        self.spent = cells[:workers]
        self.committed = cells[workers : 2 * workers]
        """Spent plus held, in one cell, so that a hold turns into spend in a single store."""
        self.open_requests = cells[2 * workers : 3 * workers]
        self.periods = cells[3 * workers :]

    @staticmethod
    def width(workers: int) -> int:
        return 3 * workers + PERIOD_CELLS

    def roll_over(self, day: int, month: int) -> None:
        """Starts a new day or month. Call it under the board's lock, before counting spend."""
        # The day goes last: workers read it without the lock, to tell that all of this is done.
        for period, number in ((MONTH, month), (DAY, day)):
            if self.periods[period] < number:
                self.periods[period + 1] = sum(self.spent)
                self.periods[period] = number

    def spent_in(self, period: int, number: int) -> int:
        return sum(self.spent) - self.periods[period + 1] if self.periods[period] >= number else 0

    def restore(self, day: int, month: int, spent_today: int, spent_this_month: int) -> None:
        self.spent[0] = self.committed[0] = spent_this_month
        self.periods[DAY], self.periods[DAY + 1] = day, spent_this_month - spent_today
        self.periods[MONTH], self.periods[MONTH + 1] = month, 0

    def clear_worker(self, worker: int) -> None:
        self.committed[worker] = self.spent[worker]
        self.open_requests[worker] = 0


class RateWindow:
    """A count over the last minute. Use it under the board's lock."""

    __slots__ = ("_cells",)

    def __init__(self, cells: "memoryview[int]") -> None:
        self._cells = cells

    def count(self, second: int) -> int:
        cells = self._cells
        newest = cells[_NEWEST]
        if second > newest:
            for expired in range(newest + 1, min(second, newest + _BUCKETS) + 1):
                cells[expired % _BUCKETS] = 0
            # Summed afresh, which also mends a total left wrong by a worker killed in `add`.
            cells[_TOTAL], cells[_NEWEST] = sum(cells[:_BUCKETS]), second
        return cells[_TOTAL]

    def add(self, second: int, amount: int) -> None:
        """`count` must have been called for this second or a later one."""
        cells = self._cells
        if second > cells[_NEWEST] - _BUCKETS:
            cells[second % _BUCKETS] += amount
            cells[_TOTAL] += amount

    def oldest_first(self) -> list[int]:
        """Each second's count."""
        cells = self._cells
        oldest = (cells[_NEWEST] + 1) % _BUCKETS
        return [*cells[oldest:_BUCKETS], *cells[:oldest]]

    def seconds_until(self, at_most: int, now: float) -> float:
        """How long until the count has fallen to `at_most`."""
        count, newest = self._cells[_TOTAL], self._cells[_NEWEST]
        second = newest - _BUCKETS
        while count > at_most and second < newest:
            second += 1
            count -= self._cells[second % _BUCKETS]
        return max(second + _BUCKETS - now, 0.0)
