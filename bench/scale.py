"""Memory when idle and with many open streams, and what a large publish does to streams.

The run fails if a figure misses its target.
"""

import asyncio
import contextlib
import os
import resource
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
import uvloop

from bench import chat, command, profiles
from bench.client import ChatClient
from bench.command import BenchError
from bench.compare import two_cores
from bench.contenders import KEY, fastproxy_command, launch_fastproxy_with, launch_mock
from bench.mock import EVENTS_PER_SECOND
from bench.processes import REPOSITORY, ProcessTree, Server, environment, serving
from bench.workloads import check_answer

TARGETS = {"idle MB": 250, "KB an open stream": 60, "ms of stall in a publish": 50}

_SLOW_EVENTS_PER_SECOND = 0.5
_OPENED_A_SECOND = 1000
_SPARE_FILES = 100
_WATCHED_STREAMS = 100


@contextlib.contextmanager
def _gateway(
    profile: str, workers: int = 1, pace: float = EVENTS_PER_SECOND
) -> Iterator[tuple[Server, Path, dict[str, Any]]]:
    load_core, gateway_core = two_cores()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        upstreams = []
        for name in ("mock-0", "mock-1"):
            mock = launch_mock()
            mock = replace(mock, argv=[*mock.argv, "--events-per-second", str(pace)])
            upstreams.append(stack.enter_context(serving(name, mock, folder, load_core)).url)
        document = profiles.PROFILES[profile].config(upstreams)
        profiles.mint_keys(folder / "data", profiles.PROFILES[profile].minted_keys, KEY)
        launch = launch_fastproxy_with(document, folder, workers)
        server = stack.enter_context(serving("fastproxy", launch, folder, gateway_core))
        check_answer(server)
        ProcessTree(server.pid).wait_until_quiet()
        os.sched_setaffinity(0, {load_core})
        stack.callback(os.sched_setaffinity, 0, {load_core, gateway_core})
        yield server, folder, document


def _idle_megabytes() -> float:
    with _gateway("production", workers=2) as (server, _, _):
        return ProcessTree(server.pid).proportional_bytes() / 1e6


async def _kilobytes_a_stream(server: Server, count: int) -> float:
    tree, body = ProcessTree(server.pid), chat.request_body(1024, stream=True, max_tokens=10**5)
    before, flowing = tree.proportional_bytes(), set[int]()

    async def read(number: int) -> None:
        await asyncio.sleep(number / _OPENED_A_SECOND)
        status = await client.post(body, lambda _: flowing.add(number))
        raise BenchError(f"a stream ended, with status {status}")

    with contextlib.closing(ChatClient(server.url, KEY)) as client:
        reads = [asyncio.create_task(read(number)) for number in range(count)]
        try:
            for _ in range(2):  # All have begun, and then all have had another event.
                flowing.clear()
                while len(flowing) < count:
                    ended, _ = await asyncio.wait(reads, timeout=1, return_when="FIRST_COMPLETED")
                    for task in ended:
                        task.result()
            return (tree.proportional_bytes() - before) / count / 1000
        finally:
            for task in reads:
                task.cancel()


async def _stalls(server: Server, folder: Path, document: dict[str, Any]) -> dict[str, float]:
    """The longest that any stream's next event was late, at rest and over three publishes."""
    body, longest = chat.request_body(1024, stream=True, max_tokens=10**5), [0.0]

    async def read(number: int) -> None:
        last = 0.0

        def note(_: bytes) -> None:
            nonlocal last
            now = time.perf_counter()
            longest[0], last = max(longest[0], now - (last or now)), now

        await asyncio.sleep(number / _WATCHED_STREAMS / EVENTS_PER_SECOND)
        await client.post(body, note)

    def taken() -> float:
        gap, longest[0] = longest[0], 0.0
        return (gap - 1 / EVENTS_PER_SECOND) * 1000

    file = folder / "published.json"
    with contextlib.closing(ChatClient(server.url, KEY)) as client:
        reads = [asyncio.create_task(read(number)) for number in range(_WATCHED_STREAMS)]
        await asyncio.sleep(1)
        taken()
        await asyncio.sleep(3)
        figures = {"ms of stall at rest": taken(), "ms of stall in a publish": 0.0}
        for number in range(3):
            command.write_json(file, document | {"aliases": {f"alias-{number}": "small"}})
            taken()
            # At the lowest priority, since it shares a core with the streams' two ends.
            argv = ["chrt", "--idle", "0", *fastproxy_command("publish", folder), str(file)]
            quiet = asyncio.subprocess.DEVNULL
            publishing = await asyncio.create_subprocess_exec(
                *argv, cwd=REPOSITORY, env=environment({}), stdout=quiet, stderr=quiet
            )
            if await publishing.wait() or any(task.done() for task in reads):
                raise server.error("a publish failed, or ended a stream")
            await asyncio.sleep(2)
            figures["ms of stall in a publish"] = max(figures["ms of stall in a publish"], taken())
        for task in reads:
            task.cancel()
    return figures


def main(
    parts: Annotated[str, typer.Option(help="Comma-separated.")] = "idle,streams,publish",
    streams: Annotated[int, typer.Option(min=1, help="Open at once, on one worker.")] = 10_000,
    json: Annotated[Path | None, typer.Option(help="Save the figures.")] = None,
) -> None:
    """Measure memory (PSS, of every process), and stalls during a publish."""
    command.check_writable(json)
    chosen, figures = command.choose("part", parts, ["idle", "streams", "publish"]), {}
    if "idle" in chosen:
        figures["idle MB"] = _idle_megabytes()
    if "streams" in chosen:
        most = (resource.getrlimit(resource.RLIMIT_NOFILE)[1] - _SPARE_FILES) // 2
        if streams > most:
            raise BenchError(
                f"the open-file limit allows {most} streams; raise it, or use --streams"
            )
        with _gateway("production", pace=_SLOW_EVENTS_PER_SECOND) as (server, _, _):
            figures["KB an open stream"] = uvloop.run(_kilobytes_a_stream(server, streams))
    if "publish" in chosen:
        with _gateway("large") as started:
            figures |= uvloop.run(_stalls(*started))
    for name, figure in figures.items():
        command.results.print(f"{figure:>7.1f} {name}")
    command.write_json(json, figures)
    misses = [f"{top} {name}" for name, top in TARGETS.items() if figures.get(name, 0) >= top]
    if misses:
        raise BenchError(f"missed: under {', '.join(misses)}")


if __name__ == "__main__":
    command.run(main)
