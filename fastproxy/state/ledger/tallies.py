"""Totals over rows: the exact bill, and the counts and histograms behind the statistics."""

import sqlite3
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import msgspec

from fastproxy.state.ledger.database import BILL_AMOUNTS, DIMENSIONS, matching
from fastproxy.state.row import Row, encode

HOUR, DAY = 3600, 86_400
ALL_DIMENSIONS = "*"

# Each bucket is a quarter wider than the last, from a quarter of a millisecond to over an hour.
BUCKET_TOPS_MS = [0.25 * 1.25**step for step in range(76)]
LATENCY, TTFT = 0, 100
"""Added to a bucket's number, to make its key."""

Tally = dict[str | int, int]
"""Amounts by name, counts by "kind:value", and histogram buckets by number. Tallies add up."""
Series = tuple[str, ...]

_decode = msgspec.msgpack.Decoder().decode
_series_and_day = attrgetter("day", *DIMENSIONS)
_SUMMED = {name: attrgetter(name) for name in BILL_AMOUNTS if name.endswith("_tokens")}
_outcome = attrgetter("result", "error", "status", "stop_reason", "usage_estimated")
_KEY = f"grouping = ? AND span = ? AND start = ? AND {' AND '.join(f'{d} = ?' for d in DIMENSIONS)}"
_ADD_TO_BILL = f"""
    INSERT INTO bill VALUES ({", ".join("?" * (1 + len(DIMENSIONS) + len(BILL_AMOUNTS)))})
    ON CONFLICT DO UPDATE SET {", ".join(f"{n} = {n} + excluded.{n}" for n in BILL_AMOUNTS)}
"""


def add_up(total: Tally, part: Tally) -> Tally:
    if not total:
        total.update(part)
        return total
    for key, amount in part.items():
        if key in total:
            total[key] += amount
        else:
            total[key] = amount
    return total


