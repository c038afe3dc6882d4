"""The workloads, and one round of one of them against one server."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import uvloop

from bench import agent_turn, chat, mock, streams, wrk
from bench.client import ChatClient
from bench.command import BenchError
from bench.contenders import KEY
from bench.processes import ProcessTree, Server
from bench.stats import percentile

_SMALL_BODY = partial(chat.request_body, 1024)


@dataclass(frozen=True)
class Upstreams:
    engines: int | None = None
    """None for as many as the profile has."""
    delay_ms: int = 0


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    connections: int
    body: Callable[[], bytes] = _SMALL_BODY
    dialect: str = "chat"
    upstreams: Upstreams = Upstreams()
    round_seconds: int = 1
    most_rounds: int = 1000
    is_streamed: bool = False
    counts_events: bool = False
    end_users: int = 0

    @property
    def measures_latency(self) -> bool:
        return self.connections == 1


_ALL = (
    Workload("1k", "1 KB requests, 64 connections", 64),
    Workload("64k", "64 KB requests, 64 connections", 64, partial(chat.request_body, 64 * 1024)),
    Workload("agent", "An agent's turn, in chat", 64, partial(agent_turn.request_body, "chat")),
    Workload(
        "agent-messages",
        "An agent's turn, in Messages",
        64,
        partial(agent_turn.request_body, "messages"),
        "messages",
    ),
    Workload("latency", "1 KB requests, one connection", 1),
    Workload(
        "streams", "400 streams of 50 events a second", 400, is_streamed=True, counts_events=True
    ),
    Workload(
        "whole-streams",
        "Whole streamed requests of 300 events, 400 at once",
        400,
        round_seconds=300 // mock.EVENTS_PER_SECOND,
        most_rounds=3,
        is_streamed=True,
    ),
    Workload(
        "64-engines",
        "1 KB requests, 64 engines",
        64,
        upstreams=Upstreams(engines=64),
        round_seconds=2,  # In one second, vllm-router's cache_aware may answer nothing.
    ),
    Workload(
        "slow",
        "1 KB requests that take 200 ms, 500 connections",
        500,
        upstreams=Upstreams(delay_ms=200),
        round_seconds=3,
        most_rounds=5,
    ),
)
WORKLOADS = {workload.name: workload for workload in _ALL}


@dataclass(frozen=True)
class Round:
    count: int  # requests, or events
    seconds: float
    cpu_seconds: float
    resident_bytes: list[int]  # at the end, of each process that serves requests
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
            measure = streams.measure if workload.counts_events else streams.measure_whole
            return uvloop.run(_stream_round(server, tree, connections, seconds, measure))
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
    options = workload.end_users, chat.PATHS[workload.dialect], workload.upstreams.delay_ms
    with wrk.running(server.url, KEY, workload.body(), connections, seconds, *options) as run:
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


async def _stream_round(
    server: Server,
    tree: ProcessTree,
    count: int,
    seconds: int,
    measure: Callable[..., Awaitable[streams.Window]],
) -> Round:
    with contextlib.closing(ChatClient(server.url, KEY)) as client:
        window = await measure(client, count, seconds, tree.cpu_seconds)
    memory = tree.resident_bytes(), tree.proportional_bytes()
    return Round(window.count, window.seconds, window.cpu_seconds, *memory)
