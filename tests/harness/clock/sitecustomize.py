"""A wall clock for gateways under test: it is off by the seconds in the file TEST_CLOCK."""

import mmap
import os
import time

with open(os.environ["TEST_CLOCK"], "r+b") as _file:
    _shift = memoryview(mmap.mmap(_file.fileno(), 8)).cast("q")
_time, _time_ns = time.time, time.time_ns

time.time = lambda: _time() + _shift[0]
time.time_ns = lambda: _time_ns() + _shift[0] * 10**9
