"""Moves the wall clock of any Python that has this folder on its PYTHONPATH."""

import os
import time

_SECONDS = int(os.environ["CLOCK_SHIFT_SECONDS"])
_time, _time_ns = time.time, time.time_ns

time.time = lambda: _time() + _SECONDS
time.time_ns = lambda: _time_ns() + _SECONDS * 10**9
