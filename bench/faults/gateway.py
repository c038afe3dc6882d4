"""The gateway under test: its configurations, its processes and its admin port."""

import asyncio
import contextlib
import csv
import os
import secrets
import signal
import subprocess
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import httpx
import orjson

from bench.command import BenchError
from bench.contenders import fastproxy_command, launch_fastproxy_with
from bench.faults.invoice import PRICE_LIST
from bench.processes import REPOSITORY, Server, environment, serving

MODEL, BULK_MODEL, NARROW_MODEL, PROBE_MODEL = "chat", "bulk", "narrow", "probe"
NARROW_SLOTS, NARROW_SECONDS = 4, 0.2
SPARE_PROVIDER = "spare"
MOST_UPLOADS = 4
_LIMITS = {
    "busy": {"requests_per_minute": 10**6, "concurrent": 2000},
    "limited": {"requests_per_minute": 200, "concurrent": 2000},
    "flooding": {},
    "uploading": {"concurrent": MOST_UPLOADS},
}
KEYS = {name: f"sk-{secrets.token_hex(24)}" for name in _LIMITS}
END_USERS = tuple(f"customer-{number}" for number in range(6))
"""Those of the principal `busy`."""
UPSTREAM_PORTS = 4
MAX_RESPONSE_BYTES = 16 * 2**20
BUDGET_NANOS = 10**12
PROBE_NANOS = PRICE_LIST[PROBE_MODEL].request

_WAIT_SECONDS = 30


