"""A rule's conditions, as closures.

Each closure tests one thing and then calls the next, so a rule that fails on its first condition
costs one call. Matching builds nothing, and reads the clock only through the facts.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from operator import attrgetter
from typing import Final
from zoneinfo import ZoneInfo

from fastproxy.config.rules import MINUTES_A_DAY, RANGES, Rule
from fastproxy.config.selection import TASKS
from fastproxy.routing.auto.selector import select
from fastproxy.routing.catalog import Auto, Backend, Targets, models_beside_auto
from fastproxy.routing.eligibility import open_backends
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import HEALTHY, Fleet
from fastproxy.routing.table import Test

_THURSDAY: Final = 4  # The ISO weekday of Unix day 0.
_UNBOUNDED: Final = 2**61
_OF_THE_AUDIENCE: Final = ("principals", "roles", "stream")


@dataclass(frozen=True)
class Condition:
    field: str
    followed_by: Callable[[Test], Test]
    depends_on_the_moment: bool = False


def always(facts: Facts, fleet: Fleet) -> bool:
    return True


def never(facts: Facts, fleet: Fleet) -> bool:
    return False


def compile_conditions(rule: Rule, targets: Targets) -> tuple[Test, Test]:
    """A rule's two tests: `concerns` for the caller and streaming, `matches` for the rest."""
    concerns: Test = always
    matches: Test = always
    for condition in reversed(list(conditions_of(rule, targets))):
        if condition.field in _OF_THE_AUDIENCE:
            concerns = condition.followed_by(concerns)
        else:
            matches = condition.followed_by(matches)
    return concerns, matches


def conditions_of(rule: Rule, targets: Targets) -> Iterator[Condition]:
    """A rule's conditions, cheapest first, so that a costly fact is read only when it decides."""
    if rule.principals:
        yield Condition("principals", partial(_principals, frozenset(rule.principals)))
    if rule.roles:
        yield Condition("roles", partial(_roles, frozenset(rule.roles)))
    if rule.stream is not None:
        yield Condition("stream", partial(_stream, rule.stream))
    for name, value in rule.headers.items():
        yield Condition("headers", partial(_header, name.lower(), value))
    if rule.days or rule.after or rule.before:
        clock = local_clock(rule)
        if rule.days:
            yield Condition("days", partial(_days, clock, frozenset(rule.days)), True)
        if rule.after or rule.before:
            field = "/".join(name for name in ("after", "before") if getattr(rule, name))
            yield Condition(field, partial(_hours, clock, *rule.minutes), True)
    for quantity in RANGES:
        low, high = rule.bounds(quantity)
        within = _WITHIN.get(quantity) or partial(_within, quantity)
        if low is not None:
            yield Condition(f"min_{quantity}", partial(within, low, _UNBOUNDED))
        if high is not None:
            yield Condition(f"max_{quantity}", partial(within, 0, high))
    if rule.class_:
        yield Condition("class", partial(_task if rule.class_ in TASKS else _class, rule.class_))
    if ceiling := rule.max_inflight_per_backend:
        yield Condition("max_inflight_per_backend", partial(_room, targets, ceiling), True)


def has_room(backends: Iterable[Backend], ceiling: int, fleet: Fleet) -> bool:
    for backend in backends:
        if fleet.load(backend) < ceiling and fleet.health(backend) == HEALTHY:
            return True
    return False


