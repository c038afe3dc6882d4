"""Giving freed memory back to the system.

After a few large answers, glibc keeps tens of megabytes that nothing uses, for good.
"""

import asyncio
import ctypes

TRIM_SECONDS = 5


def keep_trimming() -> None:
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.
    if trim is None:
        return
    loop = asyncio.get_running_loop()

    def run() -> None:
        trim(ctypes.c_size_t(0))
        loop.call_later(TRIM_SECONDS, run)

    loop.call_later(TRIM_SECONDS, run)
