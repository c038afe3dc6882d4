"""The bytes that a worker holds for callers: bodies, answers, and what readers have yet to take.

Past the limit there is a reserve of a quarter more, for callers that hold little.
"""

from typing import Final

from fastproxy.errors import Refusal

_SHARES_OF_THE_RESERVE: Final = 4


class Buffers:
    def __init__(self) -> None:
        self.limit = 1 << 60
        self.total = 0
        self.held: dict[str | None, int] = {}
        """By principal; None stands for all anonymous callers."""

    def reserve(self, holder: str | None, size: int, so_far: int) -> bool:
        """Counts `size` more bytes, if there is room, for a request that has `so_far`."""
        held = self.held.get(holder, 0)
        if self.total + size > self.limit:
            # Anonymous callers can't be told apart, so each request stands for itself.
            share = size + (so_far if holder is None else held)
            if share * _SHARES_OF_THE_RESERVE > self.limit + self.limit // 4 - self.total:
                return False
        self.total += size
        self.held[holder] = held + size
        return True

    def add(self, holder: str | None, size: int) -> None:
        """Counts bytes that can't be refused any more, or with a negative size, frees some."""
        self.total += size
        self.held[holder] = self.held.get(holder, 0) + size

    def is_overdrawn(self) -> bool:
        """Whether unread answers have taken half of the reserve."""
        return self.total > self.limit + self.limit // 8

    def refusal(self) -> Refusal:
        message = (
            f"the gateway has no room for this within limits.max_buffered_bytes ({self.limit})"
        )
        return Refusal(503, "overloaded", message, retry_after=1)
