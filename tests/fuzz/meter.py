"""Counting the work of a call, with no clock: the interpreter's steps, and the bytes it allocates.

The interpreter looks for signals at each call and each turn of a loop, and a regular expression
does so every 4,096 steps. A signal that is always pending therefore counts both.
"""

import _thread
import gc
import re._compiler
import signal
import tracemalloc
from typing import NamedTuple


class Cost(NamedTuple):
    steps: int
    allocated: int


class _Trip:
    # A subscript, unlike a call, is not followed by a look for signals, which would recurse.
    __getitem__ = staticmethod(_thread.interrupt_main)


def count_every_character():
    """Expressions compiled from now on take a step for each character, and not one for a run."""
    re._compiler._simple = lambda _: False
    re.purge()


def cost_of(work, *arguments):
    steps = allocated = held = 0
    is_running, trip = True, _Trip()

    def step(number, _):
        nonlocal steps, allocated, held
        now, peak = tracemalloc.get_traced_memory()
        steps, allocated, held = steps + 1, allocated + max(peak - held, 0), now
        tracemalloc.reset_peak()
        if is_running:
            trip[number]

    signal.signal(signal.SIGUSR1, step)
    gc.disable()
    tracemalloc.start()
    try:
        trip[signal.SIGUSR1]
        work(*arguments)
    finally:
        is_running = False
        tracemalloc.stop()
        gc.enable()
    return Cost(steps, allocated)
