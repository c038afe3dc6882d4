"""One supervised process.

Children are forked, not executed: one restarts in milliseconds, shares the imported code with the
others, and is the same release as they are even after an upgrade on disk. So the supervisor must
start no thread, and keep no LMDB environment open.
"""

import ctypes
import gc
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from fastproxy.errors import OperatorError

log = logging.getLogger(__name__)

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_STEADY_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 2.0


@dataclass
class Child:
    name: str
    run: Callable[[], None]
    listeners: Sequence[socket.socket] = ()
    """The supervisor keeps these open, so connections wait for a restart instead of failing."""
    after_death: Callable[[int], None] | None = None
    """Called with the exit code."""
    serves_clients: bool = False
    """Children that serve clients are stopped first, while those they rely on still run."""

    pid: int = 0
    start_at: float = 0.0
    _started: float = 0.0
    _pause: float = 0.0

    def start(self, all_listeners: Iterable[socket.socket]) -> None:
        parent = os.getpid()
        gc.freeze()  # Or the child's first collection would copy every shared page.
        self._started = time.monotonic()
        self.pid = os.fork()
        if not self.pid:
            self._become(parent, all_listeners)

    def signal(self, number: int) -> None:
        if self.pid:
            os.kill(self.pid, number)

    def note_death(self, exit_code: int) -> None:
        """Schedules the restart: at once after a kill, with backoff after repeated failures."""
        now = time.monotonic()
        failing = exit_code != -signal.SIGKILL and now - self._started < _STEADY_SECONDS
        self._pause = min(self._pause * 2 + 0.05, _LONGEST_PAUSE_SECONDS) if failing else 0.0
        self.pid, self.start_at = 0, now + self._pause
        if self.after_death is not None:
            self.after_death(exit_code)

    def _become(self, parent: int, all_listeners: Iterable[socket.socket]) -> NoReturn:
        exit_code = 1
        try:
            libc = ctypes.CDLL(None)
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            libc.prctl(_PR_SET_NAME, f"fp-{self.name}".encode())
            if os.getppid() == parent:
                for listener in all_listeners:
                    if listener not in self.listeners:
                        listener.close()
                # A terminal signals the whole group, and the supervisor decides what follows.
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                signal.signal(signal.SIGHUP, signal.SIG_IGN)
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                self.run()
                exit_code = 0
        except OperatorError as error:
            log.error("%s: %s", self.name, error)
        except BaseException:
            log.exception("%s failed", self.name)
        finally:
            os._exit(exit_code)
