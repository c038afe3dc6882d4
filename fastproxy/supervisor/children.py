"""One supervised process.

Children are forked, not executed: one restarts in milliseconds, shares the imported code with the
others, and is the same release as they are even after an upgrade on disk. So the supervisor must
start no thread, and keep no LMDB environment open.
"""

import ctypes
import faulthandler
import gc
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from fastproxy.errors import OperatorError
from fastproxy.state.heartbeat import Heartbeat

log = logging.getLogger(__name__)

_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_STEADY_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 2.0


class StackPipe:
    """The pipe into which a child writes its threads' stacks on `SIGNAL`, before it dies.

    They hold files, lines and functions, and no values. C code writes them, so a thread that
    keeps the GIL is no obstacle.
    """

    SIGNAL = signal.SIGUSR1

    def __init__(self) -> None:
        self._reader, self._writer = os.pipe2(os.O_NONBLOCK)

    def write_on_signal(self) -> None:
        faulthandler.register(self.SIGNAL, self._writer, chain=True)

    def read(self) -> str:
        with suppress(BlockingIOError):
            return os.read(self._reader, 2**16).decode(errors="replace").strip()
        return ""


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
    heartbeat: Heartbeat = field(init=False)
    is_stuck: bool = False
    _started: float = 0.0
    _pause: float = 0.0

    def start(
        self, all_listeners: Iterable[socket.socket] = (), stacks: StackPipe | None = None
    ) -> None:
        parent = os.getpid()
        self.heartbeat, self.is_stuck = Heartbeat(), False
        gc.freeze()  # Or the child's first collection would copy every shared page.
        self._started = time.monotonic()
        self.pid = os.fork()
        if not self.pid:
            self._become(parent, all_listeners, stacks)

    def signal(self, number: int) -> None:
        if self.pid:
            os.kill(self.pid, number)

    def ends_within(self, seconds: float) -> bool:
        """Waits for the process to end, and leaves it to be reaped."""
        deadline = time.monotonic() + seconds
        while not os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.005)
        return True

    def note_death(self, exit_code: int) -> None:
        """Schedules the restart: at once after a kill, with backoff after repeated failures."""
        now = time.monotonic()
        failing = exit_code != -signal.SIGKILL and now - self._started < _STEADY_SECONDS
        self._pause = min(self._pause * 2 + 0.05, _LONGEST_PAUSE_SECONDS) if failing else 0.0
        self.pid, self.start_at = 0, now + self._pause
        if self.after_death is not None:
            self.after_death(exit_code)

    def _become(
        self, parent: int, all_listeners: Iterable[socket.socket], stacks: StackPipe | None
    ) -> NoReturn:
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
                if stacks is not None:
                    stacks.write_on_signal()
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                self.heartbeat.adopt()
                self.run()
                exit_code = 0
        except OperatorError as error:
            log.error("%s: %s", self.name, error)
        except BaseException:
            log.exception("%s failed", self.name)
        finally:
            os._exit(exit_code)


def is_stopped(pid: int) -> bool:
    """Whether a signal or a debugger has stopped a process."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] in b"Tt"
    return False
