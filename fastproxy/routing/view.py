"""What routing may know about the fleet."""

import math
from typing import TYPE_CHECKING, Any

from mypy_extensions import mypyc_attr

from fastproxy.routing.catalog import Backend, Group, Model, Table

if TYPE_CHECKING:
    from fastproxy.routing.shortlist import Shortlist

HEALTHY, UNHEALTHY, DRAINED = 0, 1, 2
"""A backend's standing, best first."""


@mypyc_attr(allow_interpreted_subclasses=True)
class View:
    """Read-only. This base is a fleet in which every backend is healthy and idle."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def standing(self, backend: Backend) -> int:
        return HEALTHY

    def load(self, backend: Backend) -> int:
        return 0

    def latency(self, backend: Backend) -> float | None:
        """Recent seconds to the first token; None if it has not been measured lately."""
        return None

    def median_latency(self, backend: Backend) -> float | None:
        return None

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

    def outlook(self) -> "Outlook":
        return Outlook(self)


class Outlook:
    """The fleet as `auto` sees it. A view may hand out the same one while `basis` holds."""

    def __init__(self, view: View) -> None:
        auto = view.table.auto
        windows = list(map(view.window, auto.models))
        self.basis = windows, list(map(view.standing, auto.one_backend_per_provider))
        self.windows = [0, *sorted(set(filter(None, windows)))]
        self.shortlists: dict[tuple[Any, ...], Shortlist] = {}
        self._latencies: dict[Model, float] = {}

    def median_latencies(self, view: View) -> dict[Model, float]:
        """Of each model's quickest backend; infinite if none has been measured."""
        if not self._latencies:
            for model in view.table.auto.models:
                medians = filter(None, map(view.median_latency, model.backends))
                self._latencies[model] = min(medians, default=math.inf)
        return self._latencies
