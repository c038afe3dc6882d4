"""Holding money for an attempt, and turning the hold into spend."""

import time
from typing import Final

from fastproxy.config.prices import to_nanos
from fastproxy.dialects.endpoints import CHAT
from fastproxy.dialects.request.body import OUTPUT_CAP_FIELDS, Body, Edits
from fastproxy.errors import Refusal
from fastproxy.gateway.admission.leases import beyond_lease
from fastproxy.gateway.call import Call
from fastproxy.routing.catalog import Backend
from fastproxy.routing.costs import cost_with_output
from fastproxy.services.budgets.payers import Cap, Payer
from fastproxy.state.accounts import CLOCK_DAY, EXHAUSTED, MONTH
from fastproxy.state.board import Board

# More than any budget, but small enough that sums of holds fit in the board's cells.
_LARGEST_HOLD: Final = 10**14


class BudgetReservations:
    """One worker's part in the budgets. A hold is money reserved for an attempt under way."""

    def __init__(self, index: int, board: Board) -> None:
        self._index = index
        self._lock = board.lock

    def hold(self, call: Call, backend: Backend, expected: int | None) -> int | Refusal:
        """Reserves money for an attempt, and returns how much; or says why the budgets refuse it.

        `expected` is its expected cost. In a cluster it may raise `AwaitsLease`.
        """
        facts, payer = call.facts, call.payer
        if expected is None and not backend.is_local:
            message = f"`{backend.model}` has no price and is not local, so a budget rules it out"
            return Refusal(402, "unpriced_model", message)
        if not expected:
            return 0
        output_tokens = _output_to_hold(call, backend) if facts.generates_text else 0
        price = backend.price_for(facts.wildcard_match)
        hold = to_nanos(cost_with_output(price, facts, output_tokens) or 0)
        hold = min(max(hold, expected), _LARGEST_HOLD)

        periods, end_user = payer.calendar.periods(time.time()), call.end_user
        with self._lock:
            if end_user is not None and end_user.has_budget:
                refusal = end_user.refusal_of(expected, periods)
                if refusal is not None:
                    return refusal
            for budget in payer.caps:
                account = budget.account
                if account.periods[CLOCK_DAY] != periods[0]:
                    account.roll_over(*periods)
                committed = sum(account.committed) - account.periods[budget.period + 1]
                if committed + expected > budget.nanos:
                    return _refusal(payer.caps, budget, periods, expected)
                if (lease := budget.lease) is not None:
                    number = periods[budget.period == MONTH]
                    if committed + expected > lease.allowance(budget.nanos, number):
                        if committed + expected + lease.elsewhere(number) > budget.nanos:
                            return _refusal(payer.caps, budget, periods, expected)
                        return beyond_lease(call, lease, expected, hold, budget.describe())
            for account in payer.accounts:
                account.committed[self._index] += hold
            if end_user is not None:
                end_user.change_hold(hold)
        return hold

    def change_hold(self, call: Call, change: int) -> None:
        for account in call.payer.accounts:
            account.committed[self._index] += change
        for lease in call.payer.leases:
            lease.touched[0] = 1
        if call.end_user is not None:
            with self._lock:
                call.end_user.change_hold(change)

    def settle(self, payer: Payer, hold: int, cost: int, periods: tuple[int, int]) -> None:
        """Gives a hold back, and counts `cost` as spent in `periods`, a day and a month."""
        index, change = self._index, cost - hold
        for account in payer.accounts:
            if account.periods[CLOCK_DAY] != periods[0]:
                with self._lock:
                    account.roll_over(*periods)
            account.spent[index] += cost
            account.committed[index] += change
        for lease in payer.leases:
            lease.touched[0] = 1


def note_exhaustion(call: Call, periods: tuple[int, int]) -> None:
    """Marks the budget that refused a request, for alerts: spend seldom reaches its very end."""
    payer = call.payer
    least = payer.remaining(call.facts.end_user)
    for cap in payer.caps:
        if cap.nanos - cap.spent(periods) == least:
            cells, first = cap.account.periods, EXHAUSTED + cap.period
            cells[first], cells[first + 1] = periods[cap.period == MONTH], cap.nanos


def _output_to_hold(call: Call, backend: Backend) -> int:
    tokens, cap = call.runtime.hold_output_tokens, call.facts.max_tokens
    # Some servers read 0 as no cap. A backend that strips or sets a cap may not keep the caller's.
    if cap and cap < tokens:
        peer = call.runtime.peers[backend.index]
        if not (peer.edits_cap and _overrules_cap(peer.edits, call.body)):
            tokens = cap
    if call.body.has_only_messages:
        return tokens
    if call.endpoint is not CHAT:
        tokens *= call.facts.prompts
    return tokens * call.choices()


def _overrules_cap(edits: Edits, body: Body) -> bool:
    edited = edits.removed.intersection(OUTPUT_CAP_FIELDS)
    return body.has_any(edited) or not edited.isdisjoint(edits.added)


def _refusal(caps: list[Cap], full: Cap, periods: tuple[int, int], expected: int) -> Refusal:
    for cap in caps:
        if cap.spent(periods) + expected > cap.nanos:
            return Refusal(402, "budget_exhausted", f"{cap.describe()} can't cover this request")
    message = f"what is left of {full.describe()} is held by requests that are still open"
    return Refusal(429, "budget_held", message, retry_after=1)
