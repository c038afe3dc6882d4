"""Totals over rows: the exact bill, and the counts and histograms behind the statistics."""

import sqlite3
import struct
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import chain, starmap
from operator import attrgetter, itemgetter
from typing import Any, Final

from fastproxy.offload import give_way
from fastproxy.state.ledger import callers
from fastproxy.state.ledger.charges import add_amounts, other_charges, own_amounts
from fastproxy.state.ledger.database import (
    BILL_AMOUNTS,
    DIMENSIONS,
    Grouping,
    label,
    matching,
    narrowest,
    selecting,
)
from fastproxy.state.row import Row

HOUR, DAY = 3600, 86_400

# A query uses the first grouping that can answer it. Principals and projects are numerous, so each
# is either left out or leads the key.
GROUPINGS: tuple[Grouping, ...] = (
    (),
    ("project",),
    ("principal", "project"),
    ("model", "provider", "tag"),
    ("project", "model", "provider", "tag"),
    DIMENSIONS,
)
BILL_GROUPINGS = (*GROUPINGS[:-1], ("principal", "project", "model"), DIMENSIONS)

# Each bucket is a quarter wider than the last, from a quarter of a millisecond to over an hour.
BUCKET_TOPS_MS: Final = [0.25 * 1.25**step for step in range(76)]
LATENCY, TTFT = 0, 100
"""Each histogram's offset, which is added to a bucket's number to make its key."""
_FIRST_NAMED_CELL = 200

Tally = dict[str | int, int]
"""Amounts by name, counts by "kind:value", and histogram buckets by number. Tallies add up."""
Series = tuple[str, ...]

_ENTRY: Final = struct.Struct("<Iq")
_series_and_day: Final = attrgetter("day", *DIMENSIONS)
_outcome: Final = attrgetter("result", "error", "status", "stop_reason", "cache")
_PLACES = ", ".join("?" * (1 + len(DIMENSIONS) + len(BILL_AMOUNTS)))
_OR_ADD = (
    f"ON CONFLICT DO UPDATE SET {', '.join(f'{n} = {n} + excluded.{n}' for n in BILL_AMOUNTS)}"
)
_ADD_TALLY = f"""INSERT INTO tallies VALUES (?, ?, ?, {"?, " * len(DIMENSIONS)}?)
    ON CONFLICT DO UPDATE SET tally = add_packed(tally, excluded.tally)"""


def add_up(total: Tally, part: Tally) -> Tally:
    if not total:
        total.update(part)
        return total
    for key, amount in part.items():
        total[key] = total.get(key, 0) + amount
    return total


