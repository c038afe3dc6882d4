"""How long `publish --replay` takes over a day of recorded requests.

A real gateway holds the ledger, and the real command asks it. The candidate passes over twenty
rules for every row and moves each to another model, so every row is decided twice.
"""

import contextlib
import json as jsonlib
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from bench import command, ruleset, traffic
from bench.command import BenchError
from bench.contenders import fastproxy_command, launch_fastproxy_with, launch_mock
from bench.processes import serving
from bench.profiles import UNUSED_MODEL, production
from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger.database import transaction
from fastproxy.state.ledger.writer import LedgerWriter

TARGET_SECONDS_PER_MILLION = 30
_BATCHES = 20


def _config(upstream: str, fallback: str) -> dict[str, Any]:
    document = production([upstream])
    callers = {f"principal-{n}": {"roles": ["staff"]} for n in range(traffic.PRINCIPALS)}
    document["principals"] |= callers
    rules = ruleset.passed_over(20, UNUSED_MODEL)
    return document | {"frontend_models": {"chat": {"rules": rules, "fallback": [fallback]}}}


def _record(folder: DataDir, count: int) -> None:
    folder.create()
    source, start = traffic.Traffic(), time.time() - _BATCHES * 3600
    writer = LedgerWriter(folder.ledger, folder.spool)
    with contextlib.closing(writer.connection):
        for hour in range(_BATCHES):
            share = count * (hour + 1) // _BATCHES - count * hour // _BATCHES
            rows = list(source.rows(share, start + hour * 3600, start + (hour + 1) * 3600))
            for row in rows:
                row.route, row.model, row.provider = "default", "small", "mock-0"
                row.prompt_estimate, row.max_tokens = 300, 512
            with transaction(writer.connection):
                writer.add(rows)


def main(rows: Annotated[int, typer.Option(min=1)] = 1_000_000) -> None:
    """Time a replay that changes nothing, and one that changes every request."""
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        _record(DataDir(scratch / "data"), rows)
        mock = stack.enter_context(serving("mock", launch_mock(), scratch))
        launch = launch_fastproxy_with(_config(mock.url, "small"), scratch)
        stack.enter_context(serving("fastproxy", launch, scratch))
        for fallback, changes in (("small", 0), (UNUSED_MODEL, rows)):
            file = scratch / "candidate.json"
            file.write_text(jsonlib.dumps(_config(mock.url, fallback)))
            flags = [str(file), "--replay", "24h", "--dry-run", "--json"]
            began = time.perf_counter()
            done = subprocess.run(
                [*fastproxy_command("publish", scratch), *flags], capture_output=True, check=False
            )
            seconds = time.perf_counter() - began
            if done.returncode:
                raise BenchError(done.stderr.decode())
            report = jsonlib.loads(done.stdout)["replay"]
            if (report["requests"], report["changed"]) != (rows, changes):
                raise BenchError(f"{report['changed']:,} of {report['requests']:,} rows changed")
            command.results.print(f"{rows:,} rows, {changes:,} changed: {seconds:.1f} s")
            if seconds > TARGET_SECONDS_PER_MILLION * max(rows / 1e6, 1):
                raise BenchError(f"the target is {TARGET_SECONDS_PER_MILLION} s for a million")


if __name__ == "__main__":
    command.run(main)
