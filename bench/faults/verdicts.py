"""The run's checks. Each function yields a sentence for each kind of failure that it finds."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bench.faults.answers import Outcome, usage_for
from bench.faults.backups import Holdings, Restored
from bench.faults.census import Census
from bench.faults.flooding import Flood
from bench.faults.gateway import MAX_RESPONSE_BYTES, MOST_UPLOADS, NARROW_SECONDS, PROBE_MODEL
from bench.faults.load import Exchange
from bench.faults.reconciling import Reconciliation
from bench.faults.stalling import DROP_SECONDS, Stall
from fastproxy.supervisor.stuck import STUCK_SECONDS

MIB = 2**20
MEMORY_SLACK = 4 * MIB
INVOICE_TOLERANCE = 0.01
# Four charged attempts, each with the gateway's estimate of the longest prompt, at the dear price.
_DEAREST_REQUEST_NANOS = 4 * 7_000_000
# The requests that waited out a stop then arrive all at once.
BACKLOG_SECONDS = 5
EVERY_PROCESS = "every process"
_ENDED = (Outcome.WHOLE, Outcome.REFUSED, Outcome.BROKEN)

Row = Mapping[str, str]


@dataclass(frozen=True)
class Kill:
    """A process that was killed or stopped, from the signal until it ran again."""

    name: str
    began: float
    ended: float
    is_stop: bool = False

    @property
    def cuts_requests(self) -> bool:
        return self.name == "supervisor" or self.name.startswith("worker")

    @property
    def delays_requests(self) -> bool:
        return self.is_stop and (self.cuts_requests or self.name == EVERY_PROCESS)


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
    if each.status == 429 and each.ask.principal in ("limited", "uploading"):
        return False
    if _timed_out_in_a_stop(each, kills):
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


def _timed_out_in_a_stop(each: Exchange, kills: Sequence[Kill]) -> bool:
    is_late = each.outcome is Outcome.BROKEN or each.status in (408, 429, 503, 504)
    return is_late and _met_a_stop(each, kills)


def _met_a_stop(each: Exchange, kills: Sequence[Kill]) -> bool:
    return any(
        kill.delays_requests
        and each.began <= kill.ended + BACKLOG_SECONDS
        and kill.began <= each.ended
        for kill in kills
    )


def of_rows(
    exchanges: Sequence[Exchange],
    rows: Sequence[Row],
    billed_requests: int,
    last_kill: float,
    kills: Sequence[Kill] = (),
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
    owed = [e for e in exchanges if e.id and (e.outcome in _ENDED or e.began > last_kill)]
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
            # A timeout between the finish reason and the usage leaves a whole answer's estimate.
            and not (_met_a_stop(each, kills) and row["usage_estimated"] == "true")
        ],
    )
    yield from _some(
        "rows of another end user than their request's",
        [
            (each, row)
            for each in owed
            if each.outcome is Outcome.WHOLE
            and (row := by_id.get(each.id or ""))
            and (row.get("end_user") or None) != each.ask.end_user
        ],
    )


def of_invoice(found: Reconciliation) -> Iterator[str]:
    if abs(found.share - 1) > INVOICE_TOLERANCE:
        yield (
            f"the ledger has {found.billed_nanos:,} nano-dollars, which is {found.share:.2%} "
            f"of the provider's invoice of {found.invoiced_nanos:,}"
        )


def of_end_users(before: Census, after: Census, workers_killed: int) -> Iterator[str]:
    for name, old in before.end_users.items():
        new = after.end_users[name]
        for when, probes in (("after warm-up", old.probes), ("at the end", new.probes)):
            if probes != [200, 402]:
                yield (
                    f"a leaked hold or slot of {name} {when}: with room for exactly one request, "
                    f"two were answered {probes}"
                )
        if not old.billed_nanos:
            yield f"nothing was billed to {name}"
        excess = old.enforced_nanos - old.billed_nanos
        if not 0 <= excess <= workers_killed * _DEAREST_REQUEST_NANOS:
            yield f"after the kills, {name}'s spend is {excess:+} nano-dollars from the ledger's"
        if drift := new.enforced_nanos - new.billed_nanos - excess:
            yield f"with no kill, {name}'s spend moved {drift:+} nano-dollars from the ledger's"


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


def of_stops(kills: Sequence[Kill], log: str) -> Iterator[str]:
    stops = [kill for kill in kills if kill.is_stop and kill.name != EVERY_PROCESS]
    for stop in stops:
        if not STUCK_SECONDS - 1 <= (seconds := stop.ended - stop.began) <= STUCK_SECONDS + 3:
            yield f"a stopped {stop.name} was replaced after {seconds:.1f} s"
    # Threads that run no Python, as Granian's, may come first.
    stack = r"stack:\n(?:(?:Thread .*|Current thread .*|  <no Python frame>|)\n)+  File "
    logged = re.findall(rf"(\S+) \(pid \d+\) has been .*{stack}", log)
    if logged != [stop.name for stop in stops]:
        yield f"{[stop.name for stop in stops]} were stopped, and the log has stacks of {logged}"


def of_floods(floods: Sequence[Flood]) -> Iterator[str]:
    for flood in floods:
        # Its own answer, the wait for a slot, and as much again for a busy machine.
        if flood.slowest > 4 * NARROW_SECONDS:
            yield f"beside a flood, a request of {NARROW_SECONDS} s took {flood.slowest:.1f} s"
        if flood.uploads_let_in > MOST_UPLOADS:
            yield f"a caller limited to {MOST_UPLOADS} kept {flood.uploads_let_in} uploads open"


def of_backup(restored: Restored, live: Holdings, exchanges: Sequence[Exchange]) -> Iterator[str]:
    """`live` is what the gateway that was backed up holds at the end of the run."""
    backup, held = restored.backup, restored.holdings
    where = f"in {backup.path.name}"
    if (held.keys, held.drained) != (live.keys, live.drained):
        yield f"other keys or drains {where}: {held.keys}, {held.drained}"
    if restored.probes != [200, 401]:
        yield f"{where}, a minted key and a revoked one were answered {restored.probes}"
    versions = [version for version in live.history if version <= backup.version]
    yield from _some(
        f"lost or changed versions {where}",
        # The oldest version that is still kept has no difference to show.
        [each for each in sorted(versions)[1:] if held.history.get(each) != live.history[each]],
    )

    ids, live_rows = Counter(row["id"] for row in held.rows), {row["id"]: row for row in live.rows}
    owed = [e for e in exchanges if e.id and e.outcome in _ENDED and e.ended < backup.began]
    yield from _some(f"lost rows {where}", [each for each in owed if each.id not in ids])
    yield from _some(f"doubled rows {where}", [name for name, count in ids.items() if count > 1])
    changed = [row for row in held.rows if row != live_rows.get(row["id"])]
    yield from _some(f"rows {where} that the ledger does not have", changed)
    totals = len(held.rows), sum(round(float(row["real_cost_usd"] or 0) * 1e9) for row in held.rows)
    if (billed := (held.billed_requests, held.billed_nanos)) != totals:
        yield f"the bill {where} has {billed} requests and nano-dollars, and its rows {totals}"


def of_log(log: str, children_killed: int) -> Iterator[str]:
    if "Traceback" in log:
        yield f"the gateway logged a traceback:\n{log[log.index('Traceback') :][:2000]}"
    if (deaths := log.count("restarting it")) != children_killed:
        yield f"{deaths} processes died, and {children_killed} were killed"


def _some(what: str, found: Sequence[object]) -> Iterator[str]:
    if found:
        yield f"{what}: {len(found)}, such as {found[0]}"
