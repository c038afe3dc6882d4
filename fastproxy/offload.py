"""Working on a large body or answer in a thread, so that the event loop serves others meanwhile.

A thread is not enough by itself, as a call into C or compiled code keeps the interpreter's lock
until it returns. Long work therefore goes a slice at a time, and calls `give_way` between slices.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import AnyStr, Final, TypeVar

Result = TypeVar("Result")

LARGE_BYTES: Final = 2**17
"""Up to this size, the worst input is quick enough to work on in the event loop."""
HUGE_BYTES: Final = 2**22
"""Past this size, even one call into C may take too long."""
SLICE: Final = 2**18

_TURN_SECONDS: Final = 0.01
_PAUSE_SHARE: Final = 0.2

# Apart, so that a long prompt never waits behind huge ones. Few, since each holds a decoded copy.
_large_threads = ThreadPoolExecutor(2, "large")
_huge_threads = ThreadPoolExecutor(2, "huge")


class _Job(threading.local):
    size = 0
    """0 on any thread but those above."""
    turn_began = 0.0


_job = _Job()


async def off_loop(size: int, work: Callable[..., Result], *arguments: object) -> Result:
    """Calls `work` in a thread. `size` is how many bytes it works on."""
    threads = _huge_threads if size > HUGE_BYTES else _large_threads
    return await asyncio.get_running_loop().run_in_executor(threads, _run, size, work, arguments)


def _run(size: int, work: Callable[..., Result], arguments: tuple[object, ...]) -> Result:
    _job.size, _job.turn_began = size, time.monotonic()
    return work(*arguments)


def is_huge_job() -> bool:
    return _job.size > HUGE_BYTES


def give_way() -> None:
    """Within `off_loop`, pauses after a long turn.

    A request needs the lock several times. Without a pause it would wait out a long call for each.
    On any thread, calling it lets others run, which a compiled loop by itself never does.
    """
    if _job.size and (turn := time.monotonic() - _job.turn_began) > _TURN_SECONDS:
        time.sleep(min(turn * _PAUSE_SHARE, 2 * _TURN_SECONDS))
        _job.turn_began = time.monotonic()


def slices(whole: AnyStr) -> Iterator[AnyStr]:
    for start in range(0, len(whole), SLICE):
        give_way()
        yield whole[start : start + SLICE]
