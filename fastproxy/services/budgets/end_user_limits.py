"""One request's part in its end user's budget and limits."""

from time import monotonic, time
from typing import Final

from fastproxy.errors import Refusal
from fastproxy.services.budgets.end_users import MOST_OF_A_PRINCIPAL, EndUserPolicy
from fastproxy.state.accounts import WINDOW_SECONDS, RateWindow
from fastproxy.state.activity import HELD, REQUESTS, TOKENS
from fastproxy.state.end_users import DAILY, NO_ROW, end_user_key

_UNITS: Final = ("requests", "tokens")


class EndUser:
    """Call its methods under the board's lock. After `admit` has passed, call `release`."""

    def __init__(self, name: str, policy: EndUserPolicy, worker: int, is_shared: bool) -> None:
        self.name = name
        self.policy = policy
        self.has_budget = bool(policy.caps)
        self.requests_left: tuple[int, int] | None = None
        self.tokens_left: tuple[int, int] | None = None
        """What was left of each rate before this request, and that rate."""
        self._key = end_user_key(policy.principal, name)
        self._table = policy.table
        self._activity = policy.table.activity
        self._worker = worker
        self._is_shared = is_shared
        self._was_idle = False
        self._row = self._slot = self._cell = NO_ROW
        self._requests: RateWindow | None = None
        self._tokens: RateWindow | None = None
        self._held = self._estimate = self._admitted_at = self._estimated_at = 0

    def admit(self) -> None:
        """Counts the request, or raises 429 and counts it nowhere."""
        policy, table, activity = self.policy, self._table, self._activity
        now, periods = monotonic(), policy.calendar.periods(time())
        second = self._admitted_at = int(now)
        row = table.claim(self._key, periods, second)
        slot = NO_ROW if row == NO_ROW else table.activate(row, second)
        if slot == NO_ROW and not policy.is_enforced:
            return
        if slot == NO_ROW:
            raise _too_many("the gateway has no room for another end user")
        if not policy.has_room_for(row, periods):
            raise _too_many(f"`{policy.principal}` has had {MOST_OF_A_PRINCIPAL:,} end users")
        most = policy.concurrent
        if most is not None and activity.total(activity.open_requests, slot) >= most:
            message = f"{self._owner()} may have {most} requests open at once"
            raise Refusal(429, "too_many_concurrent_requests", message, retry_after=1)
        self._slot, self._was_idle = slot, activity.busy_until[slot] < second
        if (limit := policy.requests_per_minute) is not None:
            window = activity.window(slot, REQUESTS)
            self.requests_left = self._left(window, REQUESTS, limit, 1, now), limit
            self._count(window, second, second, 1)
            self._requests = window
        self._row, self._cell = row, activity.cell(slot, self._worker)
        activity.open_requests[self._cell] += 1
        self._note_change()

    def check_tokens(self, tokens: int, now: float) -> None:
        """Raises 429 unless `count_tokens` may follow."""
        if (limit := self.policy.tokens_per_minute) is not None:
            window = self._tokens = self._activity.window(self._slot, TOKENS)
            self.tokens_left = self._left(window, TOKENS, limit, tokens or 1, now), limit

    def count_tokens(self, tokens: int, second: int) -> None:
        if self._tokens is not None:
            self._count(self._tokens, second, second, tokens)
            self._estimate, self._estimated_at = tokens, second
            self._note_change()

    def refusal_of(self, expected: int, periods: tuple[int, int]) -> Refusal | None:
        """Why its budgets can't cover an attempt's expected cost, if they can't."""
        activity, refusal = self._activity, None
        held = activity.total(activity.held, self._slot)
        if self._is_shared:
            held += activity.elsewhere(self._slot, HELD, int(monotonic()))
        for period, nanos in self.policy.caps:
            spent = self._table.spent(
                self._row, period, periods[0] if period == DAILY else periods[1]
            )
            if spent + held + expected > nanos:
                budget = (
                    f"the {'daily' if period == DAILY else 'monthly'} budget of {self._owner()}"
                )
                if spent + expected > nanos:
                    return Refusal(402, "budget_exhausted", f"{budget} can't cover this request")
                message = f"what is left of {budget} is held by requests that are still open"
                refusal = Refusal(429, "budget_held", message, retry_after=1)
        return refusal

    def change_hold(self, change: int) -> None:
        if self.has_budget:
            self._held += change
            self._activity.held[self._cell] += change
            self._note_change()

    def release(self, cost: int, tokens: int, is_confirmed: bool) -> None:
        """Turns its holds into `cost`. A request that was refused before routing is not counted."""
        if self._row == NO_ROW:
            return
        if cost:
            periods = self.policy.calendar.periods(time())
            self._table.follow(self._row, periods)
            self.policy.add_spend(self._row, periods, cost, cost)
        if self._requests is not None and not is_confirmed:
            self._requests.add(self._admitted_at, -1)
            # Or free refusals under invented names could keep every slot busy.
            if (
                self._was_idle
                and self._activity.total(self._activity.open_requests, self._slot) == 1
                and not self._requests.count(self._admitted_at)
            ):
                self._activity.busy_until[self._slot] = 0
        if self._tokens is not None and is_confirmed:
            second, more = int(monotonic()), tokens - self._estimate
            self._tokens.count(second)
            self._count(self._tokens, second, second if more > 0 else self._estimated_at, more)
        if self._held:
            self._activity.held[self._cell] -= self._held
        self._activity.open_requests[self._cell] -= 1
        self._note_change()

    def _left(self, window: RateWindow, unit: int, limit: int, amount: int, now: float) -> int:
        room = limit
        if self._is_shared:
            room -= self._activity.elsewhere(self._slot, unit, int(now))
        left = room - window.count(int(now))
        if left < amount:
            message = f"{self._owner()} is limited to {limit} {_UNITS[unit]} a minute"
            wait = min(window.seconds_until(room - amount, now) or 1.0, WINDOW_SECONDS)
            raise Refusal(429, "rate_limit_exceeded", message, retry_after=wait)
        return left

    def _count(self, window: RateWindow, second: int, then: int, amount: int) -> None:
        self._activity.busy_until[self._slot] = second + WINDOW_SECONDS + 1
        window.add(then, amount)

    def _note_change(self) -> None:
        if self._is_shared:
            self._table.note_change(self._row)

    def _owner(self) -> str:
        return f"the end user `{self.name}`"


def _too_many(message: str) -> Refusal:
    return Refusal(429, "too_many_end_users", message, retry_after=60)
