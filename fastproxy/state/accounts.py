"""Spend, holds and rates on the board. Money is whole nano-dollars."""

from typing import Final

WINDOW_SECONDS: Final = 60
# A request counts for the rest of its own second and 60 more, so no minute ever holds too many.
_BUCKETS: Final = WINDOW_SECONDS + 1
WINDOW_CELLS: Final = _BUCKETS + 2
_TOTAL: Final = _BUCKETS
_NEWEST: Final = _BUCKETS + 1
_EMPTY_WINDOW: Final = memoryview(bytes(8 * _NEWEST)).cast("q")

DAY: Final = 0
MONTH: Final = 2
"""Offsets of two cells each: the period's number, and the total spend when it began."""
CLOCK_DAY: Final = 4
"""The cell with the day that the clock last showed. It is not the current day if that is later."""
# The last days and months that were left: each one's number, the total when it began, its spend.
_FORMER_CELLS: Final = 3 * 4
_FORMER_DAYS: Final = 5
_FORMER_MONTHS: Final = _FORMER_DAYS + _FORMER_CELLS
EXHAUSTED: Final = _FORMER_MONTHS + _FORMER_CELLS
"""Plus `DAY` or `MONTH`, two cells: the period in which a budget last refused, and its amount."""
END_USERS: Final = EXHAUSTED + 4
"""Two cells: a last day, and how many of a principal's end users are kept until that day."""
PERIOD_CELLS: Final = END_USERS + 2


class Account:
    """The spend and open requests of a principal, a project or the gateway.

    Each worker adds to running totals of its own, so settling takes no lock. A period's spend is
    the sum of those, less what it was when the period began.

    The clock can be wrong, so the last few periods are remembered. Going back to one adds all that
    was spent since to it. Going back to any other day changes nothing until that day ends.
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
        """Follows the clock to another day. Call it under the board's lock, before any counting."""
        periods = self.periods
        is_set_back = day < periods[DAY] and day <= periods[CLOCK_DAY]
        for period, number in ((MONTH, month), (DAY, day)):
            if number != periods[period] and (not is_set_back or self._former(period, number)):
                total = sum(self.spent)
                start = self.start_of(period, number, total)
                self._remember(period, total)
                periods[period + 1], periods[period] = start, number
        # This goes last: workers read it without the lock, to tell that all of this is done.
        periods[CLOCK_DAY] = day

    def start_of(self, period: int, number: int, total: int) -> int:
        """The part of `total`, which is all spend so far, that does not count in a period."""
        periods = self.periods
        if number == periods[period]:
            return periods[period + 1]
        former = self._former(period, number)
        if number > periods[period]:
            return total - periods[former + 2] if former else total
        if former:
            return periods[former + 1]
        is_new_day = period == DAY and number > periods[CLOCK_DAY]
        return total if is_new_day else periods[period + 1]

    def spent_in(self, period: int, number: int) -> int:
        total = sum(self.spent)
        return total - self.start_of(period, number, total)

    def restore(self, day: int, month: int, cost: int) -> None:
        """Counts an earlier run's spend, a day at a time."""
        self.roll_over(day, month)
        self.spent[0] += cost
        self.committed[0] += cost

    def _former(self, period: int, number: int) -> int:
        """The first cell of a period that is remembered, or 0."""
        first = _FORMER_DAYS if period == DAY else _FORMER_MONTHS
        for cell in range(first, first + _FORMER_CELLS, 3):
            if self.periods[cell] == number:
                return cell
        return 0

    def _remember(self, period: int, total: int) -> None:
        periods = self.periods
        number, start = periods[period], periods[period + 1]
        first = _FORMER_DAYS if period == DAY else _FORMER_MONTHS
        # The others move up one place, over this period's earlier entry or the oldest.
        end = self._former(period, number) or first + _FORMER_CELLS - 3
        periods[first + 3 : end + 3] = periods[first:end]
        periods[first], periods[first + 1], periods[first + 2] = number, start, total - start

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
        if second >= newest + _BUCKETS:
            cells[:_NEWEST] = _EMPTY_WINDOW
            cells[_NEWEST] = second
        elif second > newest:
            for expired in range(newest + 1, second + 1):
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