def local_clock(rule: Rule) -> Callable[[float], int]:
    """Takes Unix time to minutes since the epoch on the rule's local clock."""
    if rule.timezone:
        return _zone_clock(rule.timezone)
    offset = rule.utc_offset_minutes or 0
    return lambda now: int(now // 60) + offset


@cache
def _zone_clock(name: str) -> Callable[[float], int]:
    zone = ZoneInfo(name)
    known_minute: int | None = None
    offset = 0

    def local_minute(now: float) -> int:
        nonlocal known_minute, offset
        minute = int(now // 60)
        if minute != known_minute:  # Asking the zone builds a datetime, so once a minute will do.
            shift = datetime.fromtimestamp(now, zone).utcoffset()
            known_minute, offset = minute, int(shift.total_seconds() // 60) if shift else 0
        return minute + offset

    return local_minute


def _principals(names: frozenset[str], then: Test) -> Test:
    return lambda facts, fleet: facts.caller.name in names and then(facts, fleet)


def _roles(names: frozenset[str], then: Test) -> Test:
    has_none = names.isdisjoint
    return lambda facts, fleet: not has_none(facts.caller.roles) and then(facts, fleet)


def _stream(wanted: bool, then: Test) -> Test:
    return lambda facts, fleet: facts.stream is wanted and then(facts, fleet)


def _header(name: str, value: str, then: Test) -> Test:
    return lambda facts, fleet: facts.headers.get(name) == value and then(facts, fleet)


def _task(name: str, then: Test) -> Test:
    return lambda facts, fleet: facts.task.name == name and then(facts, fleet)


def _class(name: str, then: Test) -> Test:
    return lambda facts, fleet: facts.prompt_class == name and then(facts, fleet)


def _within(quantity: str, low: float, high: float, then: Test) -> Test:
    read = attrgetter(quantity)

    def within(facts: Facts, fleet: Fleet) -> bool:
        value = read(facts)
        return value is not None and low <= value <= high and then(facts, fleet)

    return within


# The three usual quantities have closures of their own, which take a third less time.


def _prompt_within(low: float, high: float, then: Test) -> Test:
    def within(facts: Facts, fleet: Fleet) -> bool:
        value = facts.prompt_tokens
        return value is not None and low <= value <= high and then(facts, fleet)

    return within


def _cap_within(low: float, high: float, then: Test) -> Test:
    def within(facts: Facts, fleet: Fleet) -> bool:
        value = facts.max_tokens
        return value is not None and low <= value <= high and then(facts, fleet)

    return within


def _cost_within(low: float, high: float, then: Test) -> Test:
    def within(facts: Facts, fleet: Fleet) -> bool:
        value = facts.request_cost_micros
        return value is not None and low <= value <= high and then(facts, fleet)

    return within


_WITHIN: dict[str, Callable[..., Test]] = {
    "prompt_tokens": _prompt_within,
    "max_tokens": _cap_within,
    "request_cost_micros": _cost_within,
}


def _days(clock: Callable[[float], int], days: frozenset[int], then: Test) -> Test:
    listed = frozenset((day - _THURSDAY) % 7 for day in days)
    return lambda facts, fleet: (
        clock(facts.now) // MINUTES_A_DAY % 7 in listed and then(facts, fleet)
    )


def _hours(clock: Callable[[float], int], start: int, end: int, then: Test) -> Test:
    length = end - start if end > start else end - start + MINUTES_A_DAY
    return lambda facts, fleet: (
        (clock(facts.now) - start) % MINUTES_A_DAY < length and then(facts, fleet)
    )


def _room(targets: Targets, ceiling: int, then: Test) -> Test:
    named = models_beside_auto(targets)
    has_auto = any(isinstance(target, Auto) for target in targets)

    def room(facts: Facts, fleet: Fleet) -> bool:
        # Capacity that this request may not use must not make the rule match.
        if facts.spilled and targets in facts.spilled:
            return False
        granted = facts.caller.grants.models
        any_allowed = any_room = False
        for model in (*named, *select(facts, fleet, None)[0]) if has_auto else named:
            backends = open_backends(model, facts)
            if model.name in granted and (backends or not model.backends):
                if has_room(backends, ceiling, fleet):
                    return then(facts, fleet)
                any_allowed = True
            elif not facts.is_restricted and has_room(backends, ceiling, fleet):
                any_room = True
        return any_room and not any_allowed and then(facts, fleet)

    return room
