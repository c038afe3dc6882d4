"""Bringing requests from Granian's thread to the event loop.

Granian's own way gives each request a wake-up of the loop and a task before anybody can refuse it.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable
from typing import Any, Final

from mypy_extensions import mypyc_attr

from fastproxy.gateway.server.clients import Clients
from fastproxy.gateway.server.downstream import Downstream

_Task: Final = asyncio.Task


@mypyc_attr(allow_interpreted_subclasses=True)
class Handler:
    """What serves a port's requests."""

    def clients(self) -> Clients | None:
        return None

    def handle(self, downstream: Downstream) -> Awaitable[None]:
        raise NotImplementedError

    def admits(self) -> bool:
        """Called on Granian's thread for each request. If it is false, `shed` is called."""
        return True

    def shed(self, downstream: Downstream) -> bool:
        """Called on Granian's thread. True if it has answered the request itself."""
        return False


class Intake:
    """The queue of requests from Granian's thread, which wakes the loop once for a batch."""

    def __init__(self, loop: asyncio.AbstractEventLoop, handler: Handler) -> None:
        self._loop = loop
        self._handler = handler
        self._clients = handler.clients()
        self._waiting: deque[Any] = deque()
        self._is_loop_called = False

    def receive(self, request: Any) -> None:
        """Called on Granian's thread."""
        handler = self._handler
        if not handler.admits() and handler.shed(Downstream(request, None)):
            request.done()
            return
        self._waiting.append(request)
        if not self._is_loop_called:
            self._is_loop_called = True
            self._loop.call_soon_threadsafe(self._start_waiting)

    def _start_waiting(self) -> None:
        # Cleared first, so that a request arriving now wakes the loop again.
        self._is_loop_called = False
        for _ in range(len(self._waiting)):
            request = self._waiting.popleft()
            downstream = Downstream(request, self._clients)
            task = _Task(self._serve(request, downstream), loop=self._loop, name="request")
            downstream.task = task
            request.taskref(task)

    async def _serve(self, request: Any, downstream: Downstream) -> None:
        try:
            await self._handler.handle(downstream)
        except BaseException as error:
            request.err(error)
        else:
            downstream.close()
        downstream.task = None
