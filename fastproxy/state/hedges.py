"""A model's allowance of hedges, and its recent times to the first output."""

from typing import Final

HEDGE_FLOATS: Final = 4 + 200
ALLOWANCE: Final = 3
"""Hedges that may be made before the requests have earned any."""
MOST_SAVED: Final = 20
"""Hedges that a quiet time can save up."""
SAMPLES_FOR_P95: Final = 20

_REQUESTS: Final = 0
_SPENT: Final = 1
_P95: Final = 2
_SAMPLE_COUNT: Final = 3
_SAMPLES: Final = 4


class HedgeCells:
    def __init__(self, cells: "memoryview[float]") -> None:
        self._cells = cells

    def note_request(self, share: float) -> None:
        """Not locked: a request lost to a race only earns nothing."""
        self._cells[_REQUESTS] += share

    def has_credit(self) -> bool:
        return self._cells[_SPENT] + 1 <= self._cells[_REQUESTS] + ALLOWANCE + 1e-6

    def spend(self) -> bool:
        """Call it under the board's lock."""
        if not self.has_credit():
            return False
        cells = self._cells
        cells[_SPENT] = max(cells[_SPENT], cells[_REQUESTS] + ALLOWANCE - MOST_SAVED) + 1
        return True

    def p95(self) -> float | None:
        return self._cells[_P95] or None

    def note_first_output(self, seconds: float) -> None:
        cells, kept = self._cells, HEDGE_FLOATS - _SAMPLES
        count = int(cells[_SAMPLE_COUNT])
        cells[_SAMPLES + count % kept] = seconds
        cells[_SAMPLE_COUNT] = float(count := count + 1)
        if count % SAMPLES_FOR_P95 == 0:
            samples = sorted(cells[_SAMPLES : _SAMPLES + min(count, kept)].tolist())
            cells[_P95] = samples[len(samples) * 95 // 100 - 1]
