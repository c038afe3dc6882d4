"""Adding stored tallies up. It is apart from writing them, so that workers need not load NumPy."""

import sqlite3
from collections import defaultdict
from typing import Any

import numpy as np

from fastproxy.state.ledger.database import DIMENSIONS, narrowest, selecting
from fastproxy.state.ledger.tallies import DAY, GROUPINGS, HOUR, Tally

_ENTRY = np.dtype([("cell", "<u4"), ("amount", "<i8")])


def read_tallies(
    connection: sqlite3.Connection, by: str | None, filters: dict[str, str], start: int, end: int
) -> dict[Any, Tally]:
    """Totals from one whole hour to another, keyed by a dimension, by "hour", or all under ""."""
    grouping = narrowest(GROUPINGS, [*filters, by])
    conditions, values = selecting(grouping, filters)
    key_column = by if by in DIMENSIONS else "start" if by == "hour" else "''"
    query = f"SELECT {key_column}, tally FROM tallies WHERE span = ? AND start = ? AND {conditions}"
    found: dict[Any, list[bytes]] = defaultdict(list)
    # A period at a time, so that the index goes straight to a principal or a project within it.
    for period in _periods(connection, start, end, only_hours=by == "hour"):
        for key, tally in connection.execute(query, [*period, *values]):
            found[key].append(tally)
    names = dict(connection.execute("SELECT id, name FROM cells"))
    return {key: _added(tallies, names) for key, tallies in found.items()}


def _periods(
    connection: sqlite3.Connection, start: int, end: int, only_hours: bool
) -> list[tuple[int, int]]:
    """The fewest stored hours and days that cover a range, as span and start."""
    query = (
        "SELECT start FROM tallies WHERE grouping = '' AND span = ? AND start >= ? AND start < ?"
    )

    def stored(span: int, since: int, until: int) -> list[tuple[int, int]]:
        return [(span, each) for [each] in connection.execute(query, [span, since, until])]

    if only_hours:
        return stored(HOUR, start, end)
    periods = []
    for _, day in stored(DAY, start // DAY * DAY, end):
        is_whole = start <= day and day + DAY <= end
        # A day's hours expire together. After that, the day is the finest there is.
        if is_whole or not stored(HOUR, day, day + DAY):
            periods.append((DAY, day))
        else:
            periods += stored(HOUR, max(start, day), min(end, day + DAY))
    return periods


def _added(tallies: list[bytes], names: dict[int, str]) -> Tally:
    entries = np.frombuffer(b"".join(tallies), _ENTRY)
    cells = entries["cell"].astype(np.intp)
    totals = np.zeros(cells.max() + 1, np.int64)
    np.add.at(totals, cells, entries["amount"].astype(np.int64))
    used = np.flatnonzero(totals)
    pairs = zip(used.tolist(), totals[used].tolist(), strict=True)
    return {names.get(cell, cell): amount for cell, amount in pairs}
