"""Telling the other nodes what end users and principals use here, and learning the same of them."""

import time

from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.state.accounts import DAY, MONTH
from fastproxy.state.activity import REQUESTS, TOKENS
from fastproxy.state.board import Board
from fastproxy.state.cluster.client import RedisClient, Unreachable
from fastproxy.state.cluster.end_users import PAGE, SharedUse, Use
from fastproxy.state.end_users import DAILY, MONTHLY, NO_ROW, end_user_key

_PRINCIPALS_SECONDS = 1.0
_HOLDS_SECONDS = 5.0
_ROWS_UNDER_ONE_LOCK = 25
_DAYS_IN_A_MONTH = 31


class EndUserSharing:
    def __init__(self, client: RedisClient, node: str, board: Board) -> None:
        self._shared = SharedUse(client, node)
        self._table = board.end_users
        self._lock = board.lock
        self._position = 0
        self._due: set[int] = set()
        self._holding: set[int] = set()
        self._holds_at = 0.0
        self._principals: dict[str | None, Use] = {}
        """As last noted. A principal's key is that of its end user without a name."""
        self._principals_due: dict[int, Use] = {}
        self._principal_keys: set[int] = set()
        self._principals_at = 0.0
        self._periods = (0, 0)

    def start_over(self) -> None:
        """Reports and reads everything again, since Redis may have lost it in an outage."""
        self._due.update(range(len(self._table)))
        self._principals.clear()
        self._shared.start_over()

    def step(self, compiled: CompiledSnapshot) -> bool:
        """Makes one call to Redis. True if there is more to tell or to learn."""
        periods = compiled.payers.calendar.periods(time.time())
        if periods != self._periods:  # A node whose day began sooner has spent in it already.
            self._periods = periods
            self._shared.start_over()
        if time.monotonic() > self._principals_at:
            self._note_principals(compiled)
        changed, self._position = self._table.changes_since(self._position)
        self._due |= changed
        if time.monotonic() > self._holds_at:  # Redis drops a hold that is not heard of again.
            self._holds_at = time.monotonic() + _HOLDS_SECONDS
            self._due |= self._holding
        rows = [self._due.pop() for _ in range(min(len(self._due), PAGE))]
        own = [
            self._principals_due.popitem()[1] for _ in range(min(len(self._principals_due), PAGE))
        ]
        try:
            others, has_more = self._shared.exchange(self._uses(rows) + own, periods)
        except Unreachable:
            self._due.update(rows)
            self._principals.clear()
            raise
        for start in range(0, len(others), _ROWS_UNDER_ONE_LOCK):
            with self._lock:
                for use, seconds in others[start : start + _ROWS_UNDER_ONE_LOCK]:
                    self._take(use, seconds)
        return has_more or bool(self._due or self._principals_due)

    def _note_principals(self, compiled: CompiledSnapshot) -> None:
        began, (day, month) = time.monotonic(), self._periods
        for name in compiled.config.principals or [None]:
            account = compiled.payers.account_of(name)
            if this_month := account.spent_in(MONTH, month):
                key, today = end_user_key(name or "", ""), account.spent_in(DAY, day)
                use = Use(key, today, this_month, month + _DAYS_IN_A_MONTH, 0, 0, 0)
                if self._principals.get(name) != use:
                    self._principals[name] = self._principals_due[key] = use
                    self._principal_keys.add(key)
        self._principals_at = began + max(_PRINCIPALS_SECONDS, 50 * (time.monotonic() - began))

    def _uses(self, rows: list[int]) -> list[Use]:
        uses: list[Use] = []
        for start in range(0, len(rows), _ROWS_UNDER_ONE_LOCK):
            with self._lock:
                uses += filter(None, map(self._use_of, rows[start : start + _ROWS_UNDER_ONE_LOCK]))
        return uses

    def _use_of(self, row: int) -> Use | None:
        """None for a principal's row, which holds only what other nodes have said."""
        table, activity, second = self._table, self._table.activity, int(time.monotonic())
        table.follow(row, self._periods)
        slot, counts = table.slot_of(row), [0, 0, 0]
        if slot != NO_ROW:
            if activity.busy_until[slot] >= second:
                counts[:2] = (
                    activity.window(slot, unit).count(second) for unit in (REQUESTS, TOKENS)
                )
            counts[2] = activity.total(activity.held, slot)
        (self._holding.add if counts[2] else self._holding.discard)(row)
        today, this_month = table.spent_here(row, DAILY), table.spent_here(row, MONTHLY)
        if table.keys[row] in self._principal_keys:
            return None
        return Use(table.keys[row], today, this_month, table.kept_until[row], *counts)

    def _take(self, use: Use, seconds: int) -> None:
        table, second = self._table, int(time.monotonic())
        row = table.claim(use.key, self._periods, second)
        if row == NO_ROW:
            return
        table.note_elsewhere(row, use.today, use.this_month, use.kept_until)
        counts = use.requests, use.tokens, use.held
        slot = table.activate(row, second) if any(counts) else table.slot_of(row)
        if slot != NO_ROW:
            table.activity.note_elsewhere(slot, counts, second + seconds)
