"""A private file of lines that several processes append to, within a cap on its size."""

import errno
import fcntl
import os
import stat
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# Without O_NONBLOCK, opening a named pipe would wait for a reader.
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK


def append_lines(path: Path, lines: Iterable[bytes], max_bytes: int) -> None:
    """At half of `max_bytes` the file becomes `NAME.1`, in place of the one before. It blocks."""
    waiting = deque(lines)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    while waiting:
        descriptor = os.open(path, _FLAGS, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if _is_at(descriptor, path):  # Another process may have renamed it meanwhile.
                _fill(descriptor, waiting, max_bytes // 2)
                if waiting:
                    path.replace(f"{path}.1")
        finally:
            os.close(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except FileNotFoundError:
        return False


def _fill(descriptor: int, waiting: deque[bytes], most_bytes: int) -> None:
    """Writes the lines that fit. An empty file takes at least one."""
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    if status.st_mode & 0o077:
        os.fchmod(descriptor, 0o600)
    taken, size = bytearray(), status.st_size
    while waiting and (not size or size + len(waiting[0]) <= most_bytes):
        size += len(waiting[0])
        taken += waiting.popleft()
    try:
        while taken:
            del taken[: os.write(descriptor, taken)]
    except OSError:
        with suppress(OSError):
            os.ftruncate(descriptor, status.st_size)  # A full disk must leave no half line.
        raise
