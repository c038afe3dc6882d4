"""Failing without flooding the log, and trying again later."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

_QUIET_SECONDS = 60
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30

Value = TypeVar("Value")


class Complaints:
    def __init__(self) -> None:
        self._quiet_until: dict[str, float] = {}

    def make(self, complaint: str) -> None:
        """`complaint` completes "the embedder ...", and is logged at most once a minute."""
        now = time.monotonic()
        if self._quiet_until.get(complaint, 0) <= now:
            self._quiet_until = {said: end for said, end in self._quiet_until.items() if end > now}
            self._quiet_until[complaint] = now + _QUIET_SECONDS
            log.warning("the embedder %s", complaint)


class Retried(Generic[Value]):
    """A value that is made in the background, with ever longer pauses after failures."""

    def __init__(self, purpose: str, make: Callable[[], Awaitable[Value]]) -> None:
        self._value: Value | None = None
        self._tried = asyncio.Event()
        self._task = asyncio.create_task(self._keep_trying(purpose, make))

    async def get(self) -> Value | None:
        """Waits only for the first try, so that a lasting failure delays no request."""
        await self._tried.wait()
        return self._value

    def cancel(self) -> None:
        self._task.cancel()
        self._tried.set()

    async def _keep_trying(self, purpose: str, make: Callable[[], Awaitable[Value]]) -> None:
        complaints, pause = Complaints(), _FIRST_PAUSE_SECONDS
        while True:
            try:
                self._value = await make()
                return
            except Exception as error:
                if cause := str(error).partition("\n")[0]:
                    complaints.make(f"can't {purpose}, and will try again: {cause}")
            finally:
                self._tried.set()
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
