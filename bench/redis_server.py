"""A Redis of a benchmark's own, and the joining of gateways to it."""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import redis

from bench.command import BenchError
from bench.contenders import KEY
from bench.processes import Launch, free_port, wait_for

_PROGRAM = shutil.which("redis-server") or shutil.which("valkey-server")


@dataclass(frozen=True)
class RedisServer:
    url: str
    client: Any
    pid: int

    def joined_by(self, launch: Launch) -> Launch:
        env = {"FASTPROXY_CLUSTER": self.url, "FASTPROXY_ADMIN_TOKEN": f"admin-{KEY}"}
        return replace(launch, env={**launch.env, **env})


def check_installed() -> None:
    if _PROGRAM is None:
        raise BenchError("Redis is not installed: apt-get install redis-server")


@contextlib.contextmanager
def serving_redis(folder: Path) -> Iterator[RedisServer]:
    check_installed()
    port = free_port()
    argv = [str(_PROGRAM), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL))
        stack.callback(process.kill)
        client = stack.enter_context(redis.Redis("127.0.0.1", port))

        def answers() -> bool:
            with contextlib.suppress(redis.ConnectionError):
                return bool(client.ping())
            return False

        wait_for(answers, "Redis to start")
        yield RedisServer(f"redis://127.0.0.1:{port}", client, process.pid)