def add_totals(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    """`rows` are in order of time."""
    tallies: dict[tuple[int, Series], Tally] = defaultdict(dict)
    bill = []
    series: Series
    start = 0
    while start < len(rows):
        hour = int(rows[start].time // HOUR * HOUR)
        end = bisect_left(rows, hour + HOUR, start, key=attrgetter("time"))
        groups = defaultdict(list)
        for row in rows[start:end]:
            groups[_series_and_day(row)].append(row)
            # A failed attempt belongs to the model that failed, not to the one that answered.
            for model, provider, _, cause in row.failed_attempts:
                series = (row.principal or "", row.project or "", model, provider, row.tag or "")
                add_up(tallies[hour, series], {"failed_attempts": 1, f"failure:{cause}": 1})
        for (day, *names), group in groups.items():
            series, tally = tuple(name or "" for name in names), _tally_of(group)
            add_up(tallies[hour, series], tally)
            bill.append([day, *series, *(tally.get(name, 0) for name in BILL_AMOUNTS)])
        start = end
    connection.executemany(_ADD_TO_BILL, bill)
    for key, tally in _by_every_grouping(tallies).items():
        stored = connection.execute(
            f"SELECT rowid, tally FROM tallies WHERE {_KEY}", key
        ).fetchone()
        if stored:
            total = encode(add_up(_decode(stored[1]), tally))
            connection.execute("UPDATE tallies SET tally = ? WHERE rowid = ?", [total, stored[0]])
        else:
            connection.execute(
                f"INSERT INTO tallies VALUES ({'?, ' * len(key)}?)", [*key, encode(tally)]
            )


def read_tallies(
    connection: sqlite3.Connection, by: str | None, filters: dict[str, str], start: int, end: int
) -> dict[Any, Tally]:
    """Totals from one whole hour to another, keyed by a dimension, by "hour", or all under ""."""
    needed = set(filters) | ({by} if by in DIMENSIONS else set())
    grouping = ALL_DIMENSIONS if len(needed) > 1 else next(iter(needed), "")
    first_day, last_day = -(-start // DAY) * DAY, end // DAY * DAY
    ranges = [(HOUR, start, end)]
    if by != "hour" and first_day < last_day:
        ranges = [(HOUR, start, first_day), (DAY, first_day, last_day), (HOUR, last_day, end)]
    conditions, values = matching(filters)
    key_column = by if by in DIMENSIONS else "start" if by == "hour" else "''"
    query = f"""SELECT {key_column}, tally FROM tallies
        WHERE grouping = ? AND span = ? AND start >= ? AND start < ? {conditions}"""
    totals: dict[Any, Tally] = defaultdict(dict)
    for bounds in ranges:
        for key, tally in connection.execute(query, [grouping, *bounds, *values]):
            add_up(totals[key], _decode(tally))
    return totals


def read_bill(
    connection: sqlite3.Connection,
    by: Sequence[str],
    filters: dict[str, str],
    first_day: int,
    last_day: int,
) -> list[dict[str, Any]]:
    """`by` is any of the dimensions, and "day". Both days are included."""
    keys = [name for name in dict.fromkeys(by) if name in ("day", *DIMENSIONS)]
    conditions, values = matching(filters)
    columns = ", ".join([*keys, *(f"coalesce(sum({name}), 0)" for name in BILL_AMOUNTS)])
    query = f"SELECT {columns} FROM bill WHERE day BETWEEN ? AND ? {conditions}"
    query += f" GROUP BY {', '.join(keys)}" if keys else ""
    lines = connection.execute(query, [first_day, last_day, *values])
    return [dict(zip([*keys, *BILL_AMOUNTS], line, strict=True)) for line in lines]


def percentiles(tally: Tally, histogram: int, shares: Iterable[float]) -> list[float | None]:
    """In milliseconds, placed within their bucket by rank."""
    counts = [tally.get(histogram + bucket, 0) for bucket in range(len(BUCKET_TOPS_MS))]
    total = sum(counts)

    def at(rank: float) -> float:
        bucket = 0
        while rank > counts[bucket] or not counts[bucket]:
            rank -= counts[bucket]
            bucket += 1
        bottom = BUCKET_TOPS_MS[bucket - 1] if bucket else 0.0
        return round(bottom + (BUCKET_TOPS_MS[bucket] - bottom) * rank / counts[bucket], 2)

    return [at(total * share) if total else None for share in shares]


def counts_of(tally: Tally, kind: str) -> dict[str, int]:
    """Most frequent first."""
    prefix = f"{kind}:"
    found = {
        k.removeprefix(prefix): n
        for k, n in tally.items()
        if isinstance(k, str) and k.startswith(prefix)
    }
    return dict(Counter(found).most_common())


def _tally_of(rows: list[Row]) -> Tally:
    tally: Tally = defaultdict(int, {name: sum(map(get, rows)) for name, get in _SUMMED.items()})
    costs = [row.cost for row in rows]
    tally["requests"], tally["cost"] = len(rows), sum(filter(None, costs))
    tally["unpriced_requests"] = costs.count(None)
    if rows[0].project:
        tally["project_cost"] = sum(row.cost or 0 for row in rows if row.project_pays)
    for (result, error, status, stop_reason, estimated), count in Counter(
        map(_outcome, rows)
    ).items():
        tally[f"result:{result}"] += count
        tally["estimated_requests"] += count * estimated
        if result == "rejected":
            tally["errors"] += count
            tally[f"error:{status} {error}"] += count
        if stop_reason:
            tally[f"stop:{stop_reason}"] += count
    # Refusals take no time, and would flatter the latency.
    _add_histogram(tally, LATENCY, [row.latency_ms for row in rows if row.result != "rejected"])
    _add_histogram(tally, TTFT, [row.ttft_ms for row in rows if row.ttft_ms is not None])
    return {key: amount for key, amount in tally.items() if amount}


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
        tally[histogram + bucket] += below - done
        done = below


def _by_every_grouping(tallies: dict[tuple[int, Series], Tally]) -> dict[tuple[Any, ...], Tally]:
    hourly: dict[tuple[str, int, Series], Tally] = defaultdict(dict)
    blank = ("",) * len(DIMENSIONS)
    for (hour, series), tally in tallies.items():
        add_up(hourly[ALL_DIMENSIONS, hour, series], tally)
        add_up(hourly["", hour, blank], tally)
        for at, name in enumerate(DIMENSIONS):
            add_up(hourly[name, hour, (*blank[:at], series[at], *blank[at + 1 :])], tally)
    spans: dict[tuple[Any, ...], Tally] = defaultdict(dict)
    for (grouping, hour, series), tally in hourly.items():
        spans[(grouping, HOUR, hour, *series)] = tally
        add_up(spans[(grouping, DAY, hour // DAY * DAY, *series)], tally)
    return spans
