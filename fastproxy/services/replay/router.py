"""One configuration, ready to decide recorded requests."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fastproxy.config.prices import Price
from fastproxy.config.schema import Config
from fastproxy.dialects.endpoints import ENDPOINTS
from fastproxy.errors import Refusal
from fastproxy.routing.balancing.backends import order_backends
from fastproxy.routing.catalog import Backend, Group, Model
from fastproxy.routing.compiler import compile_table
from fastproxy.routing.decide import Decision, decide
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import Fleet, FleetState
from fastproxy.routing.table import Predicate, Rule, Table, all_pass
from fastproxy.routing.view import View
from fastproxy.services.replay.recorded import RecordedFacts, Recording
from fastproxy.state.row import Row

Windows = Mapping[tuple[str, str], int]
"""The context windows that engines report, by provider and upstream model name."""

_OVERLOADED = 2**53
_TEXT_PATHS = {each.path for each in ENDPOINTS.values() if each.generates_text}


class _Fleet(View):
    """A simulated fleet, which is healthy and either idle or overloaded."""

    def __init__(self, table: Table, windows: Windows) -> None:
        super().__init__(table)
        self.requests = self.current_load = 0
        self.was_asked_for_load = False
        self._windows = windows
        self._state = FleetState(self)

    def load(self, backend: Backend) -> int:
        self.was_asked_for_load = True
        return self.current_load

    def window(self, model: Model) -> int | None:
        if model.context or not self._windows:
            return model.context
        reported = (self._windows.get((b.provider, b.upstream_model)) for b in model.backends)
        return min(filter(None, reported), default=None)

    def turn(self, group: Group[Any]) -> int:
        return self.requests

    def state(self) -> FleetState:
        return self._state


class Router:
    def __init__(
        self, config: Config, windows: Windows, config_of: Callable[[int], Config | None]
    ) -> None:
        table = compile_table(config, {n for n, each in config.providers.items() if each.enabled})
        self.assumed: set[str] = set()
        """The facts that had to be assumed for the latest row."""
        self.unfired: dict[tuple[str, int], Rule] = {}
        self._config = config
        self._config_of = config_of
        self._fleet = _Fleet(table, windows)
        self._recordings: dict[int, Recording] = {}
        self._projects = {name: each.project for name, each in config.principals.items()}
        self._prices = {(b.model, b.provider): b.price for b in table.backends}
        self._facts: Facts | None = None
        for entry in table.entries.values():
            entry.rules = tuple(self._watched(entry.name, rule) for rule in entry.rules)
            self.unfired |= {(entry.name, index): rule for index, rule in enumerate(entry.rules)}

    def decide(self, row: Row, number: int, is_busy: bool = False) -> Decision:
        fleet = self._fleet
        self.assumed.clear()
        caller = fleet.table.anonymous or fleet.table.callers.get(row.principal or "")
        if caller is None:
            return _refused(401, "invalid_api_key")
        recording = self._recordings.get(version := row.snapshot_version)
        if recording is None:
            recording = Recording(self._config_of(version), self._config)
            self._recordings[version] = recording
        facts = RecordedFacts(row, caller, recording, self.assumed, row.endpoint in _TEXT_PATHS)
        facts.project = self._projects.get(caller.name or "")
        if facts.project is None and row.project and not row.project_pays:
            facts.project = row.project
            if self._config.projects and row.project not in self._config.projects:
                return _refused(400, "unknown_project")
        self._facts = facts
        fleet.requests, fleet.current_load = number, _OVERLOADED if is_busy else 0
        return decide(facts, fleet)

    def known_price(self, model: str, provider: str | None) -> Price | None:
        return self._prices.get((model, provider or ""))

    def price(self, model: Model, row: Row) -> Price | None:
        """The price at the backend that served the latest row, or else at the first choice."""
        if price := self.known_price(model.name, row.provider):
            return price
        assert self._facts is not None
        options = order_backends(model, (), self._facts, self._fleet)
        return options[0].choice.price if options else None

    def _watched(self, frontend: str, rule: Rule) -> Rule:
        def watched(facts: Facts, view: Fleet) -> bool:
            self._fleet.was_asked_for_load = False
            if is_match := all_pass(rule.matches, facts, view):
                self.unfired.pop((frontend, rule.index or 0), None)
            if rule.ceiling is not None and self._fleet.was_asked_for_load:
                self.assumed.add("max_inflight_per_backend")
            return is_match

        return replace(rule, matches=(_Calling(watched),))


class _Calling(Predicate):
    def __init__(self, function: Callable[[Facts, Fleet], bool]) -> None:
        self._function = function

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        return self._function(facts, fleet)


def _refused(status: int, code: str) -> Decision:
    return Decision(None, [], refusal=Refusal(status, code, ""))
