"""Finding children that are alive but stuck, and ending them with their stacks logged."""

import logging
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from fastproxy.supervisor.children import Child, StackPipe, is_stopped

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5
STUCK_SECONDS = 10
EXCUSED_SECONDS = 60
_STACK_SECONDS = 1


@dataclass
class _Silence:
    """The seconds since a process last beat, with an excuse and without."""

    pid: int
    beats: int
    unexcused: float = 0.0
    excused: float = 0.0


class StuckChildren:
    def __init__(self, children: Sequence[Child], stacks: StackPipe) -> None:
        self._children = children
        self._stacks = stacks
        self._silences: dict[str, _Silence] = {}
        self._looked_at = monotonic()

    def look(self, is_lock_held_outside: bool) -> None:
        """Call it every `LOOK_SECONDS`."""
        # A longer gap means that the supervisor was paused, and perhaps the children with it.
        before, self._looked_at = self._looked_at, monotonic()
        seconds = min(self._looked_at - before, 2 * LOOK_SECONDS)

        silent = [child for child in self._children if child.pid and self._is_silent(child)]
        stopped = {child.pid for child in silent if is_stopped(child.pid)}
        # A stopped process may hold any lock, even one whose waiters can't say that they wait.
        may_be_waiting = bool(stopped) or is_lock_held_outside
        for child in silent:
            silence = self._silences[child.name]
            if child.pid not in stopped and (may_be_waiting or child.heartbeat.is_excused):
                silence.excused += seconds
            else:
                silence.unexcused += seconds
            if silence.unexcused >= STUCK_SECONDS or silence.excused >= EXCUSED_SECONDS:
                self._end(child, silence.unexcused + silence.excused, child.pid in stopped)
                silence.unexcused = silence.excused = 0.0

    def _is_silent(self, child: Child) -> bool:
        last, beats = self._silences.get(child.name), child.heartbeat.beats
        if last is not None and (last.pid, last.beats) == (child.pid, beats):
            return True
        self._silences[child.name] = _Silence(child.pid, beats)
        return False

    def _end(self, child: Child, seconds: float, was_stopped: bool) -> None:
        self._stacks.read()  # Drops what others have left there.
        child.is_stuck = True
        child.signal(StackPipe.SIGNAL)
        child.signal(signal.SIGCONT)
        child.ends_within(_STACK_SECONDS)
        child.signal(signal.SIGKILL)
        log.error(
            "%s (pid %d) has been %s for %.0f s, so it is killed. Its stack:\n%s",
            child.name,
            child.pid,
            "stopped" if was_stopped else "stuck",
            seconds,
            self._stacks.read() or "(it gave none)",
        )
