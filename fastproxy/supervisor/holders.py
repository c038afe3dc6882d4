"""Freeing the data directory's locks from stopped processes that are not the gateway's own."""

import logging
import os
import signal
import time
from collections.abc import Set
from contextlib import suppress
from functools import partial
from pathlib import Path

import lmdb

from fastproxy.supervisor.children import Child, is_stopped

log = logging.getLogger(__name__)

LOOK_SECONDS = 5
_LOOKS_TO_CONTINUE, _LOOKS_TO_KILL = 2, 4
_PROBE_SECONDS = 1


class StoppedHolders:
    """Stopped processes with a lock that others need, such as a `publish` after Ctrl-Z.

    Each is continued, so that it can finish, and is killed if it then keeps the lock.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._looks: dict[int, int] = {}
        """How many looks in a row have found each holder."""
        self._look_at = 0.0

    def wait_until_gone(self) -> None:
        while self.look(frozenset()):
            time.sleep(0.1)

    def look(self, children: Set[int]) -> bool:
        """Whether there is any. It looks afresh only every `LOOK_SECONDS`."""
        if time.monotonic() >= self._look_at:
            before, self._looks = self._looks, {}
            for pid in (_pids_with_write_locks() | before.keys()) - children:
                if (pid in before or is_stopped(pid)) and (file := self._file_locked_by(pid)):
                    self._looks[pid] = before.get(pid, 0) + 1
                    _escalate(pid, file, self._looks[pid])
            self._look_at = time.monotonic() + LOOK_SECONDS
        return bool(self._looks)

    def _file_locked_by(self, pid: int) -> Path | None:
        with suppress(OSError):  # It has ended, or is another user's.
            for descriptor in os.listdir(f"/proc/{pid}/fd"):
                file = Path(f"/proc/{pid}/fd/{descriptor}").readlink()
                if (
                    file.is_relative_to(self._folder)
                    and " WRITE " in Path(f"/proc/{pid}/fdinfo/{descriptor}").read_text()
                    and (file.name != "lock.mdb" or _has_writer(file.parent))
                ):
                    return file
        return None


def _pids_with_write_locks() -> set[int]:
    try:
        # A reading skips lines if other locks come and go meanwhile.
        text = "".join(Path("/proc/locks").read_text() for _ in range(3))
        lines = [line.split() for line in text.splitlines()]
    except OSError:
        return set()
    return {int(fields[4]) for fields in lines if fields[3] == "WRITE"}


def _has_writer(environment: Path) -> bool:
    """All users of an LMDB lock its file, and its writer's lock is a mutex that /proc can't see."""
    probe = Child("probe", partial(_begin_writing, environment))
    probe.start()
    if not (is_free := probe.ends_within(_PROBE_SECONDS)):
        probe.signal(signal.SIGKILL)
    os.waitpid(probe.pid, 0)
    return not is_free


def _begin_writing(environment: Path) -> None:
    with suppress(lmdb.Error), lmdb.open(str(environment), create=False) as opened:
        opened.begin(write=True).abort()


def _escalate(pid: int, file: Path, looks: int) -> None:
    with suppress(OSError):
        if looks == _LOOKS_TO_CONTINUE:
            os.kill(pid, signal.SIGCONT)
            log.warning("process %d was stopped with a lock on %s, so it is continued", pid, file)
        elif looks >= _LOOKS_TO_KILL:
            os.kill(pid, signal.SIGKILL)
            log.error("process %d has kept its lock on %s, so it is killed", pid, file)
