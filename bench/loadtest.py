"""An open-loop load test to point at your own gateway: its options, progress and report."""

import asyncio
import contextlib
import math
import os
import time
from pathlib import Path
from typing import Annotated

import typer
import uvloop
from rich import box
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.table import Table

from bench import command, openloop
from bench.client import ChatClient
from bench.command import BenchError
from bench.openloop import Plan, Tally
from bench.stats import percentile

_PERCENTILES = {"p50": 50, "p90": 90, "p99": 99, "max": 100}
_CONNECT_SECONDS = 10
_TOLERABLE_DELAY_US = 20_000


def _check(plan: Plan) -> None:
    for name in ("rate", "duration", "prompt_bytes", "max_tokens", "max_open", "timeout"):
        if not 0 < getattr(plan, name) < math.inf:
            raise BenchError(f"--{name.replace('_', '-')} must be a number above 0")
    if not 0 <= plan.stream_share <= 1:
        raise BenchError("--stream-share must be between 0 and 1")


def _read_key(variable: str | None) -> str | None:
    if variable is None:
        return None
    if key := os.environ.get(variable, "").strip():
        return key
    # Not repeated in the message: it may be the key itself, given by mistake.
    raise BenchError("--key-env must name an environment variable that is set")


async def _run_with_progress(url: str, plan: Plan, client: ChatClient, tally: Tally) -> float:
    """Returns the seconds from the first request to the last answer."""
    try:
        await asyncio.wait_for(client.connect(), _CONNECT_SECONDS)
    except (OSError, UnicodeError) as error:
        raise BenchError(f"can't connect to {url}: {str(error) or 'timeout'}") from None

    progress = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        "{task.description}",
        console=command.remarks,
        transient=True,
        auto_refresh=False,
        disable=not command.remarks.is_terminal,
    )
    with progress, contextlib.closing(client):
        bar = progress.add_task("", total=plan.requests)
        start = time.perf_counter()
        load = asyncio.create_task(openloop.run(plan, client, tally))
        while not load.done():
            failed = tally.failures.total()
            state = f"{tally.open} open, {failed} failed"
            progress.update(
                bar, completed=tally.succeeded + failed, description=state, refresh=True
            )
            await asyncio.wait([load], timeout=0.5)
        load.result()
        return time.perf_counter() - start


def _milliseconds(tally: Tally) -> dict[str, dict[str, float]]:
    histograms = {
        "time_to_first_token": tally.first_token,
        "gap_between_events": tally.event_gap,
        "total_streamed": tally.stream_total,
        "total_plain": tally.plain_total,
    }
    return {
        name: {label: percentile(times, percent) / 1000 for label, percent in _PERCENTILES.items()}
        for name, times in histograms.items()
        if times
    }


def _show(tally: Tally, seconds: float) -> None:
    failed = tally.failures.total()
    command.results.print(f"{tally.succeeded:,} succeeded and {failed:,} failed in {seconds:.1f} s")
    for reason, count in tally.failures.most_common():
        command.results.print(f"{count:>8,}  {reason}", style="red")

    table = Table("milliseconds", box=box.SIMPLE_HEAD)
    for label in _PERCENTILES:
        table.add_column(label, justify="right")
    for name, row in _milliseconds(tally).items():
        table.add_row(name.replace("_", " "), *(f"{value:,.1f}" for value in row.values()))
    if table.row_count:
        command.results.print(table)

    if (delay := percentile(tally.send_delay, 99)) > _TOLERABLE_DELAY_US:
        command.remarks.print(
            f"warning: the test itself ran {delay / 1000:.0f} ms late at p99, which is in the "
            "times above; lower --rate or use a less busy machine"
        )


def main(
    url: Annotated[str, typer.Argument(help="The gateway, such as http://127.0.0.1:4000")],
    *,
    model: Annotated[str, typer.Option(help="The model to ask for.")],
    rate: Annotated[float, typer.Option(help="Requests a second, evenly spaced.")] = 10,
    duration: Annotated[float, typer.Option(help="Seconds to keep sending.")] = 10,
    stream_share: Annotated[float, typer.Option(help="The share streamed, from 0 to 1.")] = 0.5,
    key_env: Annotated[str | None, typer.Option(help="The variable that holds the key.")] = None,
    prompt_bytes: Annotated[int, typer.Option(help="About four make a token.")] = 1024,
    max_tokens: Annotated[int, typer.Option(help="The cap on each answer.")] = 64,
    max_open: Annotated[
        int, typer.Option(help="Past this many open, requests fail unsent.")
    ] = 1000,
    timeout: Annotated[float, typer.Option(help="Seconds allowed for a whole answer.")] = 120,
    json: Annotated[Path | None, typer.Option(help="Save the results in this file.")] = None,
) -> None:
    """Send chat requests at a fixed rate, and report latencies and failures.

    Times count from when each request was due. A stream that ends in an error event, or without
    its finish, has failed. Exits with 1 if any request failed. Paid models will charge for these
    requests. To trust a private certificate authority, set SSL_CERT_FILE.
    """
    plan = Plan(model, rate, duration, stream_share, prompt_bytes, max_tokens, max_open, timeout)
    _check(plan)
    client = ChatClient(url, _read_key(key_env))
    command.check_writable(json)

    tally = Tally()
    seconds = uvloop.run(_run_with_progress(url, plan, client, tally))
    _show(tally, seconds)
    outcome = {
        "seconds": seconds,
        "succeeded": tally.succeeded,
        "failures": tally.failures,
        "milliseconds": _milliseconds(tally),
        "send_delay_p99_ms": percentile(tally.send_delay, 99) / 1000,
    }
    command.write_json(json, {"url": url, "plan": plan, **outcome})
    if tally.failures:
        raise typer.Exit(1)


if __name__ == "__main__":
    command.run(main)
