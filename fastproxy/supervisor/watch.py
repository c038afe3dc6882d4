"""Keeping children alive, and ending them in order."""

import logging
import os
import signal
import time
from collections.abc import Callable, Sequence

from fastproxy.errors import OperatorError
from fastproxy.supervisor.children import Child

log = logging.getLogger(__name__)

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_SIGNALS = {*_STOP_SIGNALS, signal.SIGHUP, signal.SIGCHLD}
_HELPER_STOP_SECONDS = 5


class Supervisor:
    """Starts, restarts and stops the children.

    Signals are blocked and waited for, so nothing here is ever interrupted halfway.
    """

    def __init__(self, children: Sequence[Child]) -> None:
        self.children = children
        self.stop_requests = 0
        self.on_hangup: Callable[[], None] = lambda: None
        self.on_restart: Callable[[], None] = lambda: None
        self._restarting = True
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

    def start(self, is_ready: Callable[[], bool]) -> None:
        self._start_due()
        while not (is_ready() or self.stop_requests):
            for child, exit_code in self._wait(0.005):
                if exit_code > 0:
                    raise OperatorError(f"{child.name} could not start")

    def run(self) -> None:
        while not self.stop_requests:
            self._wait(60)

    def drain(self, delay: float, seconds: float) -> None:
        """Stops the children gracefully. A second stop signal cuts the waiting short."""
        self._wait_while(lambda: self.stop_requests < 2, delay)
        self._restarting = False
        front = [child for child in self.children if child.serves_clients]
        for child in front:
            for listener in child.listeners:
                listener.close()
        self._stop(front, seconds)
        self._stop(self.children, _HELPER_STOP_SECONDS)

    def kill_all(self) -> None:
        self._restarting = False
        self._stop(self.children, 0)

    def _stop(self, children: Sequence[Child], seconds: float) -> None:
        def any_alive() -> bool:
            return any(child.pid for child in children)

        for child in children:
            child.signal(signal.SIGTERM)
        self._wait_while(lambda: any_alive() and self.stop_requests < 2, seconds)
        for child in children:
            child.signal(signal.SIGKILL)
        self._wait_while(any_alive, _HELPER_STOP_SECONDS)

    def _wait_while(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while condition() and (left := deadline - time.monotonic()) > 0:
            self._wait(left)

    def _wait(self, seconds: float) -> list[tuple[Child, int]]:
        """Handles the next signal. Returns the children that died, with their exit codes."""
        if self._restarting:
            pauses = [child.start_at - time.monotonic() for child in self.children if not child.pid]
            seconds = max(min([seconds, *pauses]), 0)
        if received := signal.sigtimedwait(_SIGNALS, seconds):
            if received.si_signo in _STOP_SIGNALS:
                self.stop_requests += 1
            elif received.si_signo == signal.SIGHUP:
                self.on_hangup()
        dead = self._reap()
        if self._restarting and self._start_due():
            self.on_restart()
        return dead

    def _reap(self) -> list[tuple[Child, int]]:
        dead = []
        for child in self.children:
            pid, status = os.waitpid(child.pid, os.WNOHANG) if child.pid else (0, 0)
            if pid:
                exit_code = os.waitstatus_to_exitcode(status)
                child.note_death(exit_code)
                dead.append((child, exit_code))
                if self._restarting:
                    cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit {exit_code}"
                    log.warning("%s (pid %d) ended (%s); restarting it", child.name, pid, cause)
        return dead

    def _start_due(self) -> bool:
        listeners = [listener for child in self.children for listener in child.listeners]
        due = [c for c in self.children if not c.pid and c.start_at <= time.monotonic()]
        for child in due:
            try:
                child.start(listeners)
            except OSError as error:
                log.error("can't start %s: %s", child.name, error.strerror)
                child.note_death(1)
        return bool(due)
