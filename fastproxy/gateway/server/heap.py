"""Giving freed memory back to the system.

After a few large answers, glibc keeps tens of megabytes that nothing uses, for good.
"""

import ctypes

from fastproxy.gateway.server.timers import every

TRIM_SECONDS = 5


def keep_trimming() -> None:
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.
    if trim is not None:
        every(TRIM_SECONDS, lambda: trim(ctypes.c_size_t(0)))
