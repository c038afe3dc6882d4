"""What placement keeps on the board for a server: its waiting tokens, its speed and its cache."""

import math
from typing import Final

from fastproxy.routing.balancing.status import pack_status
from fastproxy.state.caches import EngineCache
from fastproxy.state.cells import ServerCells

ENGINE_FLOATS: Final = 6
TRIAL_AFTER_SECONDS: Final = 3.0
TRIAL_AFTER_TURNS: Final = 10
"""A slow engine is tried again once it has missed this many turns at new work."""

_OTHER_NODES_WAITING: Final = 0
_LAG: Final = 1
_SLOWNESS: Final = 2
_SAMPLES: Final = 3
_TRIAL_AT: Final = 4
_TRIAL_NUMBER: Final = 5

_SMOOTHING: Final = 0.1
_TRIAL_SMOOTHING: Final = 0.5
_FIRST_SAMPLES: Final = 3
_LARGEST_CHANGE: Final = 0.7
_LARGEST_CHANGE_IF_HOSTED: Final = 2.0
"""More, since its speed is all that is known of a hosted provider."""
_NOISE: Final = 0.3
"""Equal engines differ by this much lag through chance alone."""
_NOISE_OF_THE_FAST: Final = 0.5
"""More, since an engine that is wrongly taken for fast draws work from all the others."""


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
        is_slow = values[_SLOWNESS] > 1
        return is_slow and now > values[_TRIAL_AT] and self._placements[0] > values[_TRIAL_NUMBER]

    def note_placement(self, now: float, fleet_size: int) -> None:
        self._placements[0] = number = self._placements[0] + 1
        self._values[_TRIAL_AT] = now + TRIAL_AFTER_SECONDS
        self._values[_TRIAL_NUMBER] = float(number + TRIAL_AFTER_TURNS * fleet_size)

    def note_lag(self, lag: float, is_trial: bool, is_hosted: bool) -> None:
        """`lag` is the logarithm of an answer's time over the usual time for such a request."""
        values = self._values
        before, samples = values[_LAG], values[_SAMPLES] + 1
        weight = _TRIAL_SMOOTHING if is_trial else _SMOOTHING
        if lag > 0:  # The first answers to end are the quickest, so only slow ones are telling.
            weight = max(1 / (samples + 1), weight)
        # One answer far from the rest is more likely a stall or a wrong prediction than a change.
        change = lag - before
        if not is_trial and (samples > _FIRST_SAMPLES or lag < 0):
            largest = _LARGEST_CHANGE_IF_HOSTED if is_hosted else _LARGEST_CHANGE
            change = min(max(change, -largest), largest)
        mean = before + change * weight
        if is_trial and lag < before - _NOISE:  # It may have recovered, so try it again at once.
            values[_TRIAL_AT] = values[_TRIAL_NUMBER] = 0.0
        values[_LAG], values[_SAMPLES] = mean, samples
        # Beyond the noise it catches up, so that a clear difference counts in full.
        beyond = min(2 * (abs(mean) - (_NOISE if mean > 0 else _NOISE_OF_THE_FAST)), abs(mean))
        values[_SLOWNESS] = math.exp(math.copysign(beyond, mean)) if beyond > 0 else 1.0

    def note_other_nodes(self, requests: int, waiting_tokens: int) -> None:
        self.server.note_other_nodes(requests)
        self._values[_OTHER_NODES_WAITING] = float(waiting_tokens)

    def forget(self) -> None:
        self.cache.forget()
        for cell in range(ENGINE_FLOATS):
            self._values[cell] = 0.0
        self._statuses[self.server.row] = 0
