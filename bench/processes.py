"""Starting and stopping a server, and reading what its whole process tree uses (Linux only)."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import httpx

from bench.command import BenchError

REPOSITORY = Path(__file__).resolve().parent.parent

_READY_SECONDS = 120
_STOP_SECONDS = 10


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    port: int
    ready_path: str
    env: Mapping[str, str] = field(default_factory=dict)

    def with_options(self, options: Sequence[str]) -> "Launch":
        return replace(self, argv=[*self.argv, *options])


@dataclass(frozen=True)
class Server:
    name: str
    url: str
    pid: int
    log: Path

    def error(self, problem: str) -> BenchError:
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-15:])
        return BenchError(f"{self.name}: {problem}" + (f"\nIts log ends:\n{tail}" if tail else ""))


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    """Little is inherited: a proxy, a database or a data directory would change the run."""
    kept = ("PATH", "HOME", "LANG", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONPATH")
    return {name: os.environ[name] for name in kept if name in os.environ} | dict(extra)


@contextlib.contextmanager
def serving(name: str, launch: Launch, folder: Path, core: int | None = None) -> Iterator[Server]:
    """Run a server, pinned to `core` if one is given, from ready until the block ends."""
    pin = [] if core is None else ["taskset", "--cpu-list", str(core)]
    log = folder / f"{name}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*pin, *launch.argv],
            cwd=REPOSITORY,
            env=environment(launch.env),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        server = Server(name, f"http://127.0.0.1:{launch.port}", process.pid, log)
        _wait_until_ready(server, process, launch.ready_path)
        yield server
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait_until_ready(server: Server, process: subprocess.Popen[bytes], path: str) -> None:
    deadline = time.monotonic() + _READY_SECONDS
    with httpx.Client(trust_env=False) as client:
        while time.monotonic() < deadline:
            if process.poll() is not None:
                raise server.error(f"exited with status {process.returncode} while starting")
            with contextlib.suppress(httpx.TransportError):
                if client.get(server.url + path).status_code == 200:
                    return
            time.sleep(0.05)
    raise server.error(f"not ready after {_READY_SECONDS} s")


def wait_for(
    condition: Callable[[], bool], what: str, seconds: float = 10, pause: float = 0.005
) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise BenchError(f"waited {seconds} s for {what}")
        time.sleep(pause)


class ProcessTree:
    """A process and its descendants, as they were when this was made."""

    def __init__(self, root: int) -> None:
        children: dict[int, list[int]] = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                parent = int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(entry.name))
        self.pids = [root]
        for pid in self.pids:
            self.pids.extend(children.get(pid, ()))

    def cpu_seconds(self) -> float:
        """User and system time of every thread, ended ones too, counted in nanoseconds."""
        try:
            # The id that clock_getcpuclockid(3) gives, which Python does not wrap.
            return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.pids)
        except OSError:
            raise BenchError("one of its processes ended during a round") from None

    def wait_until_quiet(self) -> None:
        """Let work left from a round end, so that it is billed here and slows nobody else."""
        interval, deadline = 0.02, time.monotonic() + 5
        while time.monotonic() < deadline:
            before = self.cpu_seconds()
            time.sleep(interval)
            if self.cpu_seconds() - before < interval / 10:
                return

    def proportional_bytes(self) -> int:
        """PSS: a page that several processes share counts once, and not in each."""
        pages = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in self.pids)
        return sum(int(page.partition("\nPss:")[2].split()[0]) for page in pages) * 1024

    def resident_bytes(self) -> list[int]:
        pages = (Path(f"/proc/{pid}/statm").read_text().split()[1] for pid in self.pids)
        return [int(count) * os.sysconf("SC_PAGE_SIZE") for count in pages]
