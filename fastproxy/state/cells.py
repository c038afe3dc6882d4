"""A server's and a backend's part of the board. A server is a provider, or an endpoint of one."""

from enum import IntEnum
from statistics import median
from time import monotonic
from typing import Final

FAILURES_TO_EJECT: Final = 5
FIRST_EJECTION_SECONDS: Final = 5
LONGEST_EJECTION_SECONDS: Final = 300
LATENCY_KEPT_SECONDS: Final = 60
_LATENCY_SMOOTHING: Final = 0.25
MEDIAN_KEPT_SECONDS: Final = 900
MEDIAN_OF: Final = 9


class EngineState(IntEnum):
    DETECTING = 0
    ACTIVE = 1
    DROPPED = 2


_ACTIVE: Final = 1

# Each on its own line, since compiled code inlines only such constants.
_EXCESS: Final = 0
_RUNNING: Final = 1
_WAITING: Final = 2
_ENGINE_STATE: Final = 3
_ADDRESS: Final = 4
_FAILURES: Final = 5
_EJECTIONS: Final = 6
_OTHER_NODES: Final = 7
_SLOW_START: Final = 8
_ALL_FAILURES: Final = 9
_LAST_STATUS: Final = 10
_LAST_ERROR: Final = 11
SERVER_INTS: Final = 12

_READ_AT: Final = 0
_FRESH_UNTIL: Final = 1
_FAILING_UNTIL: Final = 2
_EJECTED_UNTIL: Final = 3
_KEY_REFUSED_AT: Final = 4
_FAILED_AT: Final = 5
_PROBED_AT: Final = 6
SERVER_FLOATS: Final = 7

_ERRORS: Final = [
    "upstream_failed",
    "upstream_unreachable",
    "upstream_timeout",
    "upstream_credentials",
]
"""The codes of failures that have no status. A cell holds the place of one."""

_WINDOW: Final = 0
_BACKEND_FAILURES: Final = 1
_BACKEND_EJECTIONS: Final = 2
_BACKEND_EJECTED_UNTIL: Final = 3
_REFUSED_FIELDS_UNTIL: Final = 4
_LATENCY, _LATENCY_UNTIL, _SAMPLED_AT, _SAMPLE_COUNT, _SAMPLES = range(5, 10)
BACKEND_FLOATS = _SAMPLES + MEDIAN_OF


def _is_ahead(time: float) -> bool:
    """Most such cells are never set, and then the clock need not be read."""
    return time != 0.0 and monotonic() < time


def _ejection_seconds(earlier_ejections: int) -> int:
    return min(FIRST_EJECTION_SECONDS << min(earlier_ejections, 16), LONGEST_EJECTION_SECONDS)


