"""What a request can be routed to: models, their backends, pools and `auto`."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from xxhash import xxh3_64_intdigest

from fastproxy.config.prices import Price
from fastproxy.config.schema import Policy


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
    """See `origins.origin_of`."""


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
