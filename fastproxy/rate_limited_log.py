"""Logging a lasting problem without flooding the log."""

import logging
import time

QUIET_SECONDS = 60.0


class RateLimit:
    """Lets each subject through once in `seconds`. Threads may share one."""

    def __init__(self, seconds: float = QUIET_SECONDS) -> None:
        self._seconds = seconds
        self._quiet_until: dict[str, float] = {}

    def allows(self, subject: str) -> bool:
        now = time.monotonic()
        if now < self._quiet_until.get(subject, 0):
            return False
        recent = {each: end for each, end in self._quiet_until.copy().items() if end > now}
        self._quiet_until = recent | {subject: now + self._seconds}
        return True

    def filter(self, record: logging.LogRecord) -> bool:
        """As a `logging` filter, it counts all of a logger's records as one subject."""
        return self.allows(record.name)

    def reset(self) -> None:
        self._quiet_until = {}


class RateLimitedLog(RateLimit):
    def __init__(
        self, log: logging.Logger, level: int = logging.WARNING, seconds: float = QUIET_SECONDS
    ) -> None:
        super().__init__(seconds)
        self._log = log
        self._level = level

    def write(self, message: str, cause: object = None) -> None:
        """A repeated message is left out, even if its `cause` is different."""
        if self.allows(message):
            self._log.log(self._level, message if cause is None else f"{message}: {cause}")
