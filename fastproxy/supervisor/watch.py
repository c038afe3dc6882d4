"""Keeping children alive, and ending them in order."""

import logging
import os
import signal
import time
from collections.abc import Callable, Sequence

from fastproxy.errors import OperatorError
from fastproxy.supervisor.children import Child, StackPipe
from fastproxy.supervisor.holders import StoppedHolders
from fastproxy.supervisor.stuck import LOOK_SECONDS, StuckChildren

log = logging.getLogger(__name__)

_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_SIGNALS = {*_STOP_SIGNALS, signal.SIGHUP, signal.SIGCHLD, signal.SIGALRM}
_HELPER_STOP_SECONDS = 5


class Supervisor:
    """Starts and stops the children, and replaces those that die or are stuck.

    Signals are blocked and waited for, so nothing here is ever interrupted halfway.
    """

    def __init__(
        self, children: Sequence[Child], reload: Callable[[], None], holders: StoppedHolders
    ) -> None:
        self.children = children
        self.stop_requests = 0
        self.on_restart: Callable[[], None] = lambda: None
        self._restarting = True
        # In a process of its own, since a reload may wait for a lock that a stuck child holds.
        self._reloader = Child("reloader", reload)
        self._is_reload_wanted = False
        self._holders = holders
        self._stacks = StackPipe()
        self._stuck = StuckChildren([*children, self._reloader], self._stacks)
        self._look_at = 0.0
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)

    def start(self, is_ready: Callable[[], bool]) -> None:
        self._start_due()
        while not (is_ready() or self.stop_requests):
            for child, exit_code in self._wait(0.005):
                if exit_code > 0:
                    raise OperatorError(f"{child.name} could not start")

    def run(self) -> None:
        while not self.stop_requests:
            self._wait(LOOK_SECONDS)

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
        self._stop([*self.children, self._reloader], 0)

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
        starts = [child.start_at for child in self.children if self._restarting and not child.pid]
        seconds = min(seconds, min([self._look_at, *starts]) - time.monotonic())
        # Not `sigtimedwait`, which makes up a signal if the process is paused past its timeout.
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))
        received = signal.sigwait(_SIGNALS)
        self.stop_requests += received in _STOP_SIGNALS
        self._is_reload_wanted |= received == signal.SIGHUP

        if time.monotonic() >= self._look_at:
            own = {child.pid for child in (*self.children, self._reloader)}
            self._stuck.look(is_lock_held_outside=self._holders.look(own))
            self._look_at = time.monotonic() + LOOK_SECONDS
        dead = self._reap()
        if self._restarting and self._start_due():
            self.on_restart()
        self._reload_if_wanted()
        return dead

    def _reload_if_wanted(self) -> None:
        reloader = self._reloader
        if reloader.pid and os.waitpid(reloader.pid, os.WNOHANG)[0]:
            reloader.pid = 0
            self._is_reload_wanted |= reloader.is_stuck
        if self._is_reload_wanted and self._restarting and not reloader.pid:
            self._is_reload_wanted = not self._start(reloader)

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
                    cause = "stuck" if child.is_stuck else cause
                    log.warning("%s (pid %d) ended (%s); restarting it", child.name, pid, cause)
        return dead

    def _start_due(self) -> bool:
        due = [c for c in self.children if not c.pid and c.start_at <= time.monotonic()]
        for child in due:
            if not self._start(child):
                child.note_death(1)
        return bool(due)

    def _start(self, child: Child) -> bool:
        listeners = [listener for each in self.children for listener in each.listeners]
        try:
            child.start(listeners, self._stacks)
        except OSError as error:
            log.error("can't start %s: %s", child.name, error.strerror)
            return False
        return True
