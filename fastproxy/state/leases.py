"""A lease is one node's part of a cluster's limit. docs/reference/cluster.md has the bounds.

A node's `figure` is what it has taken of a limit itself: nano-dollars spent or held in a period, or
a count over the last minute. Workers test figures and ask for more; control talks to Redis.
"""

from time import monotonic
from typing import Final

UNLEASED_SHARE: Final = 0.02
"""The fraction of each limit that all nodes together may use without a lease."""
REACHABLE_SECONDS: Final = 3.0
_FRESH_MS: Final = 1500
_MOST_WANTED: Final = 2**52

LEASE_CELLS: Final = 10
_PERIOD, _GRANTED, _RESERVED, _ELSEWHERE, _REPORTED, _SYNCED_MS, _WANTED, _HEADROOM = range(8)
_SMALLEST, _RENEWALS = 8, 9


class Membership:
    """This node's cluster status on the board. Each attribute is one shared cell."""

    def __init__(self, counts: "memoryview[int]", times: "memoryview[float]") -> None:
        self.nodes = counts[:1]
        """The number of nodes, or 0 without a cluster."""
        self.is_urgent = counts[1:2]
        """Set while a request is waiting for a lease."""
        self.is_joining = counts[2:]
        """Set until control has first heard from Redis, or failed to."""
        self.reachable_until = times
        """When Redis counts as down. Control keeps extending it, so its death is an outage too."""

    def is_reachable(self) -> bool:
        return monotonic() < self.reachable_until[0]


class Lease:
    """This node's part of one limit. Use it under the board's lock.

    `period` is a budget's day or month, and 0 for a rate.
    """

    __slots__ = ("_cells", "_membership", "touched")

    def __init__(
        self, cells: "memoryview[int]", touched: "memoryview[int]", membership: Membership
    ) -> None:
        self._cells = cells
        self.touched = touched
        """One cell, which tells control that the lease is in use."""
        self._membership = membership

    def elsewhere(self, period: int) -> int:
        """What the other nodes have used, as far as that is known."""
        cells = self._cells
        if not cells[_ELSEWHERE] or cells[_PERIOD] != period:
            return 0
        if not period and monotonic() * 1000 > cells[_SYNCED_MS] + _FRESH_MS:
            return 0  # A rate's count expires, so a stale one is ignored.
        return cells[_ELSEWHERE]

    def allowance(self, limit: int, period: int) -> int:
        """How high this node's figure may go for now."""
        cells, membership = self._cells, self._membership
        self.touched[0] = 1
        nodes = membership.nodes[0]
        granted, left = 0, limit
        if cells[_PERIOD] == period:
            granted, left = cells[_GRANTED], limit - cells[_RESERVED]
        if monotonic() < membership.reachable_until[0]:
            allowance = granted + int(limit * UNLEASED_SHARE / nodes)
            return allowance if allowance < left else left
        if period:
            return min(granted + (left - granted) // nodes, left)
        return -(-limit // nodes)

    def can_ask(self) -> bool:
        return self._membership.is_reachable()

    def renewals(self) -> int:
        return self._cells[_RENEWALS]

    def ask_for(self, least: int, amount: int) -> None:
        """Asks for more, for a request that needs room for `least` and then takes `amount`."""
        cells = self._cells
        cells[_SMALLEST] = min(cells[_SMALLEST] or least, least)
        cells[_WANTED] = min(cells[_WANTED] + amount, _MOST_WANTED)
        self._membership.is_urgent[0] = 1

    # For control.

    def period(self) -> int:
        """That of the last renewal, whatever the clock shows now."""
        return self._cells[_PERIOD]

    def is_wanted(self) -> bool:
        return self._cells[_WANTED] > 0

    def is_short(self, figure: int) -> bool:
        return figure >= self._cells[_GRANTED] - self._cells[_HEADROOM] // 2

    def last_report(self, period: int) -> tuple[int, int]:
        """What this node had used, and what the others had."""
        cells = self._cells
        return (cells[_REPORTED], cells[_ELSEWHERE]) if cells[_PERIOD] == period else (0, 0)

    def begin_renewal(self, figure: int, headroom: int) -> tuple[int, int]:
        """Gives up any surplus, and returns the figures that one and all waiting requests need."""
        cells = self._cells
        least, needed = figure + cells[_SMALLEST], figure + cells[_WANTED]
        cells[_SMALLEST] = cells[_WANTED] = 0
        cells[_GRANTED] = min(cells[_GRANTED], needed + headroom)
        return least, needed

    def renew(self, period: int, figure: int, used: int, grant: tuple[int, int, int]) -> None:
        """Records a grant: this node's share, and what the others have claimed and used."""
        cells = self._cells
        cells[_GRANTED], cells[_RESERVED], cells[_ELSEWHERE] = grant
        cells[_HEADROOM] = max(grant[0] - figure, 0)
        cells[_REPORTED], cells[_PERIOD] = used, period
        cells[_SYNCED_MS] = int(monotonic() * 1000)
        cells[_RENEWALS] += 1
