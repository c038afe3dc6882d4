"""Making something in the background until that succeeds."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from fastproxy.rate_limited_log import RateLimitedLog

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30

Value = TypeVar("Value")


class Retried(Generic[Value]):
    """A value that is made in the background, with ever longer pauses after failures."""

    def __init__(self, purpose: str, make: Callable[[], Awaitable[Value]]) -> None:
        self.value: Value | None = None
        self._tried = asyncio.Event()
        self._task = asyncio.create_task(self._keep_trying(purpose, make))

    async def get(self) -> Value | None:
        """The value or None. Waits only for the first try, so a lasting failure delays nobody."""
        await self._tried.wait()
        return self.value

    def cancel(self) -> None:
        self._task.cancel()
        self._tried.set()

    async def _keep_trying(self, purpose: str, make: Callable[[], Awaitable[Value]]) -> None:
        limited_log, pause = RateLimitedLog(log), _FIRST_PAUSE_SECONDS
        while True:
            try:
                self.value = await make()
                return
            except Exception as error:
                if cause := str(error).partition("\n")[0]:
                    limited_log.write(f"the embedder can't {purpose}, and will try again: {cause}")
            finally:
                self._tried.set()
            await asyncio.sleep(pause)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
