"""For gateways under test: a supervisor with little patience, and faults staged inside a child.

On SIGUSR2 a child runs the code in the file TEST_FAULT, on the thread of its loop.
"""

import os
import signal
from pathlib import Path

from fastproxy.supervisor import holders, stuck

stuck.STUCK_SECONDS = float(os.environ["TEST_STUCK_SECONDS"])
stuck.EXCUSED_SECONDS = float(os.environ.get("TEST_EXCUSED_SECONDS", stuck.EXCUSED_SECONDS))
holders.LOOK_SECONDS = 0.2


def staged_fault(*_):
    exec(Path(os.environ["TEST_FAULT"]).read_text(), {})


signal.signal(signal.SIGUSR2, staged_fault)
