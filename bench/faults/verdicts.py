"""The run's checks. Each function yields a sentence for each kind of failure that it finds."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bench.faults.answers import Outcome, usage_for
from bench.faults.census import Census
from bench.faults.gateway import MAX_RESPONSE_BYTES, PROBE_MODEL
from bench.faults.load import Exchange
from bench.faults.stalling import DROP_SECONDS, Stall

MIB = 2**20
MEMORY_SLACK = 4 * MIB
# 4,096 prompt tokens and a few of output, at the higher price.
_DEAREST_REQUEST_NANOS = 6_000_000

Row = Mapping[str, str]


@dataclass(frozen=True)
class Kill:
    name: str
    began: float
    ended: float

    @property
    def cuts_requests(self) -> bool:
        return self.name == "supervisor" or self.name.startswith("worker")


def of_answers(exchanges: Sequence[Exchange], kills: Sequence[Kill]) -> Iterator[str]:
    for outcome, what in (
        (Outcome.WRONG, "wrong or mixed-up answers"),
        (Outcome.TRUNCATED, "truncated streams that look whole"),
    ):
        yield from _some(what, [each for each in exchanges if each.outcome is outcome])
    # Without this, a gateway that failed every request would pass.
    faulted = {each.ask.token: each.ended for each in exchanges if each.ask.faults}
    yield from _some(
        "requests that failed though nothing was done to them",
        [each for each in exchanges if _failed_for_nothing(each, kills, faulted)],
    )


def _failed_for_nothing(each: Exchange, kills: Sequence[Kill], faulted: dict[str, float]) -> bool:
    if each.outcome is Outcome.CUT:
        return not _met_a_kill(each, kills)
    if each.outcome is Outcome.REFUSED and each.status == 429 and each.ask.principal == "limited":
        return False
    if each.ask.model == PROBE_MODEL:
        return False
    has_failed = each.outcome in (Outcome.REFUSED, Outcome.BROKEN, Outcome.GARBLED)
    return has_failed and each.began > faulted.get(each.ask.token, -1)


def _met_a_kill(each: Exchange, kills: Sequence[Kill]) -> bool:
    return any(
        kill.cuts_requests and each.began <= kill.ended + 0.5 and kill.began <= each.ended
        for kill in kills
    )


def of_rows(
    exchanges: Sequence[Exchange], rows: Sequence[Row], billed_requests: int, last_kill: float
) -> Iterator[str]:
    ids = Counter(row["id"] for row in rows)
    yield from _some("doubled rows", [name for name, count in ids.items() if count > 1])
    told = Counter(each.id for each in exchanges if each.id)
    yield from _some("request ids given twice", [name for name, count in told.items() if count > 1])
    if len(rows) > len(exchanges):
        yield f"{len(rows)} rows for only {len(exchanges)} requests"
    if billed_requests != len(rows):
        yield f"the bill counts {billed_requests} requests, and the ledger has {len(rows)} rows"

    # Only a kill excuses a missing row, and only if the request's answer had not ended.
    ended = (Outcome.WHOLE, Outcome.REFUSED, Outcome.BROKEN)
    owed = [e for e in exchanges if e.id and (e.outcome in ended or e.began > last_kill)]
    yield from _some("lost rows", [each for each in owed if each.id not in ids])
    by_id = {row["id"]: row for row in rows}
    yield from _some(
        "rows with another usage than their answer's",
        [
            (each, row)
            for each in owed
            if each.outcome is Outcome.WHOLE
            and (row := by_id.get(each.id or ""))
            and (int(row["prompt_tokens"]), int(row["completion_tokens"]))
            != ((0, 0) if each.is_cached else usage_for(each.ask.token))
        ],
    )


def of_leaks(before: Census, after: Census, workers_killed: int) -> Iterator[str]:
    for when, census in (("after warm-up", before), ("at the end", after)):
        for name, value in census.gauges.items():
            if value:
                yield f"leaked slots {when}: {name} is {value:g} with no request open"
        if census.probes != [200, 402]:
            yield (
                f"a leaked hold or slot {when}: with room for exactly one request, "
                f"two were answered {census.probes}"
            )
    # A worker can be killed between counting one request's cost and writing its row.
    excess = before.enforced_nanos - before.billed_nanos
    if not 0 <= excess <= workers_killed * _DEAREST_REQUEST_NANOS:
        yield f"after the kills, enforced spend is {excess:+} nano-dollars from the ledger's"
    if drift := after.enforced_nanos - after.billed_nanos - excess:
        yield f"with no kill, enforced spend moved {drift:+} nano-dollars from the ledger's"

    for name, old in before.processes.items():
        new = after.processes[name]
        if new.pid != old.pid:
            yield f"{name} died by itself"
            continue
        if new.descriptors > old.descriptors:
            yield f"leaked descriptors: {name} went from {old.descriptors} to {new.descriptors}"
        if new.memory > old.memory + MEMORY_SLACK:
            sizes = f"{old.memory / MIB:.1f} to {new.memory / MIB:.1f} MiB"
            yield f"leaked memory: {name} went from {sizes}"


def of_stalls(stalls: Sequence[Stall]) -> Iterator[str]:
    for stall in stalls:
        who = f"a client that stopped reading a {stall.kind} answer"
        if not stall.was_dropped and stall.waited >= DROP_SECONDS:
            yield f"{who} was not dropped in {stall.waited:.0f} s"
        if stall.memory > MAX_RESPONSE_BYTES + MEMORY_SLACK:
            yield f"{who} cost {stall.memory / MIB:.1f} MiB, past max_response_bytes"


def of_log(log: str, children_killed: int) -> Iterator[str]:
    if "Traceback" in log:
        yield f"the gateway logged a traceback:\n{log[log.index('Traceback') :][:2000]}"
    if (deaths := log.count("restarting it")) != children_killed:
        yield f"{deaths} processes died, and {children_killed} were killed"


def _some(what: str, found: Sequence[object]) -> Iterator[str]:
    if found:
        yield f"{what}: {len(found)}, such as {found[0]}"
