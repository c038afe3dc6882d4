"""How fast the Stats API answers from a large ledger, and how fast control fills one.

A real gateway serves the ledger. The run fails if a route is slower than its target, if rows are
taken in slower than theirs, or if the totals are not those of the rows that went in.
"""

import contextlib
import gc
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Annotated

import typer
from rich.table import Table

from bench import chat, command, history, traffic, wrk
from bench.command import BenchError
from bench.contenders import KEY, launch_fastproxy_with, launch_mock
from bench.control import Control
from bench.processes import ProcessTree, Server, serving
from bench.profiles import metered
from fastproxy.state.datadir import DataDir
from fastproxy.state.spool import SpoolWriter

TARGET_MS = 200
TARGET_ROWS_PER_SECOND = 20_000
_INTAKE = "mixed rows taken in a second"
_INTAKE_ROWS = 200_000
_LOAD_SECONDS = 5
_ROUTES = (
    *("overview", "policy", "models", "providers", "projects", "principals", "tags", "latency"),
    *("quality", "budget-series", "requests", "usage?group_by=day", "usage?group_by=principal"),
    "usage?group_by=model,principal",
)
# Name 0 is the busiest of its kind, and so the dearest to ask about.
_SELECTIONS = {
    "all": "",
    "24 h": "from=24h",
    "range": "from=28.4d&to=1.3d",
    "principal": "principal=principal-0",
    "model": "model=model-0",
    "range,\ntag": "from=7d&tag=tag-0",
    "project,\nmodel": "project=project-0&model=model-0",
    "no\nmatch": "model=model-0&provider=provider-2",
}
_SEARCHES = (
    f"id={traffic.request_id(1)}",
    "principal=principal-199&result=rejected",
    "result=allowed&status=429",
    "tag=",
    "limit=1000",
    "limit=1000&format=csv",
)


def _milliseconds(control: Control, path: str, query: str, repeats: int) -> float:
    target = f"/api/stats/{path}{'&' if '?' in path else '?'}{query}"
    if path.startswith("usage") and "from=" not in query:
        target += f"&from={history.DAYS}d"  # The default, this month, may have only just begun.
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        control.get(target)
        times.append((time.perf_counter() - began) * 1000)
    return median(times)


def _time_routes(control: Control, repeats: int) -> dict[str, float]:
    figures: dict[str, float] = {}
    grid = Table("median ms", *_SELECTIONS, box=None, padding=(0, 1, 0, 0))
    for path in _ROUTES:
        times = {q: _milliseconds(control, path, q, repeats) for q in _SELECTIONS.values()}
        grid.add_row(path.replace("?group_by=", " "), *(f"{ms:.0f}" for ms in times.values()))
        figures |= {f"{path} {query}".strip(): ms for query, ms in times.items()}
    command.results.print(grid, "")
    for query in _SEARCHES:
        figures[f"requests {query}"] = ms = _milliseconds(control, "requests", query, repeats)
        command.results.print(f"requests?{query}: {ms:.0f} ms")
    return figures


def _under_full_load(server: Server, control: Control) -> dict[str, float]:
    rows, cpu = control.catch_up(), ProcessTree(control.pid).cpu_seconds()
    with wrk.running(server.url, KEY, chat.request_body(1024), 64, _LOAD_SECONDS) as run:
        result = run.wait()
    if result.errors:
        raise server.error(f"errors in {result.requests} requests: {result.errors}")
    ProcessTree(server.pid).wait_until_quiet()
    rows = control.catch_up() - rows
    return {
        "requests a second, one worker at full load": result.requests / result.seconds,
        "rows of that load taken in for each second of control's CPU": rows
        / (ProcessTree(control.pid).cpu_seconds() - cpu),
    }


def _mixed_intake(folder: DataDir, control: Control, count: int) -> dict[str, float]:
    """Rows of thousands of kinds cost more than one caller's do."""
    now = time.time()
    rows = list(traffic.Traffic().rows(count, now - 10, now))
    expected = control.catch_up() + count
    # Spooled elsewhere and moved in, so that the clock covers control's work alone.
    with contextlib.closing(SpoolWriter(folder.path / "staged")) as spool:
        if not all(spool.append_all([row]) for row in rows):
            raise BenchError("can't write the spool")
    tree = ProcessTree(control.pid)
    began, cpu = time.perf_counter(), tree.cpu_seconds()
    folder.spool.mkdir(exist_ok=True)
    for path in (folder.path / "staged").iterdir():
        path.rename(folder.spool / path.name)
    while (found := control.catch_up()) != expected:
        if found > expected or time.perf_counter() - began > 120:
            raise BenchError(f"the ledger holds {found:,} rows, not {expected:,}")
    return {
        _INTAKE: count / (time.perf_counter() - began),
        "mixed rows taken in for each second of control's CPU": count / (tree.cpu_seconds() - cpu),
    }


def main(
    rows: Annotated[int, typer.Option(min=1, help="The default needs 5 GB of disk.")] = 10_000_000,
    repeats: Annotated[int, typer.Option(min=1, help="Of each question.")] = 5,
    keep: Annotated[
        Path | None, typer.Option(help="Build in this folder and leave it, or use what it holds.")
    ] = None,
    json: Annotated[Path | None, typer.Option(help="Save the figures.")] = None,
) -> None:
    """Time every stats route on a ledger of 30 days, and control's intake of rows."""
    wrk.check_installed()
    command.check_writable(json)
    gc.set_threshold(50_000, 20, 100)
    with contextlib.ExitStack() as stack:
        scratch = keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        folder = DataDir(scratch.absolute() / "data")
        if is_new := not folder.ledger.exists():
            history.build(folder, rows)
        mock = stack.enter_context(serving("mock", launch_mock(), scratch))
        config = metered([mock.url]) | {"ledger": {"retention_days": 90, "max_bytes": 2**40}}
        launch = launch_fastproxy_with(config, scratch.absolute())
        server = stack.enter_context(serving("fastproxy", launch, scratch))
        control = stack.enter_context(contextlib.closing(Control(folder)))
        found = control.catch_up()
        if is_new and found != rows:
            raise BenchError(f"the ledger holds {found:,} rows, not {rows:,}")
        command.results.print(f"{found:,} rows in {folder.ledger.stat().st_size / 1e6:,.0f} MB\n")
        times = _time_routes(control, repeats)
        rates = _under_full_load(server, control)
        rates |= _mixed_intake(folder, control, min(rows, _INTAKE_ROWS))
    for name, rate in rates.items():
        command.results.print(f"{rate:>9,.0f} {name}")
    command.write_json(json, {"rows": found, "milliseconds": times, "rates": rates})
    misses = [f"{name} took {ms:.0f} ms" for name, ms in times.items() if ms >= TARGET_MS]
    if rates[_INTAKE] <= TARGET_ROWS_PER_SECOND:
        misses.append(f"{rates[_INTAKE]:,.0f} {_INTAKE}")
    if misses:
        targets = f"{TARGET_MS} ms and {TARGET_ROWS_PER_SECOND:,} rows a second"
        raise BenchError(f"the targets are {targets}, but: {'; '.join(misses)}")


if __name__ == "__main__":
    command.run(main)
