"""Looking over a worker's client connections, and closing the silent ones.

Granian times out only an HTTP/1 connection that has begun to speak.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from time import monotonic, thread_time

from fastproxy.gateway.server.sockets import ClientSockets, Traffic
from fastproxy.rate_limited_log import RateLimitedLog

log = logging.getLogger(__name__)

SILENT_SECONDS = 20
"""For a connection that has never been answered. Two rounds on, it has had 30 s at most."""
IDLE_SECONDS = 30
_IDLE_SECONDS_WHEN_CROWDED = 1
_CROWDED_SHARE = 0.9
_SHORTEST_PAUSE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 4.0
_CROWDED_PAUSE_SECONDS = 0.1
_PAUSE_OVER_WORK = 200
_LEAST_PAUSE_OVER_WORK = 10
_DESCRIPTORS_AT_A_TIME = 100


class IdleConnectionReaper:
    def __init__(
        self, sockets: ClientSockets, most_connections: int, busy: Callable[[], Iterable[str]]
    ) -> None:
        """`busy` gives the clients that have a request open, or an answer to read."""
        self._sockets = sockets
        self._most_connections = most_connections
        self._busy = busy
        self._quiet: dict[str, Traffic] = {}
        self._sighted_at = 0.0
        self._is_wanted = asyncio.Event()
        self._waiters: list[asyncio.Future[None]] = []
        self._limited_log = RateLimitedLog(log, logging.WARNING)
        self._task = asyncio.create_task(self._keep_counting())

    def hurry(self) -> None:
        self._is_wanted.set()

    async def next_round(self) -> None:
        """Returns once the connections that are open now have been found."""
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        self.hurry()
        await waiter

    async def _keep_counting(self) -> None:
        pause = _SHORTEST_PAUSE_SECONDS
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._is_wanted.wait()
            self._is_wanted.clear()
            waiters, self._waiters = self._waiters, []
            found, work = await self._scan()
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
            is_crowded = len(found) >= _CROWDED_SHARE * self._most_connections
            self._close_quiet(found, is_crowded)
            pause = min(
                max(work * _PAUSE_OVER_WORK, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS
            )
            if is_crowded:
                pause = _CROWDED_PAUSE_SECONDS
                self._limited_log.write("a worker is short of descriptors", "raise `ulimit -n`")
            await asyncio.sleep(work * _LEAST_PAUSE_OVER_WORK)

    async def _scan(self) -> tuple[dict[str, Traffic], float]:
        """The connections, and the CPU time that it took to find them."""
        found, work, began = {}, 0.0, thread_time()
        try:
            for count, seen in enumerate(self._sockets.scan(), 1):
                if seen is not None:
                    found[seen[0]] = seen[1]
                if count % _DESCRIPTORS_AT_A_TIME == 0:
                    work += thread_time() - began
                    await asyncio.sleep(0)
                    began = thread_time()
        except OSError as error:
            self._limited_log.write("can't list a worker's connections", error)
        return found, work + thread_time() - began

    def _close_quiet(self, found: dict[str, Traffic], is_crowded: bool) -> None:
        """It takes two sightings, since a request may be on its way to the event loop."""
        if monotonic() < self._sighted_at + _CROWDED_PAUSE_SECONDS:
            return
        before = self._quiet
        quiet = {
            client: traffic
            for client, traffic in found.items()
            if traffic.ms_since_sent >= 1000 * _seconds_allowed(traffic, is_crowded)
        }
        for client in self._busy() if quiet else ():
            quiet.pop(client, None)
        for client in quiet.keys() & before.keys():
            now = self._sockets.traffic_of(client)
            if now is not None and now.bytes_received == before[client].bytes_received:
                self._sockets.cut(client)
        self._quiet, self._sighted_at = quiet, monotonic()


def _seconds_allowed(traffic: Traffic, is_crowded: bool) -> int:
    if is_crowded:
        return _IDLE_SECONDS_WHEN_CROWDED
    return IDLE_SECONDS if traffic.bytes_acked else SILENT_SECONDS
