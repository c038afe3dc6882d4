"""The ledger beside the provider's invoice, and where they differ."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bench.faults.answers import Outcome
from bench.faults.invoice import InvoiceLine
from bench.faults.load import Exchange

_KILLED, _LEFT = "cut by a kill", "its client left"


@dataclass(frozen=True)
class Reconciliation:
    invoiced_nanos: int
    billed_nanos: int
    gaps: dict[str, int]
    """What the ledger has more than the invoice, by what befell the request."""

    @property
    def share(self) -> float:
        return self.billed_nanos / max(self.invoiced_nanos, 1)


def reconcile(
    invoice: Sequence[InvoiceLine], rows: Sequence[Mapping[str, str]], exchanges: Sequence[Exchange]
) -> Reconciliation:
    """The provider knows a request by its token, so a request and its repeats count as one."""
    lines, asked = defaultdict(list), defaultdict(list)
    for line in invoice:
        lines[line.token].append(line)
    for each in exchanges:
        asked[each.ask.token].append(each)
    costs = {row["id"]: round(float(row["real_cost_usd"] or 0) * 1e9) for row in rows}
    billed, gaps = sum(costs.values()), Counter[str]()
    for token in {*asked, *lines}:
        cost = sum(costs.pop(each.id or "", 0) for each in asked[token])
        gaps[_cause(asked[token], lines[token])] += cost - sum(line.nanos for line in lines[token])
    gaps[_LEFT] += sum(costs.values())  # The rows whose ids no client stayed to read.
    by_size = sorted(gaps.items(), key=lambda gap: -abs(gap[1]))
    invoiced = sum(line.nanos for line in invoice)
    return Reconciliation(invoiced, billed, {cause: gap for cause, gap in by_size if gap})


def _cause(asked: Sequence[Exchange], lines: Sequence[InvoiceLine]) -> str:
    outcomes, faults = (
        {each.outcome for each in asked},
        [line.fault for line in lines if line.fault],
    )
    if Outcome.LEFT in outcomes:
        return _LEFT
    if Outcome.CUT in outcomes:
        return _KILLED
    if not faults:
        return "no fault"
    kind = "stream" if any(each.ask.stream for each in asked) else "plain"
    return f"{'several faults' if faults[1:] else faults[0]}, {kind}"
