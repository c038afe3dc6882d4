"""Waiting on conditions, and doing things at once."""

import time
from concurrent.futures import ThreadPoolExecutor

# Generous, because it is only ever spent by a test that is about to fail.
WAIT_SECONDS = 40


def wait_until(condition, what, timeout=WAIT_SECONDS, interval=0.01):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(interval)
    return value


def in_parallel(function, items, threads=8):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
