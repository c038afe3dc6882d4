"""The time by which old data is deleted. It believes a jump of the clock only after a day.

A wrong clock and a long time switched off look the same, until the wrong clock is corrected. The
day is counted in steps of at most an hour, so no jump can vouch for itself, and a gateway that runs
for moments at a time still gets there.
"""

import sqlite3
from itertools import accumulate

from fastproxy.state.sqlite import read_note, write_note

DOUBT_SECONDS = 86_400
_LONGEST_STEP_SECONDS = 3600
_SMALLEST_JUMP_SECONDS = 600
_NOTED_EVERY_SECONDS = 60
_NOTE = "clock"


def is_started(connection: sqlite3.Connection) -> bool:
    return read_note(connection, _NOTE) is not None


def observe(connection: sqlite3.Connection, now: float, note: str = _NOTE) -> tuple[float, float]:
    """Notes a reading of the clock, and returns the earliest and latest that the time may be."""
    last, jumps = read_note(connection, note, (None, []))
    if last is None:
        write_note(connection, note, (now, []))
    elif abs(step := now - last) >= _NOTED_EVERY_SECONDS:
        passed = min(abs(step), _LONGEST_STEP_SECONDS)
        jumps = [(size, age + passed) for size, age in jumps if age + passed < DOUBT_SECONDS]
        if abs(step) >= _SMALLEST_JUMP_SECONDS:
            jumps.append((step, 0))
        write_note(connection, note, (now, jumps))
    # What the clock would show without the last jump, without the last two, and so on.
    readings = list(accumulate((-size for size, _ in reversed(jumps)), initial=now))
    return min(readings), max(readings)
