"""How late `streams.interval_ms` makes a stream's events, and the requests beside the streams.

The mock sends a stream's events on a schedule that begins when the request arrives. An event's
delay is counted from where that schedule would be, had it begun when the request was sent.
"""

import asyncio
import contextlib
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Annotated

import typer
import uvloop
from rich.table import Table

from bench import chat, command, mock, streams
from bench.client import ChatClient
from bench.command import BenchError
from bench.compare import running_site, two_cores
from bench.contenders import KEY, contender_named
from bench.stats import percentile
from bench.workloads import Upstreams

_STREAM_SECONDS = 4
_PLAIN_EVERY_SECONDS = 0.01
_KINDS = ("first output", "later events", "plain requests")


class _TimedStream(streams.Stream):
    def __init__(self) -> None:
        super().__init__(_STREAM_SECONDS)
        self.on_body = self._note
        self._arrivals: list[tuple[float, bytes]] = []

    async def read(self, client: ChatClient) -> None:
        self._sent_at = time.monotonic()
        await super().read(client)

    def delays(self) -> Iterator[float]:
        """Of each event after the opening one."""
        count = 0
        for arrived_at, piece in self._arrivals:
            for _ in range(piece.count(b"\n\n")):
                if 0 < count <= self._tokens:
                    yield arrived_at - self._sent_at - count / mock.EVENTS_PER_SECOND
                count += 1

    def _note(self, piece: bytes) -> None:
        self._arrivals.append((time.monotonic(), piece))
        self.received += piece


async def _measure(url: str, count: int) -> tuple[list[float], list[float], list[float]]:
    timed, plain, body = [_TimedStream() for _ in range(count)], [], chat.request_body(1024)
    with (
        contextlib.closing(ChatClient(url, KEY)) as client,
        contextlib.closing(ChatClient(url, KEY)) as beside,
    ):
        reads = asyncio.gather(*await streams.start_all(client, timed))
        while not reads.done():
            began = time.monotonic()
            if (status := await beside.post(body, len)) != 200:
                raise BenchError(f"a plain request got {status}")
            plain.append(time.monotonic() - began)
            await asyncio.sleep(_PLAIN_EVERY_SECONDS)
    streams.check_all(timed)
    delays = [list(each.delays()) for each in timed]
    return [each[0] for each in delays], [delay for each in delays for delay in each[1:]], plain


def main(
    count: Annotated[int, typer.Option("--streams", min=1, help="Open at once.")] = 400,
    rounds: Annotated[int, typer.Option(min=1, help="After one to warm up.")] = 3,
) -> None:
    """Time events and plain requests with no interval, with one of 50 ms, and with no gateway."""
    load_core, gateway_core = two_cores()
    ours = contender_named("fastproxy")
    if not ours.is_installed or ours.build is None:
        raise BenchError(f"install the compiled build first: {ours.how_to_install}")
    builds = {ours.name: ours.build()}
    os.sched_setaffinity(0, {load_core})
    microseconds: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    with running_site(Upstreams(), [ours], builds, ["production", "batched"], gateway_core) as site:
        servers = {"direct": site.mock} | site.servers
        for number in range(rounds + 1):
            for name, server in servers.items():
                measured = uvloop.run(_measure(server.url, count))
                for kind, seconds in zip(_KINDS, measured, strict=True) if number else ():
                    microseconds[name, kind].update(round(each * 1e6) for each in seconds)

    grid = Table("ms: median, p99", *_KINDS, box=None)
    for name in servers:
        pairs = [[percentile(microseconds[name, k], p) / 1000 for p in (50, 99)] for k in _KINDS]
        grid.add_row(name, *(f"{median:.1f}, {p99:.1f}" for median, p99 in pairs))
    command.results.print(grid)


if __name__ == "__main__":
    command.run(main)
