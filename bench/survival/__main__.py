"""Runs each phase against a gateway with two workers, and watches its memory and processes."""

import asyncio
import statistics
import tempfile
from collections.abc import Coroutine, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer
import uvloop
from rich import box
from rich.table import Table

from bench import command
from bench.contenders import KEY, launch_fastproxy_with
from bench.processes import Launch, ProcessTree, Server, free_port, serving
from bench.survival import upstream
from bench.survival.callers import (
    GREEDY_KEY,
    Answers,
    keep_asking,
    large_request,
    small_request,
    stop_reading,
)

MOST_MEMORY = 2 * 10**9
_BUFFERED_BYTES = 256 * 10**6
_UPLOADS, _UPLOAD_BYTES = 200, 60 * 10**6
_READERS = 1000
_SLOTS = 8
_CALM_PAUSE_SECONDS = 0.05
PHASES = ["plain", "gzipped", "http1-readers", "http2-readers", "together", "flood"]

_large_request = cache(large_request)


def _config(port: int) -> dict[str, Any]:
    providers: dict[str, dict[str, Any]] = {
        name: {
            "base_url": f"http://127.0.0.1:{port}/{name}/v1",
        }
        for name in ("quick", "slow", "long")
    }
    providers["narrow"] = providers["slow"] | {"max_inflight": _SLOTS}
    prices = {"input_per_mtok": 0.01, "output_per_mtok": 0.01}
    caller = {"roles": ["user"], "budget": {"monthly_max_usd": 100_000}}
    return {
        "providers": providers,
        "models": {name: {"backends": [name]} | prices for name in providers},
        "roles": {"user": {"models": ["*"]}},
        "principals": {
            "calm": caller | {"key_env": "BENCH_KEY"},
            "greedy": caller | {"key_env": "BENCH_GREEDY_KEY"},
        },
        "limits": {"max_buffered_bytes": _BUFFERED_BYTES},
    }


def _greed(
    phase: str, port: int, until: float, log: Answers
) -> Iterator[Coroutine[Any, Any, None]]:
    share = 2 if phase == "together" else 1
    for name in ("plain", "gzipped"):
        if phase in (name, "together"):
            request = _large_request(_UPLOAD_BYTES, name == "gzipped")
            yield from (keep_asking(port, request, until, 0, log) for _ in range(_UPLOADS // share))
    for name in ("http1-readers", "http2-readers"):
        if phase in (name, "together"):
            yield stop_reading(port, _READERS // share, until, name == "http2-readers")
    if phase == "flood":
        yield _offer_tenfold(port, until, log)


async def _offer_tenfold(port: int, until: float, log: Answers) -> None:
    """Ten times what `narrow` can serve, whatever comes back. Those still open then leave."""
    request, began = small_request("narrow", GREEDY_KEY), monotonic()
    gap = upstream.ANSWER_SECONDS / (10 * _SLOTS)
    tasks: list[asyncio.Task[None]] = []
    while (now := monotonic()) < until:
        tasks.append(asyncio.create_task(keep_asking(port, request, now + 0.4, 1, log)))
        await asyncio.sleep(began + len(tasks) * gap - now)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _run_phase(phase: str, port: int, seconds: int) -> tuple[Answers, Answers]:
    calm, greedy, until = Answers(), Answers(), monotonic() + seconds
    request = small_request("narrow" if phase == "flood" else "quick", KEY)
    trickle = keep_asking(port, request, until, _CALM_PAUSE_SECONDS, calm)
    await asyncio.gather(trickle, *_greed(phase, port, until, greedy))
    return calm, greedy


def _peak_memory(tree: ProcessTree) -> int:
    """The sum of each process's own peak since the last call, so never too low."""
    total = 0
    for pid in tree.pids:
        total += int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    return total * 1024


async def _run(
    gateway: Server, port: int, upstream_port: int, phases: list[str], seconds: int
) -> None:
    table = Table("phase", "the greedy caller got", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("calm answers", "failed", "median, ms", "slowest, ms", "peak memory, MB"):
        table.add_column(heading, justify="right")
    tree, problems = ProcessTree(gateway.pid), []
    async with await asyncio.start_server(upstream.serve, "127.0.0.1", upstream_port, backlog=4096):
        for phase in phases:
            command.remarks.print(phase)
            calm, greedy = await _run_phase(phase, port, seconds)
            await asyncio.to_thread(tree.wait_until_quiet)
            if set(ProcessTree(gateway.pid).pids) != set(tree.pids):
                raise gateway.error(f"a process was killed during {phase}")
            peak, failed = _peak_memory(tree), calm.statuses.total() - calm.statuses[200]
            times = statistics.median(calm.seconds), max(calm.seconds)
            got = ", ".join(f"{count} x {status}" for status, count in greedy.statuses.items())
            figures = calm.statuses[200], failed, *(each * 1000 for each in times), peak / 1e6
            table.add_row(phase, got, *(f"{each:.0f}" for each in figures))
            if failed:
                problems.append(f"{phase}: the calm caller got {dict(calm.statuses)}")
            if peak > MOST_MEMORY:
                problems.append(f"{phase}: the gateway took over {MOST_MEMORY / 1e9:g} GB")
            if phase == "flood" and times[1] > 2.2 * upstream.ANSWER_SECONDS:
                problems.append("flood: the calm caller waited for more than one answer")
    command.results.print(table)
    if problems:
        raise gateway.error("; ".join(problems))


def _within(cgroup: Path, launch: Launch) -> Launch:
    join = 'echo $$ > "$0/cgroup.procs" && exec "$@"'
    return replace(launch, argv=["sh", "-c", join, str(cgroup), *launch.argv])


def main(
    phases: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(PHASES),
    seconds: Annotated[int, typer.Option(min=1, max=300, help="Of each phase.")] = 15,
    cgroup: Annotated[
        Path | None, typer.Option(help="Run the gateway in this cgroup, to cap its memory.")
    ] = None,
) -> None:
    """200 callers send 60 MB bodies, 1,000 stop reading, and one floods the queue."""
    chosen, upstream_port = command.choose("phase", phases, PHASES), free_port()
    for is_gzipped in (False, True):
        _large_request(_UPLOAD_BYTES, is_gzipped)
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        launch = launch_fastproxy_with(_config(upstream_port), Path(scratch), workers=2)
        launch = replace(launch, env={**launch.env, "BENCH_GREEDY_KEY": GREEDY_KEY})
        launch = launch if cgroup is None else _within(cgroup, launch)
        with serving("fastproxy", launch, Path(scratch)) as gateway:
            uvloop.run(_run(gateway, launch.port, upstream_port, chosen, seconds))


if __name__ == "__main__":
    command.run(main)
