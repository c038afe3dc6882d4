"""The fleet as it is now, for routing to read."""

from collections import Counter
from collections.abc import Mapping, Set
from time import monotonic
from typing import Any, Final

from fastproxy.config.schema import Config
from fastproxy.routing.balancing.status import has_metrics, pack_status
from fastproxy.routing.catalog import Backend, Group, Model, identity_of
from fastproxy.routing.fleet import DRAINED, HEALTHY, UNHEALTHY, FleetState
from fastproxy.routing.table import Table
from fastproxy.routing.view import View
from fastproxy.state.board import Board
from fastproxy.state.cells import ServerCells
from fastproxy.state.engines import EngineCells

# Looking over 50 models takes longer than the rest of a request, so `auto` does it only this often.
_FLEET_STATE_SECONDS: Final = 0.05


def is_drained(backend: Backend, drained: Set[str]) -> bool:
    return backend.provider in drained or backend.server in drained


class LiveView(View):
    def __init__(
        self,
        table: Table,
        config: Config,
        version: int,
        board: Board,
        drained: Set[str],
        moved: Set[str] = frozenset(),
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
        self._statuses = board.statuses
        self._prefixes = board.prefixes
        # Rows of what has longest been unused are reused first, and endpoints change on their own.
        self.edition = edition = version + board.listings.generation
        with board.claiming():
            names = [*config.providers, *(backend.server for backend in table.backends)]
            self.engines = {
                name: board.engine(f"{name}\ncandidate" if name in moved else name, edition)
                for name in dict.fromkeys(names)
            }
            self.servers: Mapping[str, ServerCells] = {
                name: engine.server for name, engine in self.engines.items()
            }
            self.backends = [
                board.backend(
                    f"{b.server} {config.providers[b.provider].base_url} {b.upstream_model}",
                    edition,
                )
                for b in table.backends
            ]
            self.counter_rows = {
                (b.model, b.provider): board.counter_row(f"{b.model}\n{b.provider}", version)
                for b in table.backends
            }
            self._turn_rows = [board.turn_row(group.name, version) for group in table.groups]
            sizes = Counter([b.placed_by for b in table.backends if b.placed_by is not None])
            self.speeds = {name: board.usual_speed(name, n, version) for name, n in sizes.items()}
        # By a backend's index.
        self._engines = [self.engines[backend.server] for backend in table.backends]
        self._rows = [engine.server.row for engine in self._engines]
        self._salts = [identity_of(backend.upstream_model) for backend in table.backends]

    def health(self, backend: Backend) -> int:
        if self.drained and is_drained(backend, self.drained):
            return DRAINED
        at = backend.index
        is_out = self._engines[at].server.is_unhealthy() or self.backends[at].is_ejected()
        return UNHEALTHY if is_out else HEALTHY

    def load(self, backend: Backend) -> int:
        return self._engines[backend.index].server.load()

    def status(self, backend: Backend) -> int:
        return self._statuses[self._rows[backend.index]]

    def holds(self, backend: Backend, block: int) -> bool:
        return self._engines[backend.index].cache.holds(block ^ self._salts[backend.index])

    def demand_for(self, block: int) -> tuple[int, int]:
        return self._prefixes.demand_for(block)

    def engine(self, backend: Backend) -> EngineCells:
        return self._engines[backend.index]

    def salt(self, backend: Backend) -> int:
        """What a backend's blocks are XORed with, since two models on a server share no cache."""
        return self._salts[backend.index]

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

    def note_demand(self, block: int, loss: int, copies: int) -> None:
        self._prefixes.note_demand(block, loss, copies)

    def remember_choice(self, key: int, choice: int) -> None:
        """`key` is a conversation's hash XORed with its group's identity."""
        self._affinity[key & self._affinity_mask] = key ^ choice

    def remember(self, choices: Mapping[int, int]) -> None:
        for key, choice in choices.items():
            self._sessions.remember(key, choice, self.session_seconds)

    def remember_for(self, key: int, choice: int, seconds: float) -> None:
        self._sessions.remember(key, choice, seconds)


class IdleView(View):
    """Every backend healthy and idle, but with the live windows, latencies, caches and sessions."""

    def __init__(self, live: LiveView) -> None:
        super().__init__(live.table)
        self._live = live

    def window(self, model: Model) -> int | None:
        return self._live.window(model)

    def median_latency(self, backend: Backend) -> float | None:
        return self._live.median_latency(backend)

    def status(self, backend: Backend) -> int:
        return pack_status(has_metrics(self._live.status(backend)), 1, 0, 0)

    def holds(self, backend: Backend, block: int) -> bool:
        return self._live.holds(backend, block)

    def session_choice(self, chooser: int, session: int) -> int:
        return self._live.session_choice(chooser, session)
