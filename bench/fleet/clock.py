"""Simulated time on a running event loop (Linux only).

The loop's own timers are rounded to a millisecond, which at ten times real speed is a whole step of
an engine. A timerfd keeps to microseconds.
"""

import asyncio
import ctypes
import math
import os
import time
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

_LIBC = ctypes.CDLL(None, use_errno=True)
_ABSOLUTE_TIME = 1
_TimerSpec = ctypes.c_long * 4


class Clock:
    def __init__(self, speed: float) -> None:
        self.speed = speed
        """Simulated seconds to a real one."""
        self._loop = asyncio.get_running_loop()
        self._origin = time.monotonic()
        self._calls: list[tuple[float, int, Callable[[], object]]] = []
        self._order = count()
        self._set_for = math.inf
        self._timer: int = _LIBC.timerfd_create(time.CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC)
        if self._timer < 0:
            raise OSError(ctypes.get_errno(), "can't create a timer")
        self._loop.add_reader(self._timer, self._ring)

    def now(self) -> float:
        return (time.monotonic() - self._origin) * self.speed

    def call_at(self, when: float, callback: Callable[[], object]) -> None:
        heappush(self._calls, (when, next(self._order), callback))
        if when < self._set_for:
            self._set(when)

    async def sleep_until(self, when: float) -> None:
        woken = asyncio.Event()
        self.call_at(when, woken.set)
        await woken.wait()

    async def sleep(self, seconds: float) -> None:
        await self.sleep_until(self.now() + seconds)

    def close(self) -> None:
        self._loop.remove_reader(self._timer)
        os.close(self._timer)
        self._set_for = -math.inf  # The descriptor's number may be given out again.

    def _ring(self) -> None:
        self._set_for = -math.inf
        try:
            now = self.now()
            while self._calls and self._calls[0][0] <= now:
                heappop(self._calls)[2]()
        finally:
            self._set(self._calls[0][0] if self._calls else math.inf)

    def _set(self, when: float) -> None:
        """Setting the timer also clears its last expiry, so it is never read."""
        self._set_for = when
        nanoseconds = 0 if when == math.inf else math.ceil((self._origin + when / self.speed) * 1e9)
        spec = _TimerSpec(0, 0, *divmod(nanoseconds, 10**9))
        _LIBC.timerfd_settime(self._timer, _ABSOLUTE_TIME, spec, None)
