"""Going through the ledger, and adding up what would have been different."""

import time
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

from fastproxy.config.schema import Config
from fastproxy.routing.catalog import Model
from fastproxy.routing.decide import Decision
from fastproxy.services.replay.recorded import ASSUMPTIONS
from fastproxy.services.replay.router import Router, Windows
from fastproxy.services.times import timestamp
from fastproxy.services.usage.reports import usd
from fastproxy.state.ledger.blocks import count_between, page_of_rows
from fastproxy.state.ledger.database import reading
from fastproxy.state.row import Row
from fastproxy.state.store import Store

SERVED = "served"
_PAGE_ROWS = 5000
_MOVES_LISTED = 50
_ROUTING_ERRORS = frozenset(
    """
    denied_by_rule no_route no_provider no_viable_model model_not_found model_not_granted
    direct_not_allowed local_only provider_forbidden max_cost_exceeded
    """.split()  # noqa: SIM905
)


class Replay:
    """A replay of the ledger's rows under a candidate configuration.

    A row whose decision differs from what happened is decided under the live configuration too, so
    that outages and earlier changes don't count as changes.
    """

    def __init__(
        self,
        ledger: Path,
        store: Store,
        candidate: Config,
        start: float,
        end: float,
        windows: Windows,
    ) -> None:
        @cache
        def config_of(version: int) -> Config | None:
            with store.reading() as txn:
                snapshot = txn.snapshot(version) or (
                    txn.candidate() if version > txn.version() else None
                )
            return Config.model_validate(snapshot.document) if snapshot else None

        with store.reading() as txn:
            self._version = txn.version()
        self._ledger = ledger
        self._start = start
        self._end = self._until = min(end, time.time())
        self._live = Router(config_of(self._version) or Config(), windows, config_of)
        self._candidate = Router(candidate, windows, config_of)
        self._counts: Counter[str] = Counter()
        self._moves: dict[str, Counter[tuple[str | None, str | None]]] = {
            kind: Counter() for kind in ("route", "model", "outcome")
        }
        self._denied: Counter[tuple[str | None, str]] = Counter()
        self._assumed: Counter[str] = Counter()
        self._recorded_cost = self._cost_before = self._cost_after = 0
        self.done = 0
        with reading(ledger) as connection:
            self.total = count_between(connection, {}, start, self._end)

    def advance(self) -> bool:
        """Replays a page of rows. False if there was none left."""
        with reading(self._ledger) as connection:
            rows = page_of_rows(connection, {}, self._start, self._until, _PAGE_ROWS)
        for row in rows:
            self.done += 1
            if row.original or (row.route is None and row.error not in _ROUTING_ERRORS):
                self._counts["skipped"] += 1  # A shadow, or one that was refused before routing.
            else:
                self._replay(row)
        if rows:
            self._until = rows[-1].time
        return bool(rows)

    def _replay(self, row: Row) -> None:
        live, candidate, number = self._live, self._candidate, self.done
        after = candidate.decide(row, number)
        self._recorded_cost += row.cost or 0
        is_of_live = row.snapshot_version == self._version
        if is_of_live and _repeats(after, row) and _model(after) == (row.model or _model(after)):
            self._cost_before += row.cost or 0
            self._cost_after += self._cost(candidate, after.chain, row, row.cost)
        else:
            before = live.decide(row, number)
            if before.route != row.route and "max_inflight_per_backend" in live.assumed:
                is_busy = live.decide(row, number, is_busy=True).route == row.route
                before = live.decide(row, number, is_busy)
                after = candidate.decide(row, number, is_busy)
            if is_of_live and not _repeats(before, row):
                self._counts["not_reproduced"] += 1
            self._compare(row, before, after)
        if candidate.assumed:
            self._assumed.update(candidate.assumed)

    def _compare(self, row: Row, before: Decision, after: Decision) -> None:
        pairs = {
            "route": (before.route, after.route),
            "model": (_model(before), _model(after)),
            "outcome": (_outcome(before), _outcome(after)),
        }
        changed = [kind for kind, (old, new) in pairs.items() if old != new]
        for kind in changed:
            self._moves[kind][pairs[kind]] += 1
        self._counts["changed"] += bool(changed)
        if after.refusal and not before.refusal:
            self._denied[row.principal, _outcome(after)] += 1
        if after.chain and not (row.attempts or row.cache or before.chain):
            self._counts["unpriced"] += 1  # The request was refused, so its usage is unknown.
        chains, paid = [before.chain, after.chain], None
        served = [[model for model in chain if model.name == row.model] for chain in chains]
        if not changed and all(served) and row.snapshot_version == self._version:
            chains, paid = served, row.cost  # A pool or a failover would have led there again.
        self._cost_before += self._cost(self._live, chains[0], row, paid)
        self._cost_after += self._cost(self._candidate, chains[1], row, paid)

    def _cost(self, router: Router, chain: list[Model], row: Row, paid: int | None) -> int:
        """A row's cost on `chain`. At an unchanged price it is `paid`, maybe a reported cost."""
        if not chain or row.cache or not (row.prompt_tokens or row.completion_tokens):
            return 0
        model = chain[0]
        price = router.price(model, row)
        if paid is not None and price == self._live.known_price(model.name, row.provider):
            return paid
        tokens = row.prompt_tokens, row.completion_tokens, row.cached_tokens, row.cache_write_tokens
        cost = price and price.bill(*tokens, None, row.time)
        if cost is None and router is self._candidate:
            self._counts["unpriced"] += 1
        return cost or 0

    def report(self) -> dict[str, Any]:
        counts = self._counts
        return {
            "from": timestamp(self._start),
            "to": timestamp(self._end),
            "live_version": self._version,
            "requests": self.done - counts["skipped"],
            "skipped": counts["skipped"],
            "changed": counts["changed"],
            **{f"changed_{kind}": moves.total() for kind, moves in self._moves.items()},
            "moves": {
                kind: [
                    {"before": before, "after": after, "requests": count}
                    for (before, after), count in moves.most_common(_MOVES_LISTED)
                ]
                for kind, moves in self._moves.items()
            },
            "newly_denied": [
                {"principal": principal, "outcome": outcome, "requests": count}
                for (principal, outcome), count in self._denied.most_common()
            ],
            "rules_never_fired": [
                {"frontend_model": frontend, "rule_index": index, "tag": rule.tag}
                for (frontend, index), rule in self._candidate.unfired.items()
            ],
            "cost": {
                "recorded_usd": usd(self._recorded_cost),
                "before_usd": usd(self._cost_before),
                "after_usd": usd(self._cost_after),
                "change_usd": usd(self._cost_after - self._cost_before),
                "unpriced_requests": counts["unpriced"],
            },
            "not_judged": [
                {"condition": name, "requests": count, "assumption": ASSUMPTIONS[name]}
                for name, count in self._assumed.most_common()
            ],
            "not_reproduced": counts["not_reproduced"],
        }


def _repeats(decision: Decision, row: Row) -> bool:
    recorded = f"{row.status} {row.error}" if row.error in _ROUTING_ERRORS else SERVED
    return decision.route == row.route and _outcome(decision) == recorded


def _model(decision: Decision) -> str | None:
    return decision.chain[0].name if decision.chain else None


def _outcome(decision: Decision) -> str:
    refusal = decision.refusal
    return SERVED if refusal is None else f"{refusal.status} {refusal.code}"
