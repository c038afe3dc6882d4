"""One worker, offered twice what it can serve.

Requests leave on schedule, on as many connections as it takes. Rounds of overload alternate with
rounds that measure the capacity. The verdict compares their totals, since a shared machine's speed
drifts from one round to the next.
"""

import asyncio
import contextlib
import os
import tempfile
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median, quantiles
from typing import Annotated, cast
from urllib.parse import urlsplit

import typer
import uvloop

from bench import chat, command, profiles, wrk
from bench.command import BenchError
from bench.compare import two_cores
from bench.contenders import KEY, launch_mock, launch_profile
from bench.processes import ProcessTree, Server, serving

TARGET_SHARE = 0.8
_CONNECTIONS = 8000
_SETTLE_SECONDS = 4
_MEASURED_SECONDS = 4
_CAPACITY, _SERVED = "capacity, requests a second", "served, requests a second"
_HEALTH = b"GET /healthz HTTP/1.1\r\nhost: bench\r\n\r\n"


@dataclass
class _Tally:
    """Seconds that each answer took."""

    served: list[float] = field(default_factory=list)
    refused: list[float] = field(default_factory=list)
    healthy: list[float] = field(default_factory=list)
    wrong: int = 0
    offered: int = 0


class _Load:
    def __init__(self) -> None:
        self.idle: deque[_Connection] = deque()
        self.tally = _Tally()
        self.lost = 0


class _Connection(asyncio.Protocol):
    """It parses nothing, or it could not outrun the gateway: these answers come in one piece."""

    transport: asyncio.Transport

    def __init__(self, load: _Load) -> None:
        self._load = load
        self.sent_at = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._load.idle.append(self)

    def data_received(self, data: bytes) -> None:
        tally, seconds = self._load.tally, time.perf_counter() - self.sent_at
        if data.startswith(b"HTTP/1.1 200") and data.endswith(b"}"):
            (tally.healthy if data.endswith(b'"ok"}') else tally.served).append(seconds)
        elif data.startswith(b"HTTP/1.1 503") and b"retry-after" in data:
            tally.refused.append(seconds)
        else:
            tally.wrong += 1
        self._load.idle.append(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._load.lost += 1


async def _offer(load: _Load, request: bytes, rate: float, seconds: float) -> _Tally:
    tally = load.tally = _Tally()
    began, due = time.perf_counter(), 0
    while (now := time.perf_counter()) < began + seconds:
        while due < (now - began) * rate:
            due += 1
            if load.idle:
                connection = load.idle.pop()
                connection.sent_at = now
                connection.transport.write(request if due % 1000 else _HEALTH)
                tally.offered += 1
        await asyncio.sleep(0.002)
    return tally


async def _round(server: Server, capacity: float) -> dict[str, float]:
    load, body, address = _Load(), chat.request_body(1024), urlsplit(server.url)
    head = f"POST {chat.PATH} HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {KEY}\r\n"
    request = b"%bcontent-length: %d\r\n\r\n%b" % (head.encode(), len(body), body)
    loop, tree = asyncio.get_running_loop(), ProcessTree(server.pid)
    transports = [
        (await loop.create_connection(lambda: _Connection(load), "127.0.0.1", address.port or 0))[0]
        for _ in range(_CONNECTIONS)
    ]
    try:
        await _offer(load, request, 2 * capacity, _SETTLE_SECONDS)
        tally = await _offer(load, request, 2 * capacity, _MEASURED_SECONDS)
        load.tally = _Tally()
        if tally.wrong or load.lost or len(tally.healthy) < 2:
            raise server.error(f"{tally.wrong} wrong answers, and {load.lost} connections lost")
        if len(tally.refused) < 2:
            raise server.error("nothing was refused")
        return {
            _CAPACITY: capacity,
            "offered, as a share of it": tally.offered / _MEASURED_SECONDS / capacity,
            _SERVED: len(tally.served) / _MEASURED_SECONDS,
            "median ms of an answer": median(tally.served) * 1000,
            "median ms of a refusal": median(tally.refused) * 1000,
            "p99 ms of a refusal": quantiles(tally.refused, n=100)[-1] * 1000,
            "longest ms of /healthz": max(tally.healthy) * 1000,
            "MB at the end": tree.proportional_bytes() / 1e6,
        }
    finally:
        for transport in transports:
            transport.abort()


def main(
    rounds: Annotated[int, typer.Option(min=1)] = 15,
    json: Annotated[Path | None, typer.Option(help="Save the figures.")] = None,
) -> None:
    """Offer the production profile twice its capacity."""
    wrk.check_installed()
    command.check_writable(json)
    load_core, gateway_core = two_cores()
    os.sched_setaffinity(0, {load_core})
    measured = []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        mocks = [stack.enter_context(serving(name, launch_mock(), folder)).url for name in "ab"]
        launch = launch_profile(profiles.PROFILES["production"], mocks, folder)
        server = stack.enter_context(serving("fastproxy", launch, folder, gateway_core))
        for _ in range(rounds):
            time.sleep(3)  # Until it has stopped refusing.
            with wrk.running(server.url, KEY, chat.request_body(1024), 64, 3) as run:
                result = run.wait()
            if result.errors:
                raise server.error(f"errors at 64 connections: {result.errors}")
            measured.append(uvloop.run(_round(server, result.requests / result.seconds)))
    for name in measured[0]:
        values = [figures[name] for figures in measured]
        each = " ".join(f"{value:,.2f}" for value in values)
        command.results.print(f"{median(values):>10,.2f} {name} ({each})")
    command.write_json(json, measured)
    share = sum(each[_SERVED] for each in measured) / sum(each[_CAPACITY] for each in measured)
    command.results.print(f"In all, it served {share:.0%} of its capacity.")
    if share < TARGET_SHARE:
        raise BenchError(f"the target is to serve {TARGET_SHARE:.0%} of the capacity")


if __name__ == "__main__":
    command.run(main)
