"""Logging a lasting trouble without flooding the log."""

import logging
import time

QUIET_SECONDS = 60


class Complaints:
    """Each complaint is logged at most once a minute. Threads may share one."""

    def __init__(self, log: logging.Logger, level: int = logging.WARNING) -> None:
        self._log = log
        self._level = level
        self._quiet_until: dict[str, float] = {}

    def make(self, complaint: str, cause: object = None) -> None:
        """A different `cause` does not make it a new complaint."""
        now = time.monotonic()
        if self._quiet_until.get(complaint, 0) <= now:
            recent = {said: end for said, end in self._quiet_until.copy().items() if end > now}
            self._quiet_until = recent | {complaint: now + QUIET_SECONDS}
            self._log.log(self._level, complaint if cause is None else f"{complaint}: {cause}")

    def forget(self) -> None:
        self._quiet_until = {}
