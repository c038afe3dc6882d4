"""Giving freed memory back to the system.

After a few large answers, glibc keeps tens of megabytes that nothing uses, for good.
"""

import ctypes

from fastproxy.gateway.server.timers import every

TRIM_SECONDS = 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_trimming() -> None:
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):  # Only glibc has it.
        # By itself glibc keeps blocks of up to 32 MiB in its heaps, where a flood leaves holes.
        libc.mallopt(_M_MMAP_THRESHOLD, 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**24)
        every(TRIM_SECONDS, lambda: libc.malloc_trim(ctypes.c_size_t(0)))
