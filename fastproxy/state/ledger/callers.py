"""Writing the bill by key and by end user. Callers choose end users' names, so it is bounded."""

import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from operator import attrgetter
from typing import Any, Final

from fastproxy.offload import give_way
from fastproxy.state.ledger.charges import Amounts, add_amounts, other_charges, own_amounts
from fastproxy.state.ledger.database import BILL_AMOUNTS, CALLERS, DIMENSIONS
from fastproxy.state.row import Row

# The groupings of `caller_bill`.
KEYS = "keys"
"""By day and all but the end user, which is `SOMEBODY` or empty."""
DAYS = "days"
"""By day and everything, for the requests that have an end user."""
MONTHS = "months"
"""Those by month, and by `OF_A_MONTH` alone."""

SOMEBODY = "*"
COLUMNS = (*CALLERS, *DIMENSIONS)
OF_A_MONTH = ("end_user", "principal", "project")
LINE_BYTES = 250
_MOST_OF_A_LINE = 9
"""How many lines one with the longest name counts for."""
_REQUESTS, _ERRORS = 0, 1
_DELETED_AT_ONCE = 20_000

Lines = dict[tuple[Any, ...], Amounts]
"""By period and then `COLUMNS`."""

_day_and_columns: Final = attrgetter("day", *COLUMNS)
_KEY = ("grouping", "period", *COLUMNS)
_PLACES = ", ".join("?" * (len(_KEY) + len(BILL_AMOUNTS) + 1))
_ADD = f"""INSERT INTO caller_bill VALUES ({_PLACES}) ON CONFLICT DO UPDATE SET
    {", ".join(f"{name} = {name} + excluded.{name}" for name in BILL_AMOUNTS)}"""
_ADD_IF_THERE = f"""UPDATE caller_bill SET {", ".join(f"{n} = {n} + ?" for n in BILL_AMOUNTS)}
    WHERE {" AND ".join(f"{name} = ?" for name in _KEY)}"""


def most_lines(max_bytes: int) -> int:
    """For one principal's day or month: the current two then take a quarter of the ledger."""
    return max(max_bytes // (8 * LINE_BYTES), 100)


@lru_cache(maxsize=64)
def month_of(day: int) -> int:
    return date.fromordinal(day).replace(day=1).toordinal()


def add_rows(connection: sqlite3.Connection, rows: Sequence[Row], most: int) -> None:
    groups: dict[Any, list[Row]] = defaultdict(list)
    for row in rows:
        if row.key_id or row.end_user:
            groups[_day_and_columns(row)].append(row)
    lines: Lines = {}
    for names, group in groups.items():
        give_way()
        key = tuple([name or "" for name in names])
        add_amounts(lines, key, own_amounts(group))
        for row in group:
            for model, provider, amounts in other_charges(row) if row.other_charges else ():
                add_amounts(lines, (*key[:-3], model, provider, key[-1]), amounts)
    by_key: Lines = {}
    for key, amounts in lines.items():
        add_amounts(by_key, (key[0], key[1] and SOMEBODY, *key[2:]), amounts)
    store(connection, KEYS, by_key, most)
    store(connection, DAYS, {key: amounts for key, amounts in lines.items() if key[1]}, most)


def store(connection: sqlite3.Connection, grouping: str, lines: Lines, most: int) -> None:
    """An end user gets no new line for free refusals alone, or where there is no room."""
    batches = defaultdict(list)
    for key, amounts in lines.items():
        is_idle = (
            grouping != KEYS
            and amounts[_REQUESTS] == amounts[_ERRORS]
            and not any(amounts[_ERRORS + 1 :])
        )
        batches[key[0], key[3], is_idle].append((grouping, *key, *amounts))
    for (period, principal, is_idle), batch in batches.items():
        count, room = (
            (0, len(batch))
            if grouping == KEYS
            else _room(connection, grouping, period, principal, most)
        )
        fitting = 0 if is_idle else len(batch) if grouping == KEYS else room // _MOST_OF_A_LINE
        connection.executemany(_ADD, sorted((*line, count) for line in batch[:fitting]))
        for line in batch[fitting:]:
            is_there = connection.execute(
                _ADD_IF_THERE, line[len(_KEY) :] + line[: len(_KEY)]
            ).rowcount
            if not (is_there or is_idle) and room:
                count, room = _room(connection, grouping, period, principal, most)
                if room:
                    connection.execute(_ADD, (*line, count))
    if grouping == DAYS and lines:
        by_month: Lines = {}
        for (day, end_user, _, principal, project, *_), amounts in lines.items():
            add_amounts(
                by_month, (month_of(day), end_user, "", principal, project, "", "", ""), amounts
            )
        store(connection, MONTHS, by_month, most)


def _room(
    connection: sqlite3.Connection, grouping: str, period: int, principal: str, most: int
) -> tuple[int, int]:
    """A principal's lines in a period, and how many more it may have. All get twice `most`."""
    query = """SELECT coalesce(sum(count * (principal = ?)), 0), coalesce(sum(count), 0)
        FROM caller_lines WHERE grouping = ? AND period = ?"""
    own, of_all = connection.execute(query, [principal, grouping, period]).fetchone()
    return own, max(min(most - own, 2 * most - of_all), 0)


def delete_before(connection: sqlite3.Connection, day: int) -> None:
    for table in ("caller_bill", "caller_lines"):
        query = f"DELETE FROM {table} WHERE grouping = ? AND period < ?"
        connection.executemany(query, [(KEYS, day), (DAYS, day), (MONTHS, month_of(day))])


def trim(connection: sqlite3.Connection, today: int, max_bytes: int) -> bool:
    """Deletes a little of the oldest end users while they take half of the ledger's room.

    Days go before months, and what budgets are restored from stays. True if it deleted any.
    """
    query = "SELECT coalesce(sum(count), 0) FROM caller_lines WHERE grouping != ?"
    if connection.execute(query, [KEYS]).fetchone()[0] * LINE_BYTES <= max_bytes // 2:
        return False
    query = "SELECT min(period) FROM caller_lines WHERE grouping = ? AND period < ?"
    for grouping, before in ((DAYS, today - 1), (MONTHS, month_of(today - 1))):
        if period := connection.execute(query, [grouping, before]).fetchone()[0]:
            _delete_some(connection, grouping, period)
            return True
    return False


def _delete_some(connection: sqlite3.Connection, grouping: str, period: int) -> None:
    of_period = "WHERE grouping = ? AND period = ?"
    query = f"SELECT end_user FROM caller_bill {of_period} LIMIT 1 OFFSET {_DELETED_AT_ONCE}"
    if last := connection.execute(query, [grouping, period]).fetchone():
        query = f"DELETE FROM caller_bill {of_period} AND end_user <= ?"
        connection.execute(query, [grouping, period, *last])
    else:
        for table in ("caller_bill", "caller_lines"):
            connection.execute(f"DELETE FROM {table} {of_period}", [grouping, period])
