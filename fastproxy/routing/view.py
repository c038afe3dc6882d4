"""What routing may know about the fleet."""

from typing import Any

from fastproxy.routing.catalog import Backend, Group, Model, Table

HEALTHY, UNHEALTHY, DRAINED = 0, 1, 2
"""A backend's standing, best first."""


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

    def window(self, model: Model) -> int | None:
        return model.context

    def turn(self, group: Group[Any]) -> int:
        """How many requests the group has chosen for."""
        return 0

    def last_choice(self, group: Group[Any], conversation: int) -> int:
        """The identity of the option that last served a conversation, or some other number."""
        return 0
