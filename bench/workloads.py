"""The workloads, and one round of one of them against one server."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass

import uvloop

from bench import chat, streams, wrk
from bench.client import ChatClient
from bench.command import BenchError
from bench.contenders import KEY
from bench.processes import ProcessTree, Server
from bench.stats import percentile


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    connections: int
    request_bytes: int = 1024
    is_streamed: bool = False
    end_users: int = 0

    @property
    def measures_latency(self) -> bool:
        return self.connections == 1


_ALL = (
    Workload("1k", "1 KB requests, 64 connections", 64),
    Workload("64k", "64 KB requests, 64 connections", 64, request_bytes=64 * 1024),
    Workload("latency", "1 KB requests, one connection", 1),
    Workload("streams", "400 streams of 50 events a second", 400, is_streamed=True),
)
WORKLOADS = {workload.name: workload for workload in _ALL}


@dataclass(frozen=True)
class Round:
    count: int  # requests, or for streams events
    seconds: float
    cpu_seconds: float
    resident_bytes: list[int]  # of each process, at the end
    proportional_bytes: int  # of the whole tree
    median_us: int = 0  # latencies are measured only at one connection
    p99_us: int = 0

    @property
    def cpu_us(self) -> float:
        return self.cpu_seconds / self.count * 1e6


def check_answer(server: Server) -> None:
    """wrk takes any status below 400 for success, so read one answer properly."""

    async def ask() -> None:
        answer = bytearray()
        with contextlib.closing(ChatClient(server.url, KEY)) as client:
            status = await client.post(chat.request_body(1024), answer.extend)
        if status != 200 or chat.plain_failure(answer):
            raise server.error(f"answered {status}: {answer[:300].decode(errors='replace')}")

    try:
        uvloop.run(asyncio.wait_for(ask(), 60))
    except OSError as error:
        raise server.error(f"gave no answer: {error!r}") from None


def run_round(
    workload: Workload, server: Server, connections: int, seconds: int, settle: Callable[[], object]
) -> Round:
    """`settle` makes the server finish the work that it puts off, which the round pays for."""
    tree = ProcessTree(server.pid)
    try:
        if workload.is_streamed:
            return uvloop.run(_stream_round(server, tree, connections, seconds))
        return _request_round(server, tree, connections, seconds, workload, settle)
    except (BenchError, OSError) as error:
        raise server.error(f"{workload.name}: {error}") from None


def _request_round(
    server: Server,
    tree: ProcessTree,
    connections: int,
    seconds: int,
    workload: Workload,
    settle: Callable[[], object],
) -> Round:
    cpu_before = tree.cpu_seconds()
    body = chat.request_body(workload.request_bytes)
    with wrk.running(server.url, KEY, body, connections, seconds, workload.end_users) as run:
        result = run.wait()
    if result.errors:
        raise BenchError(f"errors in {result.requests} requests: {result.errors}")
    tree.wait_until_quiet()
    settle()
    cpu_seconds = tree.cpu_seconds() - cpu_before
    latencies = result.latencies_us
    percentiles = [percentile(latencies, 50), percentile(latencies, 99)] if latencies else []
    memory = tree.resident_bytes(), tree.proportional_bytes()
    return Round(result.requests, result.seconds, cpu_seconds, *memory, *percentiles)


async def _stream_round(server: Server, tree: ProcessTree, count: int, seconds: int) -> Round:
    with contextlib.closing(ChatClient(server.url, KEY)) as client:
        window = await streams.measure(client, count, seconds, tree.cpu_seconds)
    memory = tree.resident_bytes(), tree.proportional_bytes()
    return Round(window.events, window.seconds, window.cpu_seconds, *memory)
