"""Telling the cluster of a worker's placements, in the background. No request waits for it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from fastproxy.services.placement.inbox import REPORT_KEPT_SECONDS
from fastproxy.services.placement.outbox import Outbox

REPORT_SECONDS = 0.005
"""The least time between two reports. After a quiet time, the first leaves at once."""


class Reporter:
    def __init__(self, node: str, worker: int, publish: Callable[[bytes], Awaitable[None]]) -> None:
        self._news = asyncio.Event()
        self.outbox = Outbox(node, worker, self._news.set)
        self._publish = publish
        self._task = asyncio.create_task(self._keep_reporting())

    async def _keep_reporting(self) -> None:
        while True:
            renew_in = REPORT_KEPT_SECONDS / 3 if self.outbox.has_open_requests else None
            with suppress(TimeoutError):
                async with asyncio.timeout(renew_in):
                    await self._news.wait()
            self._news.clear()
            await self._publish(self.outbox.take_report())
            await asyncio.sleep(REPORT_SECONDS)
