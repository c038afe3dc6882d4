"""Bringing requests from Granian's thread to the event loop.

Granian's own way gives each request a wake-up of the loop and a task before anybody can refuse it.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from granian.rsgi import HTTPProtocol, Scope

Handler = Callable[[Scope, HTTPProtocol], Coroutine[Any, Any, None]]
Doorman = Callable[[Scope, HTTPProtocol], bool]
"""Runs on Granian's thread. True if it has answered the request itself."""


class Intake:
    def __init__(self, loop: asyncio.AbstractEventLoop, handle: Handler, refuse: Doorman) -> None:
        self._loop = loop
        self._handle = handle
        self._refuse = refuse
        self._waiting: deque[Any] = deque()
        self._is_loop_called = False

    def receive(self, request: Any) -> None:
        """On Granian's thread."""
        if self._refuse(request.scope, request.proto):
            request.done()
            return
        self._waiting.append(request)
        if not self._is_loop_called:
            self._is_loop_called = True
            self._loop.call_soon_threadsafe(self._start_waiting)

    def _start_waiting(self) -> None:
        self._is_loop_called = False  # First, so that one which arrives from here on calls again.
        for _ in range(len(self._waiting)):
            request = self._waiting.popleft()
            request.taskref(asyncio.Task(self._serve(request), loop=self._loop))

    async def _serve(self, request: Any) -> None:
        try:
            await self._handle(request.scope, request.proto)
        except BaseException as error:
            request.err(error)
        else:
            request.done()
