"""The time and memory of one routing decision that passes over every rule to the fallback.

The time is only reported, as it depends on the machine. The run fails if decisions keep memory, or
if their peak grows with the number of rules.
"""

import gc
import tempfile
import time
import tracemalloc
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from bench import command
from bench.command import BenchError
from bench.ruleset import fresh_facts, live_view
from bench.stats import Spread, spread
from fastproxy.routing.decide import decide
from fastproxy.routing.view import View

RULE_COUNTS = (20, 200, 1000)
_BATCH = 100  # short, so that an interruption spoils few batches


@dataclass(frozen=True)
class Memory:
    kept_bytes: int
    peak_bytes: int


def microseconds(view: View, batches: int) -> Spread:
    means = []
    for _ in range(batches):
        requests = [fresh_facts(view) for _ in range(_BATCH)]
        start = time.perf_counter_ns()
        for facts in requests:
            decide(facts, view)
        means.append((time.perf_counter_ns() - start) / _BATCH / 1000)
    return spread(means)


def memory(view: View, decisions: int) -> Memory:
    """The peak is that of one request: its facts, the matching and the decision."""
    _decide_many(view, _BATCH)  # fills the one-off caches
    tracemalloc.start()
    try:
        idle = _traced(view, 0)  # what the measuring itself takes
        busy = _traced(view, decisions)
    finally:
        tracemalloc.stop()
    return Memory(busy.kept_bytes - idle.kept_bytes, busy.peak_bytes - idle.peak_bytes)


def _traced(view: View, decisions: int) -> Memory:
    gc.collect()
    tracemalloc.clear_traces()
    _decide_many(view, decisions)
    gc.collect()  # empties the free lists, which would count as kept
    return Memory(*tracemalloc.get_traced_memory())


def _decide_many(view: View, decisions: int) -> None:
    for _ in range(decisions):
        decide(fresh_facts(view), view)


def check_memory(by_rules: Mapping[int, Memory]) -> None:
    fewest = min(by_rules)
    for rules, used in by_rules.items():
        if used.kept_bytes > 0:
            raise BenchError(f"decisions over {rules} rules kept {used.kept_bytes} bytes")
        if used.peak_bytes > by_rules[fewest].peak_bytes:
            raise BenchError(f"the peak is higher with {rules} rules than with {fewest}")


def _check_route(view: View) -> None:
    decision = decide(fresh_facts(view), view)
    if decision.rule_index is not None or not decision.chain:
        raise BenchError(f"the request did not pass every rule: its route is {decision.route}")


def main(
    batches: Annotated[int, typer.Option(min=1, help=f"Timed, of {_BATCH} decisions.")] = 2000,
    decisions: Annotated[int, typer.Option(min=1, help="Traced, per number of rules.")] = 2000,
    json: Annotated[Path | None, typer.Option(help="Save the figures.")] = None,
) -> None:
    """Time a routing decision, and check that it keeps no memory."""
    command.check_writable(json)
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        views = {rules: live_view(rules, Path(scratch)) for rules in RULE_COUNTS}
        for view in views.values():
            _check_route(view)
        timed = microseconds(views[RULE_COUNTS[0]], batches)
        by_rules = {rules: memory(view, decisions) for rules, view in views.items()}

    command.results.print(
        f"A decision over {RULE_COUNTS[0]} rules: {timed.median:.2f} µs "
        f"(quartiles {timed.low:.2f}-{timed.high:.2f})\n\nMemory over {decisions:,} decisions:"
    )
    for rules, used in by_rules.items():
        command.results.print(
            f"{rules:>6} rules: {used.kept_bytes} B kept, peak {used.peak_bytes} B"
        )
    saved = {str(rules): used for rules, used in by_rules.items()}
    command.write_json(json, {"microseconds": timed, "memory": saved})
    check_memory(by_rules)


if __name__ == "__main__":
    command.run(main)
