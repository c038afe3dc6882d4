"""What a request can be routed to: models, their backends, pools and `auto`."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean
from typing import Generic, TypeVar

from xxhash import xxh3_64_intdigest

from fastproxy.config.pricelist import WildcardPrices
from fastproxy.config.prices import Price
from fastproxy.config.schema import Policy


def identity_of(label: str) -> int:
    """The same in every process and snapshot. Compiled code keeps 62 bits in a register."""
    return int(xxh3_64_intdigest(label.encode())) >> 2


def server_name(provider: str, endpoint_address: str | None) -> str:
    """A server has its own load, health and cache: a provider, or one discovered endpoint of it."""
    return provider if endpoint_address is None else f"{provider}\n{endpoint_address}"


def server_label(server: str) -> str:
    """A server's name for people."""
    return server.replace("\n", " at ")


@dataclass(frozen=True, eq=False)
class Backend:
    """A model at one server."""

    index: int
    """Its place in `Table.backends`, by which others find their own data about it."""
    model: str
    provider: str
    upstream_model: str
    price: Price
    wildcard_prices: WildcardPrices | None
    is_local: bool
    is_timed: bool
    """Whether some policy wants its latency."""
    origin: int
    """See `origins.origin_of`."""
    endpoint_address: str | None
    """`host:port`, if it was discovered."""
    server: str
    is_own: bool
    """Whether it is taken for an engine even without metrics: it is local, or was discovered."""
    placed_by: str | None
    """The model or pool whose `cache-affinity` compares it with others, if one does."""

    def price_for(self, wildcard_match: str) -> Price:
        prices = self.wildcard_prices
        return self.price if prices is None else prices.price_for(wildcard_match)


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
        self,
        index: int,
        name: str,
        policy: Policy,
        options: list[Option[Choice]],
        splits_requests: bool = False,
    ) -> None:
        self.index = index
        """Its place in `Table.groups`."""
        self.name = name
        self.identity = identity_of(name)
        self.policy = policy
        self.options = options
        self.splits_requests = splits_requests
        weights = [option.weight for option in options]
        self.has_spares = not all(weights)
        self.mean_weight = fmean(list(filter(None, weights)) or [1])
        self._weights_so_far = list(accumulate(weights))

    def place_at(self, draw: float) -> int:
        """An index into `options`. Over draws from 0 to 1, each comes up by its weight."""
        return bisect_right(self._weights_so_far, draw * self._weights_so_far[-1])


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
    backends: tuple[Backend, ...]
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
