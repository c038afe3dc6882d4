"""Keeping this node's leases on budgets and rates a little ahead of its requests."""

import time
from dataclasses import dataclass
from itertools import accumulate, islice

import numpy as np

from fastproxy.services.budgets.payers import Cap, Rate
from fastproxy.services.cluster.node import NodeSettings
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.state.accounts import DAY, MONTH
from fastproxy.state.board import Board
from fastproxy.state.cluster.claims import FADING_STEP_SECONDS, Claim, Claims
from fastproxy.state.cluster.client import RedisClient
from fastproxy.state.leases import REACHABLE_SECONDS, Lease

_RENEWAL_SECONDS = 1.0
_QUIET_ROUND_SECONDS = 0.25
_HEADROOM_SECONDS = 3
_BATCH = 500
_KEPT_DAYS = {DAY: 2, MONTH: 33}


@dataclass(slots=True, eq=False)
class _Held:
    """A lease that this node holds, and the state of its last renewal."""

    name: str
    limit: Cap | Rate
    lease: Lease
    renewed_at: float = 0.0
    figure: int = 0
    """The node's figure at `renewed_at`."""
    was_touched: bool = False


class Leasing:
    """Renews this node's leases with Redis, and reports what it has used of them."""

    def __init__(self, client: RedisClient, node_settings: NodeSettings, board: Board) -> None:
        self._claims = Claims(client)
        self._node_settings = node_settings
        self._board = board
        self._lock = board.lock
        self._touched = np.frombuffer(board.touched_leases, np.uint8)
        self._compiled: CompiledSnapshot | None = None
        self._by_name: dict[str, _Held] = {}
        self._by_row: dict[int, _Held] = {}
        self._active: set[_Held] = set()
        self._backlog: dict[str, _Held] = {}
        """Leases that are idle, but due for one report."""
        self._round_at = 0.0
        self._day = 0

    def follow(self, compiled: CompiledSnapshot) -> None:
        if compiled is self._compiled:
            return
        before, self._by_name, self._by_row = self._by_name, {}, {}
        for name, row, limit in compiled.payers.leased():
            held = before.get(name) or _Held(name, limit, self._board.lease(row))
            if name not in before or _amount(held.limit) != _amount(limit):
                self._backlog[name] = held
            held.limit = limit
            self._by_name[name] = self._by_row[row] = held
        self._active.intersection_update(self._by_name.values())
        self._compiled = compiled

    def step(self) -> None:
        """Makes one call to Redis, if any lease is due."""
        membership, now = self._board.membership, time.monotonic()
        membership.is_urgent[0] = 0
        for row in np.flatnonzero(self._touched[: self._board.lease_count()]).tolist():
            if held := self._by_row.get(row):
                self._touched[row], held.was_touched = 0, True
                self._active.add(held)
        periods = self._periods()
        if periods[0] != self._day:  # After a correction of the clock, others have spent already.
            self.report_all()
        self._day = periods[0]
        due = [held for held in self._active if self._is_due(held, periods, now)]
        if not (due or self._backlog or now > self._round_at + _QUIET_ROUND_SECONDS):
            return
        # Other nodes' news may keep the backlog from ever emptying.
        is_last_batch = len(self._backlog) <= _BATCH
        self._renew(list(dict.fromkeys([*due, *islice(self._backlog.values(), _BATCH)])), periods)
        self._round_at = now
        if is_last_batch:
            membership.is_joining[0] = 0

    def report_all(self) -> None:
        """Queues every lease for a report, since Redis may have lost them in an outage."""
        self._backlog = dict(self._by_name)

    def give_back(self) -> None:
        """Releases the unused part of every lease, at shutdown."""
        for held in self._by_name.values():
            if held.lease.touched[0]:
                self._active.add(held)
            held.was_touched = False
        self._renew(list(self._active), self._periods())

    def known_spend(self) -> dict[str, tuple[int, int, int]]:
        """For each budget: its period, and what this node and the others had spent."""
        known = {}
        for name, held in self._by_name.items():
            if period := held.lease.period():
                reported, elsewhere = held.lease.last_report(period)
                if reported or elsewhere:
                    known[name] = period, reported, elsewhere
        return known

    def _periods(self) -> tuple[int, int]:
        return self._compiled.payers.calendar.periods(time.time()) if self._compiled else (0, 0)

    def _is_due(self, held: _Held, periods: tuple[int, int], now: float) -> bool:
        if now > held.renewed_at + _RENEWAL_SECONDS:
            return True
        if not held.was_touched:
            return False
        with self._lock:
            figure = _figures(held.limit, periods)[1]
            return held.lease.is_wanted() or (figure > held.figure and held.lease.is_short(figure))

    def _renew(self, due: list[_Held], periods: tuple[int, int]) -> None:
        for start in range(0, len(due) or 1, _BATCH):
            self._renew_batch(due[start : start + _BATCH], periods)

    def _renew_batch(self, batch: list[_Held], periods: tuple[int, int]) -> None:
        membership, now = self._board.membership, time.monotonic()
        claims = [self._claim(held, periods, now) for held in batch]
        grants, news = self._claims.make(claims, membership.nodes[0])
        for held, claim, grant in zip(batch, claims, grants, strict=True):
            with self._lock:
                held.lease.renew(claim.period, claim.figure, claim.used, grant)
            # A hold ends, and a minute's count falls, without any request touching the lease.
            is_open = claim.figure != claim.used if claim.period else claim.figure > 0
            if held.was_touched or is_open or grant[0] > claim.figure:
                self._active.add(held)
            else:
                self._active.discard(held)
            held.renewed_at, held.figure, held.was_touched = now, claim.figure, False
            self._backlog.pop(held.name, None)
        for name in set(news).difference(held.name for held in batch):
            if name in self._by_name:
                self._backlog[name] = self._by_name[name]
        membership.reachable_until[0] = time.monotonic() + REACHABLE_SECONDS

    def _claim(self, held: _Held, periods: tuple[int, int], now: float) -> Claim:
        limit, period = held.limit, _period(held.limit, periods)
        with self._lock:
            used, figure = _figures(limit, periods)
            headroom = 0
            if held.was_touched:
                pace = (figure - held.figure) / min(max(now - held.renewed_at, 0.1), 1)
                # A steady rate's count does not grow, and a steady budget's holds come and go.
                steady = figure - used if period else figure / 60
                headroom = int(max(pace, steady, 1) * _HEADROOM_SECONDS)
            least, needed = held.lease.begin_renewal(figure, headroom)
            reported, known = held.lease.last_report(period)
            seconds = limit.window.oldest_first() if used and isinstance(limit, Rate) else []
        if not held.renewed_at:
            reported = used  # A killed node's saved figure is older than its last report.
        # A restart loses the node's counts, so its old ones stay in Redis until they run out.
        node = self._node_settings.node if period else self._node_settings.run
        kept_days = _KEPT_DAYS[limit.period] if isinstance(limit, Cap) else 0
        amounts = _amount(limit), used, figure, least, needed, headroom, reported, known
        return Claim(held.name, node, _fading(seconds), period, kept_days, *amounts)


def _fading(seconds: list[int]) -> bytes:
    total, step = max(sum(seconds), 1), FADING_STEP_SECONDS
    expired = islice(accumulate(seconds), step - 1, None, step)
    return bytes(255 - min(max(count, 0), total) * 255 // total for count in expired)


def _amount(limit: Cap | Rate) -> int:
    return limit.nanos if isinstance(limit, Cap) else limit.limit


def _period(limit: Cap | Rate, periods: tuple[int, int]) -> int:
    return periods[limit.period == MONTH] if isinstance(limit, Cap) else 0


def _figures(limit: Cap | Rate, periods: tuple[int, int]) -> tuple[int, int]:
    """This node's use of a limit, without and with holds. Call it under the board's lock."""
    if isinstance(limit, Rate):
        count = limit.window.count(int(time.monotonic()))
        return count, count
    account, spent = limit.account, sum(limit.account.spent)
    before = account.start_of(limit.period, _period(limit, periods), spent)
    return spent - before, max(sum(account.committed), spent) - before
