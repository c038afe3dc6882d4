"""A rule's conditions, as tests.

Matching builds nothing, and reads the clock only through the facts.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final

from fastproxy.config.rules import MINUTES_A_DAY, RANGES, Rule
from fastproxy.config.selection import TASKS
from fastproxy.routing.auto.selector import select
from fastproxy.routing.catalog import Auto, Backend, Targets, models_beside_auto
from fastproxy.routing.eligibility import open_backends
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import HEALTHY, Fleet
from fastproxy.routing.rules.clock import LocalClock
from fastproxy.routing.table import Predicate

_THURSDAY: Final = 4  # The ISO weekday of Unix day 0.
_UNBOUNDED: Final = 2**61
_OF_THE_AUDIENCE: Final = ("principals", "roles", "stream")


@dataclass(frozen=True)
class Condition:
    field: str
    test: Predicate
    depends_on_the_moment: bool = False


class Never(Predicate):
    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        return False


def compile_conditions(
    rule: Rule, targets: Targets
) -> tuple[tuple[Predicate, ...], tuple[Predicate, ...]]:
    """A rule's tests: `concerns` for the caller and streaming, and `matches` for the rest."""
    conditions = list(conditions_of(rule, targets))
    concerns = tuple(each.test for each in conditions if each.field in _OF_THE_AUDIENCE)
    matches = tuple(each.test for each in conditions if each.field not in _OF_THE_AUDIENCE)
    return concerns, matches


def conditions_of(rule: Rule, targets: Targets) -> Iterator[Condition]:
    """A rule's conditions, cheapest first, so that a costly fact is read only when it decides."""
    if rule.principals:
        yield Condition("principals", _Principals(frozenset(rule.principals)))
    if rule.roles:
        yield Condition("roles", _Roles(frozenset(rule.roles)))
    if rule.stream is not None:
        yield Condition("stream", _Stream(rule.stream))
    for name, value in rule.headers.items():
        yield Condition("headers", _Header(name.lower(), value))
    if rule.days or rule.after or rule.before:
        clock = LocalClock(rule)
        if rule.days:
            yield Condition("days", _Days(clock, rule.days), True)
        if rule.after or rule.before:
            field = "/".join(name for name in ("after", "before") if getattr(rule, name))
            yield Condition(field, _Hours(clock, *rule.minutes), True)
    for quantity in RANGES:
        low, high = rule.bounds(quantity)
        within = _WITHIN.get(quantity, _Within)
        if low is not None:
            yield Condition(f"min_{quantity}", within(quantity, low, _UNBOUNDED))
        if high is not None:
            yield Condition(f"max_{quantity}", within(quantity, 0, high))
    if rule.class_:
        yield Condition("class", (_Task if rule.class_ in TASKS else _Class)(rule.class_))
    if ceiling := rule.max_inflight_per_backend:
        yield Condition("max_inflight_per_backend", _HasCapacity(targets, ceiling), True)


def has_room(backends: Iterable[Backend], ceiling: int, fleet: Fleet) -> bool:
    for backend in backends:
        if fleet.load(backend) < ceiling and fleet.health(backend) == HEALTHY:
            return True
    return False


class _Principals(Predicate):
    def __init__(self, names: frozenset[str]) -> None:
        self._names = names

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        return facts.caller.name in self._names


class _Roles(Predicate):
    def __init__(self, names: frozenset[str]) -> None:
        self._names = names

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        return not self._names.isdisjoint(facts.caller.roles)


class _Stream(Predicate):
    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        return facts.stream == self._wanted


class _Header(Predicate):
    def __init__(self, name: str, value: str) -> None:
        self._name = name
        self._value = value

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        return facts.headers.get(self._name) == self._value


class _Task(Predicate):
    def __init__(self, name: str) -> None:
        self._name = name

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        return facts.task.name == self._name


class _Class(Predicate):
    def __init__(self, name: str) -> None:
        self._name = name

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        return facts.prompt_class == self._name


class _Within(Predicate):
    def __init__(self, quantity: str, low: float, high: float) -> None:
        self._quantity = quantity
        self._low = low
        self._high = high

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        value = getattr(facts, self._quantity)
        return value is not None and self._holds(value)

    def _holds(self, value: float) -> bool:
        return self._low <= value <= self._high


# The three usual quantities have classes of their own, which read the fact directly.


class _PromptWithin(_Within):
    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        value = facts.prompt_tokens
        return value is not None and self._holds(value)


class _CapWithin(_Within):
    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        value = facts.max_tokens
        return value is not None and self._holds(value)


class _CostWithin(_Within):
    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        value = facts.request_cost_micros
        return value is not None and self._holds(value)


_WITHIN: Final[dict[str, type[_Within]]] = {
    "prompt_tokens": _PromptWithin,
    "max_tokens": _CapWithin,
    "request_cost_micros": _CostWithin,
}


class _Days(Predicate):
    def __init__(self, clock: LocalClock, days: Iterable[int]) -> None:
        self._clock = clock
        self._days = frozenset((day - _THURSDAY) % 7 for day in days)

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        return self._clock.minute(facts.now) // MINUTES_A_DAY % 7 in self._days


class _Hours(Predicate):
    def __init__(self, clock: LocalClock, start: int, end: int) -> None:
        self._clock = clock
        self._start = start
        self._length = end - start if end > start else end - start + MINUTES_A_DAY

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        return (self._clock.minute(facts.now) - self._start) % MINUTES_A_DAY < self._length


class _HasCapacity(Predicate):
    def __init__(self, targets: Targets, ceiling: int) -> None:
        self._targets = targets
        self._ceiling = ceiling
        self._named = models_beside_auto(targets)
        self._has_auto = any(isinstance(target, Auto) for target in targets)

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        # Capacity that this request may not use must not make the rule match.
        if facts.spilled and self._targets in facts.spilled:
            return False
        granted = facts.caller.grants.models
        any_allowed = any_room = False
        models = self._named
        if self._has_auto:
            models += tuple(select(facts, fleet, None)[0])
        for model in models:
            backends = open_backends(model, facts)
            if model.name in granted and (backends or not model.backends):
                if has_room(backends, self._ceiling, fleet):
                    return True
                any_allowed = True
            elif not facts.is_restricted and has_room(backends, self._ceiling, fleet):
                any_room = True
        return any_room and not any_allowed