def add_totals(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    """Adds rows, which must be in time order, to the bill and the tallies."""
    tallies: dict[tuple[int, Series], Tally] = defaultdict(dict)
    bill: dict[tuple[int, Series], list[int]] = {}
    series: Series
    start = 0
    while start < len(rows):
        hour = int(rows[start].time // HOUR * HOUR)
        end = bisect_left(rows, hour + HOUR, start, key=attrgetter("time"))
        groups: dict[Any, list[Row]] = defaultdict(list)
        for row in rows[start:end]:
            groups[_series_and_day(row)].append(row)
            # A failed attempt belongs to the model that failed, not to the one that answered.
            for model, provider, _, cause in row.failed_attempts:
                series = (row.principal or "", row.project or "", model, provider, row.tag or "")
                add_up(tallies[hour, series], {"failed_attempts": 1, f"failure:{cause}": 1})
            for model, provider, amounts in other_charges(row) if row.other_charges else ():
                series = (row.principal or "", row.project or "", model, provider, row.tag or "")
                add_up(
                    tallies[hour, series],
                    {n: a for n, a in zip(BILL_AMOUNTS, amounts, strict=True) if a},
                )
                add_amounts(bill, (row.day, series), amounts)
        for (day, *names), group in groups.items():
            give_way()
            series, tally = tuple(name or "" for name in names), _tally_of(group)
            add_up(tallies[hour, series], tally)
            add_amounts(bill, (day, series), [tally.get(name, 0) for name in BILL_AMOUNTS])
        start = end
    store_bill(connection, bill)
    store_tallies(connection, tallies)


def read_bill(
    connection: sqlite3.Connection,
    by: Sequence[str],
    filters: dict[str, str],
    first_day: int,
    last_day: int,
) -> list[dict[str, Any]]:
    """The bill's lines, grouped by any dimensions and "day". Both days are included."""
    keys = [name for name in dict.fromkeys(by) if name == "day" or name in DIMENSIONS]
    grouping = narrowest(BILL_GROUPINGS, [*keys, *filters])
    if grouping == DIMENSIONS:
        table, (conditions, values) = "bill", matching(filters)
    else:
        conditions, values = selecting(grouping, filters)
        table, conditions = "subtotals", f"AND {conditions}"
    columns = ", ".join([*keys, *(f"coalesce(sum({name}), 0)" for name in BILL_AMOUNTS)])
    query = f"SELECT {columns} FROM {table} WHERE day BETWEEN ? AND ? {conditions}"
    query += f" GROUP BY {', '.join(keys)}" if keys else ""
    lines = connection.execute(query, [first_day, last_day, *values])
    names = [*keys, *BILL_AMOUNTS]
    return [dict(zip(names, line, strict=True)) for line in lines]


def delete_totals(
    connection: sqlite3.Connection,
    hours_before: float,
    days_before: float,
    backdated: dict[int, int],
) -> None:
    """Deletes old totals by whole UTC days, so a day has either all its hours or none.

    The bill of a `backdated` day stays as long as that of the day on which it was written.
    """
    for grouping in GROUPINGS:
        for span, before in ((HOUR, hours_before), (DAY, days_before)):
            query = "DELETE FROM tallies WHERE grouping = ? AND span = ? AND start < ?"
            connection.execute(query, [label(grouping), span, before // DAY * DAY])
    oldest_day = datetime.fromtimestamp(days_before, UTC).toordinal() - 1
    spared = [day for day, written in backdated.items() if written >= oldest_day]
    callers.delete_before(connection, min([oldest_day, *spared]))
    is_old = f"day < ? AND day NOT IN ({', '.join(map(str, spared))})"
    connection.execute(f"DELETE FROM bill WHERE {is_old}", [oldest_day])
    for grouping in BILL_GROUPINGS:
        query = f"DELETE FROM subtotals WHERE grouping = ? AND {is_old}"
        connection.execute(query, [label(grouping), oldest_day])


def percentiles(tally: Tally, histogram: int, quantiles: Iterable[float]) -> list[float | None]:
    """A histogram's percentiles in milliseconds, interpolated within their bucket."""
    counts = [tally.get(histogram + bucket, 0) for bucket in range(len(BUCKET_TOPS_MS))]
    total = sum(counts)

    def at(rank: float) -> float:
        bucket = 0
        while rank > counts[bucket] or not counts[bucket]:
            rank -= counts[bucket]
            bucket += 1
        bottom = BUCKET_TOPS_MS[bucket - 1] if bucket else 0.0
        return round(bottom + (BUCKET_TOPS_MS[bucket] - bottom) * rank / counts[bucket], 2)

    return [at(total * quantile) if total else None for quantile in quantiles]


def counts_of(tally: Tally, kind: str) -> dict[str, int]:
    """The tally's counts of one kind, most frequent first."""
    prefix = f"{kind}:"
    found = {
        k.removeprefix(prefix): n
        for k, n in tally.items()
        if isinstance(k, str) and k.startswith(prefix)
    }
    return dict(Counter(found).most_common())


def _tally_of(rows: list[Row]) -> Tally:
    tally: Tally = {}
    for name, amount in zip(BILL_AMOUNTS, own_amounts(rows), strict=True):
        if amount and (name != "project_cost" or rows[0].project):
            tally[name] = amount
    outcomes: dict[Any, int] = {}
    for row in rows:
        outcome = _outcome(row)
        outcomes[outcome] = outcomes.get(outcome, 0) + 1
    for (result, error, status, stop_reason, cache), count in outcomes.items():
        _count(tally, f"result:{result}", count)
        if cache:  # A pinned request's result is `forced`, wherever its answer came from.
            _count(tally, "cache:hit", count)
        if result == "rejected":
            _count(tally, f"error:{status} {error}", count)
        if stop_reason:
            _count(tally, f"stop:{stop_reason}", count)
    # Refusals take no time, and would flatter the latency.
    _add_histogram(tally, LATENCY, [row.latency_ms for row in rows if row.result != "rejected"])
    _add_histogram(tally, TTFT, [row.ttft_ms for row in rows if row.ttft_ms is not None])
    return tally


def _count(tally: Tally, key: str | int, amount: int) -> None:
    tally[key] = tally.get(key, 0) + amount


def _add_histogram(tally: Tally, histogram: int, times_ms: list[float]) -> None:
    times_ms.sort()
    done, last = 0, len(BUCKET_TOPS_MS) - 1
    while done < len(times_ms):
        bucket = min(bisect_left(BUCKET_TOPS_MS, times_ms[done]), last)
        below = (
            len(times_ms)
            if bucket == last
            else bisect_left(times_ms, BUCKET_TOPS_MS[bucket], done + 1)
        )
        _count(tally, histogram + bucket, below - done)
        done = below


def _narrowing(grouping: Grouping) -> "itemgetter[Any]":
    """A getter that blanks the dimensions that `grouping` lacks, in a series with "" appended."""
    return itemgetter(*(at if name in grouping else -1 for at, name in enumerate(DIMENSIONS)))


def store_bill(connection: sqlite3.Connection, bill: dict[tuple[int, Series], list[int]]) -> None:
    connection.executemany(
        f"INSERT INTO bill VALUES ({_PLACES}) {_OR_ADD}",
        [(day, *series, *amounts) for (day, series), amounts in bill.items()],
    )
    for grouping in BILL_GROUPINGS[:-1]:
        lines: dict[tuple[int, Series], list[int]] = {}
        name, narrow = label(grouping), _narrowing(grouping)
        for (day, series), amounts in bill.items():
            add_amounts(lines, (day, narrow((*series, ""))), amounts)
        connection.executemany(
            f"INSERT INTO subtotals VALUES (?, {_PLACES}) {_OR_ADD}",
            [(name, day, *series, *amounts) for (day, series), amounts in lines.items()],
        )


def store_tallies(connection: sqlite3.Connection, tallies: dict[tuple[int, Series], Tally]) -> None:
    cells = _cell_numbers(connection, set(chain.from_iterable(tallies.values())))
    finer: dict[Grouping, dict[tuple[int, Series], Tally]] = {}
    numbered: dict[tuple[int, Series], Tally] = {
        key: {cells[name]: amount for name, amount in tally.items()}
        for key, tally in tallies.items()
    }
    for grouping in reversed(GROUPINGS):
        give_way()
        hourly = numbered
        if finer:
            hourly, narrow = defaultdict(dict), _narrowing(grouping)
            source = finer[narrowest(list(reversed(finer)), grouping)]
            for (hour, series), tally in source.items():
                add_up(hourly[hour, narrow((*series, ""))], tally)
        finer[grouping], name = hourly, label(grouping)
        packed = sorted((hour, series, _pack(tally)) for (hour, series), tally in hourly.items())
        for span in (HOUR, DAY):
            connection.executemany(
                _ADD_TALLY,
                [(name, span, hour - hour % span, *series, data) for hour, series, data in packed],
            )


def _cell_numbers(connection: sqlite3.Connection, keys: set[str | int]) -> dict[str | int, int]:
    def number(name: str) -> int:
        found = connection.execute("SELECT id FROM cells WHERE name = ?", [name]).fetchone()
        if found:
            return int(found[0])
        query = "INSERT INTO cells SELECT coalesce(max(id) + 1, ?), ? FROM cells"
        return connection.execute(query, [_FIRST_NAMED_CELL, name]).lastrowid or 0

    return {key: key if isinstance(key, int) else number(key) for key in keys}


def add_packed(first: bytes, second: bytes) -> bytes:
    """Adds two packed tallies. It is registered as an SQL function."""
    total = dict(_ENTRY.iter_unpack(first))
    for cell, amount in _ENTRY.iter_unpack(second):
        total[cell] = total.get(cell, 0) + amount
    return _pack(total)


def unpack(packed: bytes) -> Iterable[tuple[int, int]]:
    return _ENTRY.iter_unpack(packed)


def _pack(tally: Tally) -> bytes:
    return b"".join(starmap(_ENTRY.pack, tally.items()))
