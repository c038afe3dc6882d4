"""The layout of the metric counters. Each worker has its own copy of every row."""

from itertools import product
from typing import Final

RESULTS: Final = ("allowed", "forced", "cached", "fallback", "degraded", "rejected")
BUCKETS_MS: Final[tuple[int, ...]] = (
    5,
    10,
    25,
    50,
    100,
    250,
    500,
    1000,
    2500,
    5000,
    10_000,
    30_000,
    60_000,
    120_000,
    300_000,
)

# A backend's row. One constant a line: mypyc does not inline tuple assignments.
RESULT_CELLS: Final = {result: cell for cell, result in enumerate(RESULTS)}
PROMPT_TOKENS: Final = 6
COMPLETION_TOKENS: Final = 7
CACHED_TOKENS: Final = 8
CACHE_WRITE_TOKENS: Final = 9
COST_NANOS: Final = 10
FAILED_ATTEMPTS: Final = 11
PREDICTED_CACHED_TOKENS: Final = 12
HEDGES: Final = 13
HEDGES_WON: Final = 14
HISTOGRAM_CELLS: Final = len(BUCKETS_MS) + 2
"""The buckets, one for what is above them all, and the sum in microseconds."""
LATENCY: Final = 15
TTFT: Final = LATENCY + HISTOGRAM_CELLS
BACKEND_CELLS: Final = TTFT + HISTOGRAM_CELLS

# A worker's row. From 100 on, a cell counts the responses with that status.
UNAUTHENTICATED: Final = 0
RETRIES: Final = 1
ROWS_LOST: Final = 2
CACHE_CELLS: Final = {"hit": 3, "semantic": 4, None: 5}
SHED: Final = 6
ROWS_SPOOLED: Final = 7
"""The first worker's starts at the number of rows that the ledger had or was due at the start."""
# Only in the first worker's row. The supervisor writes one, and control the other.
ROWS_DAMAGED_BEFORE, ROWS_LOST_IN_SPOOL = 8, 9
_HOOK_OUTCOMES: Final = product(
    ("on_request", "on_upstream", "on_response", "on_finish"),
    ("refused", "failed", "timed_out", "unavailable", "dropped"),
)
HOOK_CELLS: Final = dict(zip(_HOOK_OUTCOMES, range(80, 100), strict=True))
SHADOWS_DROPPED: Final = 10
WORKER_CELLS: Final = 1000  # An upstream may answer with any three digits.
