"""How a child shows the supervisor that its loop still turns."""

import asyncio
import mmap
import threading
from contextlib import AbstractContextManager, nullcontext

BEAT_SECONDS = 0.25
_BEATS, _EXCUSES = 0, 1


class Heartbeat:
    """Two cells of shared memory, which one child writes and the supervisor reads."""

    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 16)).cast("q")

    @property
    def beats(self) -> int:
        return self._cells[_BEATS]

    @property
    def is_excused(self) -> bool:
        """Whether the child is still starting, or is in an `excused()` block."""
        return not self.beats or self._cells[_EXCUSES] > 0

    def adopt(self) -> None:
        """Makes this the heartbeat of the calling process."""
        global _own
        _own = self

    def __enter__(self) -> None:
        self._cells[_EXCUSES] += 1

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._cells[_EXCUSES] -= 1


_own = Heartbeat()  # In a process that is not a child, nobody reads it.


def beat() -> None:
    _own._cells[_BEATS] += 1


def keep_beating() -> None:
    """Beats from the running event loop, for as long as it turns."""
    beat()
    asyncio.get_running_loop().call_later(BEAT_SECONDS, keep_beating)


def excused() -> Heartbeat:
    """A `with` block that may rightly hold up the loop, such as a wait for another process."""
    return _own


def waiting() -> AbstractContextManager[None]:
    """A `with` block that waits for a lock. If the wait is long, it is the holder that is stuck."""
    return _own if threading.current_thread() is threading.main_thread() else nullcontext()
