"""A lock between processes."""

import os
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, flock
from pathlib import Path
from typing import Final

from fastproxy.state import heartbeat

_IF_FREE: Final[int] = LOCK_EX | LOCK_NB


class FileLock:
    """A lock that is released when its holder dies. Never hold it across an await."""

    def __init__(self, path: Path) -> None:
        self._descriptor = -1  # For `__del__`, if the file can't be opened.
        # Each process opens the file itself: a lock on an inherited descriptor excludes nobody.
        self._descriptor = os.open(path, os.O_RDONLY)

    def __enter__(self) -> None:
        try:
            flock(self._descriptor, _IF_FREE)
        except BlockingIOError:
            with heartbeat.waiting():
                flock(self._descriptor, LOCK_EX)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        flock(self._descriptor, LOCK_UN)

    def __del__(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
