"""Running wrk, and reading its result."""

import contextlib
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import orjson

from bench import chat
from bench.command import BenchError
from bench.processes import environment

_SCRIPT = Path(__file__).with_suffix(".lua")


@dataclass(frozen=True)
class Result:
    requests: int
    seconds: float
    errors: dict[str, int]  # only the kinds that occurred
    latencies_us: dict[int, int]  # {latency: how often}; kept only for one connection


def parse(output: str) -> Result:
    try:
        summary = orjson.loads(output.strip().rpartition("\n")[2])
    except ValueError:
        raise BenchError(f"wrk gave no result: {output.strip()}") from None
    requests, microseconds = summary["requests"], summary["microseconds"]
    if not requests:
        raise BenchError(f"no request was answered; errors: {summary['errors']}")
    return Result(
        requests=requests,
        seconds=microseconds / 1e6,
        errors={kind: count for kind, count in summary["errors"].items() if count},
        latencies_us=_as_measured(dict(summary["histogram"]), microseconds // requests),
    )


def _as_measured(histogram: dict[int, int], interval: int) -> dict[int, int]:
    """Take out the samples that wrk invents for the requests a slow one kept from being sent.

    For each latency it adds one an `interval` shorter, and so on down to `interval`. Left in, one
    stall of 10 ms would set the p99 of a whole round.
    """
    measured = {
        value: count - (histogram.get(value + interval, 0) if value > interval else 0)
        for value, count in histogram.items()
    }
    return {value: count for value, count in measured.items() if count}


def check_installed() -> None:
    if not shutil.which("wrk"):
        raise BenchError("wrk is not installed: apt-get install wrk")


@dataclass(frozen=True)
class Run:
    _process: subprocess.Popen[str]

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def wait(self) -> Result:
        return parse(self._process.communicate()[0])

    def stop(self) -> Result:
        self._process.send_signal(signal.SIGINT)
        return self.wait()


@contextlib.contextmanager
def running(
    url: str,
    key: str,
    body: bytes,
    connections: int,
    seconds: int,
    end_users: int = 0,
    path: str = chat.PATH,
    upstream_ms: int = 0,
) -> Iterator[Run]:
    """Before an upstream that takes `upstream_ms`, no request is left open at the end."""
    most = connections * (seconds * 1000 // (upstream_ms or 1) - 3)
    with tempfile.NamedTemporaryFile(buffering=0) as body_file:
        body_file.write(body)
        argv = [
            *("wrk", "--threads", "1", "--connections", str(connections)),
            *("--duration", f"{seconds}s", "--timeout", "10s", "--script", str(_SCRIPT)),
            *(url + path, "--", body_file.name, key),
            *map(str, (end_users, upstream_ms, connections, most)),
        ]
        env = environment({"WRK_HISTOGRAM": "1"} if connections == 1 else {})
        with subprocess.Popen(
            argv, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                yield Run(process)
            finally:
                process.kill()
