"""Raw rows.

They are stored in blocks, and indexed by block: an SQL row for each request, with an index for each
filter, would cost more CPU than routing it did.
"""

import heapq
import math
import sqlite3
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import count
from operator import attrgetter

import msgspec

from fastproxy.state.row import Row, decode_rows, encode

ROWS_PER_BLOCK = 256
BLOCK_SECONDS = 10
FILTERS = (
    *("principal", "project", "model", "provider", "tag", "result", "status", "error"),
    *("requested_model", "route", "task_type", "session", "tool", "key_id"),
)

_time = attrgetter("time")
_getters = [(name, attrgetter(name)) for name in FILTERS]


def add_rows(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    """`rows` are in order of time."""
    start = 0
    while start < len(rows):
        most = min(start + ROWS_PER_BLOCK, len(rows))
        end = bisect_right(rows, rows[start].time + BLOCK_SECONDS, start, most, key=_time)
        _add_block(connection, rows[start:end])
        start = end


def newest_rows(
    connection: sqlite3.Connection, filters: dict[str, str], start: float, end: float
) -> Iterator[Row]:
    """Those from `start` up to but not including `end`, newest first. "" matches none."""
    pending: list[tuple[float, int, Row]] = []
    arrival = count()
    for block_id, rows in _newest_blocks(connection, filters, start, end):
        # No row of this block or an older one is later than the block's id.
        while pending and -pending[0][0] * 1e6 > block_id:
            yield heapq.heappop(pending)[2]
        for name, wanted in filters.items():
            rows = [row for row in rows if str(getattr(row, name) or "") == wanted]
        for row in rows:
            if start <= row.time < end:
                heapq.heappush(pending, (-row.time, -next(arrival), row))
    while pending:
        yield heapq.heappop(pending)[2]


def count_since(connection: sqlite3.Connection, start: float) -> int:
    """Exact, though only the blocks that may straddle `start` are opened."""
    edge = int((start + BLOCK_SECONDS + 1) * 1e6)
    [whole] = connection.execute("SELECT total(count) FROM blocks WHERE id > ?", [edge]).fetchone()
    straddling = connection.execute(
        "SELECT count, rows FROM blocks WHERE id BETWEEN ? AND ?", [int(start * 1e6), edge]
    )
    return int(whole) + sum(_count_in_block(size, data, start) for size, data in straddling)


def delete_oldest(connection: sqlite3.Connection, before: float, most: int) -> int:
    """Deletes up to `most` blocks that end before a time, and says how many."""
    doomed = connection.execute(
        "SELECT id, terms FROM blocks WHERE id < ? ORDER BY id LIMIT ?", [before * 1e6, most]
    ).fetchall()
    for block_id, terms in doomed:
        entries = [(term, block_id) for term in msgspec.msgpack.decode(terms)]
        connection.executemany("DELETE FROM terms WHERE term = ? AND block = ?", entries)
        connection.execute("DELETE FROM blocks WHERE id = ?", [block_id])
    return len(doomed)


class _Timed(msgspec.Struct, array_like=True, gc=False):
    id: msgspec.Raw
    time: float


def _count_in_block(size: int, data: bytes, start: float) -> int:
    return size - sum(row.time < start for row in msgspec.msgpack.decode(data, type=list[_Timed]))


def _term(name: str, value: object) -> str:
    # 256 of a worker's ids differ in the last two digits alone, so a block has few of these.
    return f"id={str(value)[:-2]}" if name == "id" else f"{name}={value}"


def _add_block(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    terms = [f"{name}={value}" for name, get in _getters for value in set(map(get, rows)) if value]
    terms += [f"id={stem}" for stem in {row.id[:-2] for row in rows}]
    block_id = math.ceil(rows[-1].time * 1e6)
    values = [len(rows), encode(terms), encode(rows)]
    while not connection.execute(
        "INSERT OR IGNORE INTO blocks VALUES (?, ?, ?, ?)", [block_id, *values]
    ).rowcount:
        block_id += 1
    connection.executemany("INSERT INTO terms VALUES (?, ?)", [(term, block_id) for term in terms])


def _newest_blocks(
    connection: sqlite3.Connection, filters: dict[str, str], start: float, end: float
) -> Iterator[tuple[int, list[Row]]]:
    bounds = [start * 1e6, (end + BLOCK_SECONDS + 1) * 1e6]
    terms = [_term(name, value) for name, value in filters.items() if value]
    if terms:
        also = " AND EXISTS (SELECT 1 FROM terms WHERE term = ? AND block = first.block)"
        query = "SELECT block FROM terms first WHERE block BETWEEN ? AND ? AND term = ?"
        query += also * (len(terms) - 1) + " ORDER BY block DESC"
    else:
        query = "SELECT id FROM blocks WHERE id BETWEEN ? AND ? ORDER BY id DESC"
    for [block_id] in connection.execute(query, [*bounds, *terms]):
        [data] = connection.execute("SELECT rows FROM blocks WHERE id = ?", [block_id]).fetchone()
        yield block_id, decode_rows(data)
