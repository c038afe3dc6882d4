"""The layout of the metric counters. Each worker has its own copy of every row."""

from itertools import count, product

RESULTS = ("allowed", "forced", "cached", "fallback", "degraded", "rejected")
BUCKETS_MS = (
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

# A backend's row.
_cell = count()
RESULT_CELLS = {result: next(_cell) for result in RESULTS}
PROMPT_TOKENS, COMPLETION_TOKENS, CACHED_TOKENS, CACHE_WRITE_TOKENS = (
    next(_cell) for _ in range(4)
)
COST_NANOS, FAILED_ATTEMPTS = next(_cell), next(_cell)
PREDICTED_CACHED_TOKENS, HEDGES, HEDGES_WON = (next(_cell) for _ in range(3))
HISTOGRAM_CELLS = len(BUCKETS_MS) + 2
"""The buckets, one for what is above them all, and the sum in microseconds."""
LATENCY = next(_cell)
TTFT = LATENCY + HISTOGRAM_CELLS
BACKEND_CELLS = TTFT + HISTOGRAM_CELLS

# A worker's row. From 100 on, a cell counts the responses with that status.
UNAUTHENTICATED, RETRIES, ROWS_LOST = range(3)
CACHE_CELLS = {"hit": 3, "semantic": 4, None: 5}
SHED = 6
ROWS_SPOOLED = 7
"""The first worker's starts at the number of rows that the ledger had or was due at the start."""
# Only in the first worker's row. The supervisor writes one, and control the other.
ROWS_DAMAGED_BEFORE, ROWS_LOST_IN_SPOOL = 8, 9
_HOOK_OUTCOMES = product(
    ("on_request", "on_upstream", "on_response", "on_finish"),
    ("refused", "failed", "timed_out", "unavailable", "dropped"),
)
HOOK_CELLS = dict(zip(_HOOK_OUTCOMES, range(80, 100), strict=True))
SHADOWS_DROPPED = 10
WORKER_CELLS = 1000  # An upstream may answer with any three digits.
