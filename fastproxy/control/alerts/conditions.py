"""What is worth an alert right now. Each has a name, under which it is sent only once."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastproxy.control.flusher import LedgerFlusher
from fastproxy.control.servers import Servers
from fastproxy.services.rollout.steps import describe
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.services.usage.budgets import BudgetReport
from fastproxy.state.accounts import EXHAUSTED, MONTH
from fastproxy.state.board import Board
from fastproxy.state.store import Rollout

_HOUR = 3600
_RECENT_SECONDS = 60
_LEAST_SHARE_IF_EXHAUSTED = 0.5
"""Below it, the request that was refused was too large, and the budget has not run dry."""
_NEARLY_SPENT = 0.9


class Alert(NamedTuple):
    name: str
    kind: str
    text: str
    figures: dict[str, Any]
    is_of_this_node: bool = False


def budget_alerts(compiled: CompiledSnapshot, steps: list[float]) -> Iterator[Alert]:
    report = BudgetReport(compiled.payers.calendar, time.time())
    for kind, name, cap in compiled.payers.caps():
        if not (cap.nanos and (spent := cap.spent(report.periods))):
            continue
        share, number = spent / cap.nanos, report.periods[cap.period == MONTH]
        refused = tuple(cap.account.periods[EXHAUSTED + cap.period :][:2]) == (number, cap.nanos)
        is_dry = share >= 1 or (refused and share >= _LEAST_SHARE_IF_EXHAUSTED)
        for step in sorted(steps):
            if share >= step or (is_dry and step == 1):
                figures = report.of_cap(kind, name, cap)
                amounts = f"${figures['spent_usd']:,.2f} of ${figures['max_usd']:,.2f}"
                state = "has run out" if step == 1 else f"has reached {step * 100:g}%"
                text = f"{cap.describe()} {state}: {amounts} is spent."
                figures |= {"owner": figures.pop("kind"), "step": step}
                key = f"budget {cap.describe()} {number} {cap.nanos} {step:g}"
                if step == 1 and share < _NEARLY_SPENT:
                    key += " early"  # One large request must not use up the alert for the rest.
                yield Alert(key, "budget", text[0].upper() + text[1:], figures)


class ProviderAlerts:
    """Each state of a provider is reported once an hour at most."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._down_in: dict[str, int] = {}

    def now(self, compiled: CompiledSnapshot) -> Iterator[Alert]:
        servers, hour = Servers(compiled, self._board), int(time.time() // _HOUR)
        recently = time.monotonic() - _RECENT_SECONDS
        refusing = {
            server.partition("\n")[0]
            for server, engine in servers.engines.items()
            if engine.server.key_refused_at() > max(recently, 0)
        }
        for provider in servers.describe(frozenset(), {}):
            name, is_healthy = provider["name"], provider["healthy"]
            if provider["usable"] and not is_healthy:
                self._down_in[name] = hour
                yield _about(name, hour, "down", "is failing")
            elif is_healthy and name in self._down_in:
                yield _about(name, self._down_in.pop(name), "up", "is in use again")
            if name in refusing:
                yield _about(name, hour, "key_refused", "refuses a key, or has no credit left")


def ledger_alerts(flusher: LedgerFlusher) -> Iterator[Alert]:
    hour, lag = int(time.time() // _HOUR), time.monotonic() - flusher.caught_up_at
    figures = {"lag_seconds": round(lag), "rows_lost": flusher.rows_lost}
    if flusher.is_failing:
        text = "The ledger can't be written, so rows wait in the spool."
        yield Alert(f"ledger failing {hour}", "ledger", text, figures | {"state": "failing"}, True)
    elif lag > _RECENT_SECONDS:
        text = f"The ledger is {lag:.0f} s behind."
        yield Alert(f"ledger behind {hour}", "ledger", text, figures | {"state": "behind"}, True)
    if flusher.rows_lost:
        text = f"The bill lacks {flusher.rows_lost:,} rows that were lost."
        # Once for each tenfold.
        name = f"ledger lost {flusher.started} {len(str(flusher.rows_lost))}"
        yield Alert(name, "ledger", text, figures | {"state": "rows_lost"}, True)


def rollout_alerts(rollout: Rollout | None) -> Iterator[Alert]:
    if rollout is not None and rollout.ended and time.time() < rollout.ended + _HOUR:
        outcome = "was promoted" if rollout.state == "promoted" else "was rolled back"
        text = f"Version {rollout.version} {outcome}: {rollout.reason}."
        yield Alert(
            f"rollout {rollout.version} {rollout.stage}", "rollout", text, describe(rollout)
        )


def _about(provider: str, hour: int, state: str, words: str) -> Alert:
    figures = {"provider": provider, "state": state}
    return Alert(
        f"provider {provider} {state} {hour}",
        "provider",
        f"The provider `{provider}` {words}.",
        figures,
    )
