"""The fleet as it is now, for routing to read."""

from collections.abc import Mapping, Set
from time import monotonic
from typing import Any, Final

from fastproxy.config.schema import Config
from fastproxy.routing.catalog import Backend, Group, Model, Option
from fastproxy.routing.fleet import DRAINED, HEALTHY, UNHEALTHY, FleetState
from fastproxy.routing.table import Table
from fastproxy.routing.view import View
from fastproxy.state.board import Board
from fastproxy.state.cells import ProviderCells

# Looking over 50 models takes longer than the rest of a request, so `auto` does it only this often.
_FLEET_STATE_SECONDS: Final = 0.05


class LiveView(View):
    def __init__(
        self, table: Table, config: Config, version: int, board: Board, drained: Set[str]
    ) -> None:
        super().__init__(table)
        self.drained = drained
        self._sessions = board.sessions
        self.session_seconds = config.routing.session_ttl_seconds
        self._state: FleetState | None = None
        self._state_until = 0.0
        self._state_drained: Set[str] = frozenset()
        self._turns = board.turns
        self._affinity = board.affinity
        self._affinity_mask = len(board.affinity) - 1
        with board.claiming():
            self.providers: Mapping[str, ProviderCells] = {
                name: board.provider(name, version) for name in config.providers
            }
            self.backends = [
                board.backend(
                    f"{b.provider} {config.providers[b.provider].base_url} {b.upstream_model}",
                    version,
                )
                for b in table.backends
            ]
            self.counter_rows = {
                (b.model, b.provider): board.counter_row(f"{b.model}\n{b.provider}", version)
                for b in table.backends
            }
            self._turn_rows = [board.turn_row(group.name, version) for group in table.groups]

    def health(self, backend: Backend) -> int:
        if backend.provider in self.drained:
            return DRAINED
        return UNHEALTHY if self.providers[backend.provider].is_unhealthy() else HEALTHY

    def load(self, backend: Backend) -> int:
        return self.providers[backend.provider].load()

    def latency(self, backend: Backend) -> float | None:
        return self.backends[backend.index].latency()

    def median_latency(self, backend: Backend) -> float | None:
        return self.backends[backend.index].median_latency()

    def session_choice(self, chooser: int, session: int) -> int:
        return self._sessions.choice(chooser ^ session)

    def choice(self, key: int) -> int:
        return self._sessions.choice(key)

    def state(self) -> FleetState:
        state, now = self._state, monotonic()
        if state is None or now > self._state_until or self.drained != self._state_drained:
            before, state = state, FleetState(self)
            if before is not None and before.basis == state.basis:
                state.shortlists = before.shortlists
            self._state, self._state_until = state, now + _FLEET_STATE_SECONDS
            self._state_drained = frozenset(self.drained)
        return state

    def window(self, model: Model) -> int | None:
        smallest = model.context
        if smallest is None:
            for backend in model.backends:
                if (window := self.backends[backend.index].window()) and window < (
                    smallest or window + 1
                ):
                    smallest = window
        return smallest

    def turn(self, group: Group[Any]) -> int:
        return self._turns[self._turn_rows[group.index]]

    def last_choice(self, group: Group[Any], conversation: int) -> int:
        # One cell holds key and choice XORed. Another conversation's cell then decodes to no
        # option at all, and there is no second cell that a reader could catch out of step.
        key = conversation ^ group.identity
        return self._affinity[key & self._affinity_mask] ^ key

    # Only a worker that is dispatching calls these.

    def take_turn(self, group: Group[Any]) -> None:
        """Not locked: a turn lost to a race repeats one choice."""
        self._turns[self._turn_rows[group.index]] += 1

    def remember_choice(self, group: Group[Any], conversation: int, option: Option[Any]) -> None:
        key = conversation ^ group.identity
        self._affinity[key & self._affinity_mask] = key ^ option.identity

    def remember(self, choices: Mapping[int, int]) -> None:
        for key, choice in choices.items():
            self._sessions.remember(key, choice, self.session_seconds)


class IdleView(View):
    """Every backend healthy and idle, but with the windows, latencies and sessions as they are."""

    def __init__(self, live: LiveView) -> None:
        super().__init__(live.table)
        self._live = live

    def window(self, model: Model) -> int | None:
        return self._live.window(model)

    def median_latency(self, backend: Backend) -> float | None:
        return self._live.median_latency(backend)

    def session_choice(self, chooser: int, session: int) -> int:
        return self._live.session_choice(chooser, session)