def configuration(urls: list[str], edition: int) -> dict[str, Any]:
    """One edition of the configuration, with an alias of its own.

    Every other edition asks for dearer models, so that prices change under open requests.
    Every tenth edition moves a provider to another address, which retires a connection pool.
    """
    slots = 9 + edition % 3
    budget = {"monthly_max_usd": BUDGET_NANOS / 1e9}
    grade = "dear" if edition % 2 else "cheap"
    # No timeout may end a stalled reader's request before its connection is cut.
    patient = {"first_token_ms": 30_000, "idle_ms": 30_000, "total_ms": 300_000}
    return {
        "providers": {
            "a": {"base_url": urls[0], "max_inflight": slots},
            "b": {"base_url": urls[1 + edition // 10 % 2], "max_inflight": slots},
            "bulk": {"base_url": urls[0], "timeouts": patient},
            "narrow": {"base_url": urls[0], "max_inflight": NARROW_SLOTS},
            SPARE_PROVIDER: {"base_url": urls[0]},
        },
        "models": {
            MODEL: {"backends": ["a", "b"], **_priced(f"{MODEL}-{grade}")},
            BULK_MODEL: {"backends": ["bulk"], **_priced(f"{BULK_MODEL}-{grade}")},
            NARROW_MODEL: {"backends": ["narrow"], **_priced(f"{NARROW_MODEL}-{grade}")},
        },
        "aliases": {f"edition-{edition}": MODEL},
        "roles": {"user": {"models": ["*"]}},
        "principals": {
            name: {
                "roles": ["user"],
                "key_env": f"KEY_{name.upper()}",
                "budget": budget,
                "limits": dict(limits),
            }
            | ({"end_users": {"budget": budget}} if name == "busy" else {})
            for name, limits in _LIMITS.items()
        },
        "budgets": budget,
        # The cache is small, so that it is full and evicting long before memory is compared.
        "cache": {"enabled": True, "max_entries": 3000},
        "timeouts": {
            "first_token_ms": 2000,
            "idle_ms": 2000,
            "total_ms": 4000,
            "heartbeat_ms": 900,
        },
        "limits": {"max_response_bytes": MAX_RESPONSE_BYTES},
    }


def _priced(upstream_model: str) -> dict[str, Any]:
    tariff = PRICE_LIST[upstream_model]
    return {
        "model": upstream_model,
        "input_per_mtok": tariff.prompt_token / 1000,
        "output_per_mtok": tariff.output_token / 1000,
    }


def idle_configuration(urls: list[str]) -> dict[str, Any]:
    """A configuration with a new upstream address, so that every keep-alive connection closes."""
    document = configuration([urls[-1]] * len(urls), 0)
    document["models"][PROBE_MODEL] = {"backends": ["a"], "per_request_usd": PROBE_NANOS / 1e9}
    return document


class Gateway:
    def __init__(self, urls: list[str], folder: Path) -> None:
        launch = launch_fastproxy_with(configuration(urls, 0), folder, workers=2)
        keys = {f"KEY_{name.upper()}": key for name, key in KEYS.items()}
        self._launch = replace(launch, env={**launch.env, **keys})
        self.port = launch.port
        self.folder = folder
        self.version = 1
        """The newest that a publish has confirmed."""
        self._running = contextlib.ExitStack()
        self._starts = 0
        self._starting = threading.Lock()
        self._http = httpx.AsyncClient(
            trust_env=False,
            verify=False,  # Plain HTTP does not need the root certificates loaded.
            timeout=_WAIT_SECONDS,
            limits=httpx.Limits(max_keepalive_connections=0),
        )

    async def start(self) -> None:
        self._starts += 1
        server = serving(f"fastproxy-{self._starts}", self._launch, self.folder)
        pid = (await asyncio.to_thread(self._enter, server)).pid
        await until(lambda: self.pids().get("supervisor") == pid, "the gateway to describe itself")

    def _enter(self, server: contextlib.AbstractContextManager[Server]) -> Server:
        with self._starting:
            return self._running.enter_context(server)

    def stop(self) -> None:
        with self._starting:  # Waits for a start under way, which would outlive the run.
            self._running.close()

    def pids(self) -> dict[str, int]:
        info = self._info()
        return {"supervisor": info["pid"], **info["children"]} if info else {}

    async def kill(self, name: str, how: signal.Signals = signal.SIGKILL) -> None:
        """Kills or stops a process, and returns once it has been replaced."""
        before = self.pids()
        if not before[name]:  # To `os.kill`, 0 is our own process group.
            raise BenchError(f"{name} had died by itself")
        os.kill(before[name], how)
        if name == "supervisor":
            await until(lambda: not any(map(_is_alive, before.values())), "its children to die")
            self.stop()
            await self.start()
        else:
            await until(lambda: self.pids()[name] not in (0, before[name]), f"a new {name}")

    async def pause(self, seconds: float) -> None:
        """Stops all of its processes for a while, as Ctrl-Z or a suspended machine would."""
        group = self.pids()["supervisor"]
        os.killpg(group, signal.SIGSTOP)
        try:
            await asyncio.sleep(seconds)
        finally:
            os.killpg(group, signal.SIGCONT)

    async def run(self, action: str, path: Path) -> None:
        """Runs a command on the gateway's data directory."""
        done = await asyncio.to_thread(
            subprocess.run,
            [*fastproxy_command(action, self.folder), str(path)],
            cwd=REPOSITORY,
            env=environment({}),
            capture_output=True,
            text=True,
            timeout=2 * _WAIT_SECONDS,
        )
        if done.returncode:
            raise BenchError(f"`fastproxy {action}` failed: {done.stderr}")

    def log(self) -> str:
        logs = sorted(self.folder.glob("fastproxy-*.log"))
        return "".join(log.read_text(errors="replace") for log in logs)

    async def publish(self, document: dict[str, Any]) -> None:
        reply = await self.admin("POST", "/admin/snapshots", json=document)
        self.version = reply.json()["version"]

    async def get(self, path: str, **query: int) -> Any:
        return (await self.admin("GET", path, params=query)).json()

    async def metrics(self) -> dict[str, float]:
        """The sum of each metric family."""
        sums: dict[str, float] = {}
        for line in (await self.admin("GET", "/metrics")).text.splitlines():
            if line.startswith("fastproxy_"):
                series, _, value = line.removeprefix("fastproxy_").rpartition(" ")
                family = series.partition("{")[0]
                sums[family] = sums.get(family, 0) + float(value)
        return sums

    async def bill(self, by: str = "principal") -> list[dict[str, str]]:
        return await self._table("usage", group_by=by)

    async def spent_by(self, end_user: str) -> int:
        """The nano-dollars that count against an end user's monthly budget."""
        reply = await self._http.get(
            f"http://127.0.0.1:{self.port}/v1/usage",
            params={"user": end_user},
            headers={"authorization": f"Bearer {KEYS['busy']}"},
        )
        if reply.is_error:
            raise BenchError(f"/v1/usage answered {reply.status_code}: {reply.text}")
        return round(float(reply.json()["spent_month_usd"]) * 1e9)

    async def rows(self) -> list[dict[str, str]]:
        return await self._table("requests")

    async def _table(self, route: str, **query: str) -> list[dict[str, str]]:
        reply = await self.admin("GET", f"/api/stats/{route}", params={"format": "csv", **query})
        return list(csv.DictReader(reply.text.splitlines()))

    async def admin(self, method: str, path: str, **options: Any) -> httpx.Response:
        info = self._info()
        if info is None:
            raise httpx.ConnectError("the gateway is starting")
        headers = {"authorization": f"Bearer {info['local_token']}"}
        reply = await self._http.request(
            method, info["admin_url"] + path, headers=headers, **options
        )
        if reply.is_error:
            raise BenchError(f"{method} {path} answered {reply.status_code}: {reply.text}")
        return reply

    def _info(self) -> Any:
        with contextlib.suppress(FileNotFoundError):
            return orjson.loads((self.folder / "data" / "gateway.json").read_bytes())


async def until(condition: Callable[[], bool], what: str) -> None:
    deadline = monotonic() + _WAIT_SECONDS
    while not condition():
        if monotonic() > deadline:
            raise BenchError(f"waited {_WAIT_SECONDS} s for {what}")
        await asyncio.sleep(0.02)


def _is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
