"""A lock between processes."""

import os
from fcntl import LOCK_EX, LOCK_UN, flock
from pathlib import Path


class FileLock:
    """A lock that is released when its holder dies. Never hold it across an await."""

    def __init__(self, path: Path) -> None:
        # Each process opens the file itself: a lock on an inherited descriptor excludes nobody.
        self._descriptor = os.open(path, os.O_RDONLY)

    def __enter__(self) -> None:
        flock(self._descriptor, LOCK_EX)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        flock(self._descriptor, LOCK_UN)

    def __del__(self) -> None:
        os.close(self._descriptor)
