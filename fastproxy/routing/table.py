"""The routing table: the names that clients may ask for, and the rules behind each."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from mypy_extensions import mypyc_attr

from fastproxy.config.prices import Price
from fastproxy.config.rules import Rule as WrittenRule
from fastproxy.routing.callers import Caller
from fastproxy.routing.catalog import Auto, Backend, Group, Model, Pool, Targets
from fastproxy.routing.content.policy import ContentPolicy
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import Fleet


@mypyc_attr(allow_interpreted_subclasses=True)
class Predicate:
    """One condition of a rule. Compiled, a method costs a tenth of what a closure does."""

    def passes(self, facts: Facts, fleet: Fleet) -> bool:
        raise NotImplementedError


def all_pass(tests: tuple[Predicate, ...], facts: Facts, fleet: Fleet) -> bool:
    return all(test.passes(facts, fleet) for test in tests)


@dataclass(frozen=True, eq=False)
class Rule:
    """A rule, or what stands in for one: a fallback, or a name asked for directly."""

    route: str
    index: int | None
    concerns: tuple[Predicate, ...]
    """The conditions that are the same for all of an audience's streamed or plain requests."""
    matches: tuple[Predicate, ...]
    """The others."""
    written: WrittenRule | None = None
    targets: Targets = ()
    ceiling: int | None = None
    tag: str | None = None
    denial: tuple[int, str] | None = None
    jump: "Entry | None" = None


@dataclass(eq=False)
class Entry:
    """A name that a client may ask for. Jumps refer to entries, so `rules` is filled in last."""

    name: str
    fallback: Rule
    models: tuple[Model, ...]
    """All that it can reach."""
    is_frontend: bool = False
    is_alias: bool = False
    is_pinnable: bool = False
    prices: tuple[Price, ...] = ()
    rules: tuple[Rule, ...] = field(default=(), repr=False)
    rules_by_audience: tuple[dict[Hashable, tuple[Rule, ...]], ...] = field(
        default_factory=lambda: ({}, {}), repr=False
    )
    """For plain requests and for streamed ones, the rules that concern each audience met so far."""


@dataclass(frozen=True, eq=False)
class Table:
    entries: dict[str, Entry]
    wildcards: tuple[Entry, ...]
    """Longest first."""
    default: Entry | None
    backends: tuple[Backend, ...]
    groups: tuple[Group[Backend] | Pool, ...]
    callers: dict[str, Caller]
    anonymous: Caller | None
    auto: Auto
    content_policy: ContentPolicy
