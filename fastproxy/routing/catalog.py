"""The compiled form of a configuration: what `decide` works on."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar

from xxhash import xxh3_64_intdigest

from fastproxy.config.prices import Price
from fastproxy.config.rules import Rule as WrittenRule
from fastproxy.config.schema import Policy
from fastproxy.routing.screen import Screen

if TYPE_CHECKING:
    from fastproxy.routing.facts import Facts
    from fastproxy.routing.view import View

Test = Callable[["Facts", "View"], bool]


def identity_of(label: str) -> int:
    """The same in every process and snapshot. Compiled code keeps 62 bits in a register."""
    return int(xxh3_64_intdigest(label.encode())) >> 2


@dataclass(frozen=True, eq=False)
class Backend:
    index: int
    """Its place in `Table.backends`, by which others find their own data about it."""
    model: str
    provider: str
    upstream_model: str
    price: Price
    is_local: bool
    is_timed: bool
    """Whether some policy wants its latency."""
    origin: int
    """See `homes.origin_of`."""


Choice = TypeVar("Choice")


class Option(Generic[Choice]):
    """One thing that a policy can choose: a model's backend, or a pool's member."""

    def __init__(
        self, choice: Choice, weight: float, backends: tuple[Backend, ...], label: str
    ) -> None:
        """`label` holds its name and its group's."""
        self.choice = choice
        self.weight = weight
        self.backends = backends
        self.name = label.encode()
        self.identity = identity_of(label)


class Group(Generic[Choice]):
    def __init__(
        self, index: int, name: str, policy: Policy, options: tuple[Option[Choice], ...]
    ) -> None:
        self.index = index
        """Its place in `Table.groups`."""
        self.name = name
        self.identity = identity_of(name)
        self.policy = policy
        self.options = options
        self.has_spares = not all(option.weight for option in options)


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    backends: tuple[Backend, ...]
    """Those whose provider is enabled and has its secrets."""
    group: Group[Backend]
    context: int | None
    tier: int | None
    capabilities: frozenset[str]


@dataclass(frozen=True, eq=False)
class Auto:
    models: tuple[Model, ...]
    """Those that have a tier."""
    one_backend_per_provider: tuple[Backend, ...]
    pressure_steps: tuple[tuple[float, int], ...]
    """From what percentage of a budget, which tier is the cap."""
    local_first: bool
    default_profile: str
    identity: int


Pool = Group[Model]
Targets = tuple[Model | Pool | Auto, ...]


def models_in(targets: Targets) -> tuple[Model, ...]:
    models: list[Model] = []
    for target in targets:
        if isinstance(target, Model):
            models.append(target)
        elif isinstance(target, Auto):
            models += target.models
        else:
            models += [option.choice for option in target.options]
    return tuple(dict.fromkeys(models))


def models_beside_auto(targets: Targets) -> tuple[Model, ...]:
    return models_in(tuple(target for target in targets if not isinstance(target, Auto)))


@dataclass(frozen=True, eq=False)
class Rule:
    """A rule, or what stands in for one: a fallback, or a name asked for directly."""

    route: str
    index: int | None
    concerns: Test
    """The conditions that are the same for all of an audience's streamed or plain requests."""
    matches: Test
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
class Grants:
    """What a set of roles allows. Principals with the same roles share one."""

    models: frozenset[str]
    frontend_models: frozenset[str]
    direct: bool
    priority: int


@dataclass(frozen=True, eq=False)
class Caller:
    name: str | None
    """None when the gateway is anonymous."""
    roles: frozenset[str]
    grants: Grants
    audience: Hashable
    """Equal for callers that no rule can tell apart."""
    key_id: str | None = None
    """Of the minted key that it came with."""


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
    screen: Screen
