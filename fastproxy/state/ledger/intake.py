"""What the ledger notes as rows arrive: how many came, and the order of their days."""

import sqlite3
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import attrgetter

from fastproxy.state.row import Row
from fastproxy.state.sqlite import read_note, write_note

_DAYS_KEPT = 64


def note_rows(connection: sqlite3.Connection, rows: Sequence[Row], damaged: int) -> None:
    """Call it before adding `rows`, while they are in the order in which they were written."""
    taken_before, damaged_before = counts(connection)
    write_note(connection, "counts", (taken_before + len(rows), damaged_before + damaged))
    days = read_note(connection, "days", [])
    for day in days_of(rows):
        if days and day < days[-1][0] - 1:
            write_note(connection, "backdated", backdated(connection) | {day: days[-1][0]})
        if not days or day != days[-1][0]:
            days.append((day, day not in _billed_days(connection)))
    write_note(connection, "days", days[-_DAYS_KEPT:])


def counts(connection: sqlite3.Connection) -> tuple[int, int]:
    """The rows ever taken from the spool, and those that were found damaged there."""
    taken, damaged = read_note(connection, "counts", (0, 0))
    return taken, damaged


def backdated(connection: sqlite3.Connection) -> dict[int, int]:
    """Each day that the clock was set back to, and the day that it showed before."""
    return dict(read_note(connection, "backdated", {}))


def days_in_order(connection: sqlite3.Connection) -> list[int]:
    """The bill's days as the clock showed them. A day comes again if the clock returned to it."""
    latest = read_note(connection, "days", [])
    new = {day for day, is_new in latest if is_new}
    return [day for day in _billed_days(connection) if day not in new] + [day for day, _ in latest]


def days_of(rows: Iterable[Row]) -> list[int]:
    return [day for day, _ in groupby(rows, attrgetter("day"))]


def _billed_days(connection: sqlite3.Connection) -> list[int]:
    query = "SELECT day FROM subtotals WHERE grouping = '' ORDER BY day"
    return [day for [day] in connection.execute(query)]