class ServerCells:
    """A server's load and health. The scraper's readings expire, in case the scraper dies."""

    __slots__ = ("_counts", "_times", "best_arrivals", "best_waiters", "inflight", "row")

    def __init__(
        self,
        row: int,
        inflight: "memoryview[int]",
        best_waiters: "memoryview[int]",
        best_arrivals: "memoryview[int]",
        counts: "memoryview[int]",
        times: "memoryview[float]",
    ) -> None:
        self.row = row
        self.inflight = inflight
        """One cell a worker."""
        self.best_waiters = best_waiters
        """One cell a worker: the rank of its first request in the queue for this server, or 0."""
        self.best_arrivals = best_arrivals
        """When each of those arrived, which decides between equal ranks."""
        self._counts = counts
        self._times = times

    def load(self) -> int:
        known = self.known_requests() + self._counts[_SLOW_START]
        excess = self._counts[_EXCESS]
        return known + excess if excess and monotonic() < self._times[_FRESH_UNTIL] else known

    def known_requests(self) -> int:
        """This node's, and those that the cluster's other nodes have placed."""
        total = self._counts[_OTHER_NODES]
        inflight = self.inflight
        for worker in range(len(inflight)):
            total += inflight[worker]
        return total

    def has_metrics(self) -> bool:
        return self._counts[_ENGINE_STATE] == _ACTIVE

    def is_unhealthy(self) -> bool:
        return _is_ahead(self._times[_EJECTED_UNTIL]) or _is_ahead(self._times[_FAILING_UNTIL])

    def ejection_left(self, now: float) -> float:
        return max(self._times[_EJECTED_UNTIL] - now, 0.0)

    def engine_state(self) -> EngineState:
        return EngineState(self._counts[_ENGINE_STATE])

    def reading(self, now: float) -> tuple[int, int, float, bool] | None:
        """Running, waiting, their age, and whether they still count."""
        if not (read_at := self._times[_READ_AT]):
            return None
        fresh = now < self._times[_FRESH_UNTIL]
        return self._counts[_RUNNING], self._counts[_WAITING], now - read_at, fresh

    def key_refused_at(self) -> float:
        """When it last refused a key, or said that the account is empty; or 0."""
        return self._times[_KEY_REFUSED_AT]

    def failures(self) -> int:
        """Since the gateway started. A request's own faults are left out."""
        return self._counts[_ALL_FAILURES]

    def last_failure(self) -> tuple[float, str]:
        """Its time, or 0, and its code."""
        status = self._counts[_LAST_STATUS]
        code = f"upstream_{status}" if status else _ERRORS[self._counts[_LAST_ERROR]]
        return self._times[_FAILED_AT], code

    def probed_at(self) -> float:
        return self._times[_PROBED_AT]

    # Written by workers.

    def record_failure(self, now: float, status: int, code: str) -> None:
        """For operators; routing reads none of it. Call it under the board's lock."""
        self._counts[_LAST_STATUS] = status
        self._counts[_LAST_ERROR] = _ERRORS.index(code) if code in _ERRORS else 0
        self._times[_FAILED_AT] = now
        self._counts[_ALL_FAILURES] += 1

    def note_refused_key(self, now: float) -> None:
        self._times[_KEY_REFUSED_AT] = now

    def note_answer(self) -> None:
        if self._counts[_FAILURES]:
            self._counts[_FAILURES] = 0

    def note_failure(self, now: float) -> float:
        """Call it under the board's lock. Returns the seconds of ejection it causes, or 0."""
        counts, times = self._counts, self._times
        if now < times[_EJECTED_UNTIL]:
            return 0
        counts[_FAILURES] += 1
        if counts[_FAILURES] < FAILURES_TO_EJECT:
            return 0
        if now > times[_EJECTED_UNTIL] + LONGEST_EJECTION_SECONDS:
            counts[_EJECTIONS] = 0  # It has served long enough for this not to be a repeat.
        seconds = _ejection_seconds(counts[_EJECTIONS])
        counts[_FAILURES] = 0
        counts[_EJECTIONS] += 1
        times[_EJECTED_UNTIL] = now + seconds
        return seconds

    def eject_until(self, until: float) -> None:
        """Call it under the board's lock."""
        self._times[_EJECTED_UNTIL] = max(self._times[_EJECTED_UNTIL], until)

    # Written by the scraper.

    def note_reading(
        self, running: int, waiting: int, own: int, now: float, fresh_for: float
    ) -> None:
        self._counts[_RUNNING], self._counts[_WAITING] = running, waiting
        self._counts[_EXCESS] = max(running + waiting - own, 0)
        self._times[_READ_AT], self._times[_FRESH_UNTIL] = now, now + fresh_for

    def note_other_nodes(self, requests: int) -> None:
        self._counts[_OTHER_NODES] = requests

    def note_slow_start(self, load: int) -> None:
        """Load that a new endpoint is taken to have, so that it is not flooded for being empty."""
        self._counts[_SLOW_START] = load

    def note_probe(self, failing_until: float) -> None:
        self._times[_FAILING_UNTIL] = failing_until
        self._times[_PROBED_AT] = monotonic()

    def note_engine_state(self, state: EngineState) -> None:
        self._counts[_ENGINE_STATE] = state

    def note_address(self, address_hash: int) -> bool:
        """True if it has changed. What was learnt of another address says nothing of this one."""
        has_changed = self._counts[_ADDRESS] not in (0, address_hash)
        if has_changed:
            self.forget()
        self._counts[_ADDRESS] = address_hash
        return has_changed

    def forget(self) -> None:
        for cell in range(SERVER_INTS):
            self._counts[cell] = 0
        for cell in range(SERVER_FLOATS):
            self._times[cell] = 0.0


