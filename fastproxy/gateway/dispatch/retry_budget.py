"""A limit on retries, so that an outage adds little load."""

from typing import Final


class RetryBudget:
    """One worker's allowance of same-model retries: a fraction of its recent requests."""

    FRACTION: Final = 0.2
    FLOOR: Final = 10
    HALF_LIFE_SECONDS: Final = 10

    def __init__(self) -> None:
        self.requests = 0
        self._retries = 0

    def spend(self) -> bool:
        if self._retries >= self.FLOOR + self.FRACTION * self.requests:
            return False
        self._retries += 1
        return True

    def halve(self) -> None:
        self.requests //= 2
        self._retries //= 2
