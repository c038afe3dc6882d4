"""What routing may know about the fleet."""

import math
from typing import Any, Final

from mypy_extensions import mypyc_attr

from fastproxy.routing.catalog import Auto, Backend, Group, Model

HEALTHY: Final = 0
UNHEALTHY: Final = 1
DRAINED: Final = 2
"""A backend's health, best first."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Fleet:
    """The backends' state, read-only. In this base class every backend is healthy and idle."""

    def __init__(self, auto: Auto) -> None:
        self.auto = auto

    def health(self, backend: Backend) -> int:
        return HEALTHY

    def load(self, backend: Backend) -> int:
        return 0

    def latency(self, backend: Backend) -> float | None:
        """Recent seconds to the first token; None if it has not been measured lately."""
        return None

    def median_latency(self, backend: Backend) -> float | None:
        return None

    def status(self, backend: Backend) -> int:
        """See `balancing.status`."""
        return 0

    def holds(self, backend: Backend, block: int) -> bool:
        """Whether the backend's prefix cache is thought to hold a block."""
        return False

    def demand_for(self, block: int) -> tuple[int, int]:
        """What requests have lost by crowding onto a block since it was last copied to another
        engine, and how often it has been copied.
        """
        return 0, 0

    def window(self, model: Model) -> int | None:
        return model.context

    def turn(self, group: Group[Any]) -> int:
        """How many requests the group has chosen for."""
        return 0

    def last_choice(self, group: Group[Any], conversation: int) -> int:
        """The identity of the option that last served a conversation, or some other number."""
        return 0

    def session_choice(self, chooser: int, session: int) -> int:
        """The identity of what `chooser` last gave a session, or 0."""
        return 0

    def state(self) -> "FleetState":
        return FleetState(self)


class FleetState:
    """The fleet as `auto` sees it. It can be reused for as long as `basis` is the same."""

    def __init__(self, fleet: Fleet) -> None:
        auto = fleet.auto
        windows = list(map(fleet.window, auto.models))
        self.basis = windows, list(map(fleet.health, auto.backends))
        self.windows = [0, *sorted(set(filter(None, windows)))]
        self.shortlists: dict[tuple[Any, ...], Any] = {}
        """The selector's memo: a shortlist for each kind of request."""
        self._latencies: dict[Model, float] = {}

    def median_latencies(self, fleet: Fleet) -> dict[Model, float]:
        """Of each model's quickest backend; infinite if none has been measured."""
        if not self._latencies:
            for model in fleet.auto.models:
                medians = filter(None, map(fleet.median_latency, model.backends))
                self._latencies[model] = min(medians, default=math.inf)
        return self._latencies
