"""Work that repeats on the event loop."""

import asyncio
from collections.abc import Callable


def every(seconds: float, action: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()

    def run() -> None:
        loop.call_later(seconds, run)
        action()

    loop.call_later(seconds, run)