class BackendCells:
    """One model's health and speed on a server. A sample lost to a race does no harm."""

    __slots__ = ("_cells",)

    def __init__(self, cells: "memoryview[float]") -> None:
        self._cells = cells

    def is_ejected(self) -> bool:
        return _is_ahead(self._cells[_BACKEND_EJECTED_UNTIL])

    def ejection_left(self, now: float) -> float:
        return max(self._cells[_BACKEND_EJECTED_UNTIL] - now, 0.0)

    def note_answer(self) -> None:
        if self._cells[_BACKEND_FAILURES]:
            self._cells[_BACKEND_FAILURES] = 0.0

    def note_failure(self, now: float) -> float:
        """As `ServerCells.note_failure`."""
        cells = self._cells
        if now < cells[_BACKEND_EJECTED_UNTIL]:
            return 0
        cells[_BACKEND_FAILURES] += 1
        if cells[_BACKEND_FAILURES] < FAILURES_TO_EJECT:
            return 0
        is_repeat = now <= cells[_BACKEND_EJECTED_UNTIL] + LONGEST_EJECTION_SECONDS
        earlier = int(cells[_BACKEND_EJECTIONS]) if is_repeat else 0
        seconds = _ejection_seconds(earlier)
        cells[_BACKEND_FAILURES], cells[_BACKEND_EJECTIONS] = 0.0, earlier + 1.0
        cells[_BACKEND_EJECTED_UNTIL] = now + seconds
        return seconds

    def has_refused_fields(self) -> bool:
        """Whether it is worth looking up which."""
        return _is_ahead(self._cells[_REFUSED_FIELDS_UNTIL])

    def note_refused_fields(self, seconds: float) -> None:
        self._cells[_REFUSED_FIELDS_UNTIL] = monotonic() + seconds

    def latency(self) -> float | None:
        return self._cells[_LATENCY] if monotonic() < self._cells[_LATENCY_UNTIL] else None

    def note_latency(self, seconds: float) -> None:
        before = self.latency()
        self._cells[_LATENCY] = (
            seconds if before is None else before + (seconds - before) * _LATENCY_SMOOTHING
        )
        self._cells[_LATENCY_UNTIL] = monotonic() + LATENCY_KEPT_SECONDS

    def median_latency(self) -> float | None:
        """Of its last answers. Unlike `latency`, it leaves failures out."""
        cells = self._cells
        count = min(int(cells[_SAMPLE_COUNT]), MEDIAN_OF)
        if not count or monotonic() > cells[_SAMPLED_AT] + MEDIAN_KEPT_SECONDS:
            return None
        return median(cells[_SAMPLES : _SAMPLES + count])

    def note_sample(self, seconds: float, now: float) -> None:
        cells = self._cells
        count = cells[_SAMPLE_COUNT] if now < cells[_SAMPLED_AT] + MEDIAN_KEPT_SECONDS else 0.0
        cells[_SAMPLES + int(count) % MEDIAN_OF] = seconds
        cells[_SAMPLE_COUNT], cells[_SAMPLED_AT] = count + 1, now

    def window(self) -> int:
        """As the engine reports it; 0 if it has not."""
        return int(self._cells[_WINDOW])

    def note_window(self, tokens: int) -> None:
        self._cells[_WINDOW] = float(tokens)

    def forget(self) -> None:
        for cell in range(BACKEND_FLOATS):
            self._cells[cell] = 0.0
