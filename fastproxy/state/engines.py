"""What placement keeps on the board for a server: its waiting tokens, its speed and its cache."""

import math
from typing import Final

from fastproxy.routing.balancing.status import pack_status
from fastproxy.state.caches import EngineCache
from fastproxy.state.cells import ServerCells

ENGINE_FLOATS: Final = 6
TRIAL_AFTER_SECONDS: Final = 3.0
TRIAL_AFTER_REQUESTS: Final = 20

_OTHER_NODES_WAITING: Final = 0
_LAG: Final = 1
_SLOWNESS: Final = 2
_SAMPLES: Final = 3
_PLACED_AT: Final = 4
_PLACED_AS_NUMBER: Final = 5

_SMOOTHING: Final = 0.1
_TRIAL_SMOOTHING: Final = 0.5
_NOISE: Final = 0.3
"""Equal engines differ by this much lag through chance alone."""


class EngineCells:
    """Routing reads only the status, which whoever changes one of its parts posts anew.

    Two workers may post at once and the older status win. The scraper posts it again soon after.
    """

    def __init__(
        self,
        server: ServerCells,
        cache: EngineCache,
        waiting: "memoryview[int]",
        values: "memoryview[float]",
        statuses: "memoryview[int]",
        placements: "memoryview[int]",
    ) -> None:
        self.server = server
        self.cache = cache
        self.waiting = waiting
        """One cell a worker: the uncached prompt tokens that the engine has yet to read."""
        self._values = values
        self._statuses = statuses
        self._placements = placements

    def waiting_tokens(self) -> int:
        total, waiting = int(self._values[_OTHER_NODES_WAITING]), self.waiting
        for worker in range(len(waiting)):
            total += waiting[worker]
        return total

    def slowness(self) -> float:
        return self._values[_SLOWNESS] or 1.0

    def post_status(self, now: float) -> None:
        """A slow engine that has had no work for a while passes for usual, until it gets some."""
        server, slowness = self.server, self.slowness()
        if slowness > 1 and self.is_due_for_trial(now):
            slowness = 1.0
        self._statuses[server.row] = pack_status(
            server.has_metrics(), slowness, server.load(), self.waiting_tokens()
        )

    def is_due_for_trial(self, now: float) -> bool:
        values = self._values
        return (
            now > values[_PLACED_AT] + TRIAL_AFTER_SECONDS
            and self._placements[0] > values[_PLACED_AS_NUMBER] + TRIAL_AFTER_REQUESTS
        )

    def note_placement(self, now: float) -> None:
        self._placements[0] = number = self._placements[0] + 1
        self._values[_PLACED_AT], self._values[_PLACED_AS_NUMBER] = now, float(number)

    def note_lag(self, lag: float, is_trial: bool) -> None:
        """`lag` is the logarithm of an answer's time over the usual time for such a request."""
        values = self._values
        before, samples = values[_LAG], values[_SAMPLES] + 1
        weight = _TRIAL_SMOOTHING if is_trial else max(1 / (samples + 1), _SMOOTHING)
        mean = before + (lag - before) * weight
        if is_trial and lag < before - _NOISE:  # It may have recovered, so try it again at once.
            values[_PLACED_AT], values[_PLACED_AS_NUMBER] = 0.0, -math.inf
        values[_LAG], values[_SAMPLES] = mean, samples
        # Beyond the noise it catches up, so that a clear difference counts in full.
        beyond = min(2 * (abs(mean) - _NOISE), abs(mean))
        values[_SLOWNESS] = math.exp(math.copysign(beyond, mean)) if beyond > 0 else 1.0

    def note_other_nodes(self, requests: int, waiting_tokens: int) -> None:
        self.server.note_other_nodes(requests)
        self._values[_OTHER_NODES_WAITING] = float(waiting_tokens)

    def forget(self) -> None:
        self.cache.forget()
        for cell in range(ENGINE_FLOATS):
            self._values[cell] = 0.0
        self._statuses[self.server.row] = 0
