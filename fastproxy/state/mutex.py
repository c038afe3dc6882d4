"""A lock in shared memory, which takes no system call unless somebody has to wait."""

import ctypes
import errno
import os
from typing import Final

from fastproxy.state import heartbeat

MUTEX_CELLS: Final = 8
"""A cache line, which holds any libc's `pthread_mutex_t`."""

_LIBC: Final = ctypes.PyDLL(None)  # Its calls keep the interpreter's lock.
_try_lock: Final = _LIBC.pthread_mutex_trylock
_unlock: Final = _LIBC.pthread_mutex_unlock
_wait_for_lock: Final = ctypes.CDLL(None).pthread_mutex_lock


class Mutex:
    """For processes and threads. It is released when its holder dies.

    Never hold it across an await.
    """

    def __init__(self, cells: "memoryview[int]") -> None:
        self._mutex = (ctypes.c_int64 * len(cells)).from_buffer(cells)

    def create(self) -> None:
        """Called once, before any process uses it."""
        settings = (ctypes.c_int64 * 2)()
        _check(_LIBC.pthread_mutexattr_init(settings))
        _check(_LIBC.pthread_mutexattr_setpshared(settings, 1))  # PTHREAD_PROCESS_SHARED
        _check(_LIBC.pthread_mutexattr_setrobust(settings, 1))  # PTHREAD_MUTEX_ROBUST
        _check(_LIBC.pthread_mutexattr_settype(settings, 1))  # PTHREAD_MUTEX_RECURSIVE
        _check(_LIBC.pthread_mutex_init(self._mutex, settings))

    def __enter__(self) -> None:
        result: int = _try_lock(self._mutex)
        if result:
            self._take(result)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _unlock(self._mutex)

    def _take(self, result: int) -> None:
        if result == errno.EBUSY:
            with heartbeat.waiting():
                result = _wait_for_lock(self._mutex)
        if result == errno.EOWNERDEAD:  # The supervisor clears what a dead worker had counted.
            result = _LIBC.pthread_mutex_consistent(self._mutex)
        _check(result)


def _check(result: int) -> None:
    if result:
        raise OSError(result, os.strerror(result))
