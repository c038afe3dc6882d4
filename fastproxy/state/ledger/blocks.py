"""Raw rows.

They are stored in blocks, and indexed by block: an SQL row for each request, with an index for each
filter, would cost more CPU than routing it did. The newest wait, unindexed, until they fill one.
"""

import heapq
import math
import sqlite3
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from operator import attrgetter
from typing import Any, Final

import msgspec
from mypy_extensions import i64

from fastproxy.state.row import Row, decode_row, decode_rows, encode

ROWS_PER_BLOCK = 256
BLOCK_SECONDS = 120
FILTERS = (
    *("principal", "project", "model", "provider", "tag", "result", "status", "error"),
    *("requested_model", "route", "task_type", "session", "tool", "key_id"),
)

_OF_FAILURES = ("retried", "failed_model", "failed_provider")

_time = attrgetter("time")
_getters = [(name, attrgetter(name)) for name in FILTERS]
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_BITS = [1 << place for place in range(ROWS_PER_BLOCK)]
_WORDS = struct.Struct("<4q")  # A bit for each row of a block, as integers that SQLite can AND.

_WORD_BITS: Final = [1 << place for place in range(63)] + [-(1 << 63)]

Entry = tuple[str, int, int, int, int, int]
"""A term, a block, and the words of the rows that have the term."""


class _Places:
    """Some rows of a block."""

    def __init__(self) -> None:
        self.first: i64 = 0
        self.second: i64 = 0
        self.third: i64 = 0
        self.fourth: i64 = 0

    def add(self, place: int) -> None:
        bit: i64 = _WORD_BITS[place & 63]
        if place < 64:
            self.first |= bit
        elif place < 128:
            self.second |= bit
        elif place < 192:
            self.third |= bit
        else:
            self.fourth |= bit


def add_rows(connection: sqlite3.Connection, arrivals: Sequence[Row]) -> None:
    rows = sorted([*_loose_rows(connection), *arrivals], key=_time)
    newest = max(map(_time, arrivals), default=math.inf)
    start = 0
    index: dict[str, list[Entry]] = defaultdict(list)
    while start < len(rows):
        most = min(start + ROWS_PER_BLOCK, len(rows))
        end = bisect_right(rows, rows[start].time + BLOCK_SECONDS, start, most, key=_time)
        # Rows from a clock that was ahead may not wait here, or no others could until their day.
        if end == len(rows) and end - start < ROWS_PER_BLOCK and rows[start].time <= newest:
            break
        _add_block(connection, rows[start:end], index)
        start = end
    # In the index's order, so that each of its pages is visited once.
    entries = chain.from_iterable(map(index.__getitem__, sorted(index)))
    connection.executemany("INSERT INTO terms VALUES (?, ?, ?, ?, ?, ?)", entries)
    _keep_loose(connection, rows[start:])


def newest_rows(
    connection: sqlite3.Connection, filters: dict[str, str], start: float, end: float
) -> Iterator[Row]:
    """Rows from `start` to before `end`, newest first. A filter of "" selects unset values.

    `tried_model` and `tried_provider` select the row's own, and those of its failed attempts.
    """
    for name in ("model", "provider"):
        if (wanted := filters.get(f"tried_{name}")) is not None:
            rest = {each: value for each, value in filters.items() if each != f"tried_{name}"}
            ways = [way for way in (name, f"failed_{name}") if rest.get(way, wanted) == wanted]
            found = (newest_rows(connection, rest | {way: wanted}, start, end) for way in ways)
            return heapq.merge(*found, key=_time, reverse=True)
    return _newest_matching(connection, filters, start, end)


def _newest_matching(
    connection: sqlite3.Connection, filters: dict[str, str], start: float, end: float
) -> Iterator[Row]:
    pending: list[tuple[float, int, Row]] = []
    arrival = count()

    def consider(rows: Iterable[Row]) -> None:
        for row in _matching(rows, filters, start, end):
            heapq.heappush(pending, (-row.time, -next(arrival), row))

    consider(_loose_rows(connection))
    for block_id, _, chosen in _newest_blocks(connection, filters, start, end):
        # No row of this block or an older one is later than the block's id.
        while pending and -pending[0][0] * 1e6 > block_id:
            yield heapq.heappop(pending)[2]
        consider(_open_block(connection, block_id, chosen))
    while pending:
        yield heapq.heappop(pending)[2]


def page_of_rows(
    connection: sqlite3.Connection, filters: dict[str, str], start: float, end: float, size: int
) -> list[Row]:
    """A page of rows. Rows with equal times stay together, as the next page ends at that time."""
    rows: list[Row] = []
    for row in newest_rows(connection, filters, start, end):
        if len(rows) >= size and row.time < rows[-1].time:
            break
        rows.append(row)
    return rows


def count_between(
    connection: sqlite3.Connection, filters: dict[str, str], start: float, end: float
) -> int:
    """The exact number of matching rows. Only blocks that straddle a bound are opened."""
    total = len(_matching(_loose_rows(connection), filters, start, end))
    for block_id, first, chosen in _newest_blocks(connection, filters, start, end):
        if start <= first and block_id < end * 1e6:
            total += chosen.bit_count()
        else:
            total += len(_matching(_open_block(connection, block_id, chosen), {}, start, end))
    return total


def delete_oldest(connection: sqlite3.Connection, before: float, most: int) -> int:
    """Deletes up to `most` blocks that end before a time, and says how many."""
    doomed = connection.execute(
        """SELECT id, terms FROM blocks WHERE id IN
            (SELECT id FROM extents WHERE id < ? ORDER BY id LIMIT ?)""",
        [before * 1e6, most],
    ).fetchall()
    for block_id, terms in doomed:
        entries = [(term, block_id) for term in msgspec.msgpack.decode(terms)]
        connection.executemany("DELETE FROM terms WHERE term = ? AND block = ?", entries)
        connection.execute("DELETE FROM blocks WHERE id = ?", [block_id])
        connection.execute("DELETE FROM extents WHERE id = ?", [block_id])
    if len(doomed) < most and (loose := _loose_rows(connection)) and loose[-1].time < before:
        _keep_loose(connection, [])
    return len(doomed)


def _matching(rows: Iterable[Row], filters: dict[str, str], start: float, end: float) -> list[Row]:
    found = [row for row in rows if start <= row.time < end]
    for name, wanted in filters.items():
        if name in _OF_FAILURES:
            found = [row for row in found if _term(name, wanted) in _terms_of_failures(row)]
        else:
            found = [row for row in found if str(getattr(row, name) or "") == wanted]
    return found


def _terms_of_failures(row: Row) -> set[str]:
    """None names the row's own model or provider, so that no row is found in both ways."""
    terms = {_term("retried", "true")} if row.is_retried else set()
    for model, provider, *_ in row.failed_attempts:
        if model != row.model:
            terms.add(_term("failed_model", model))
        if provider != row.provider:
            terms.add(_term("failed_provider", provider))
    return terms


def _loose_rows(connection: sqlite3.Connection) -> list[Row]:
    stored = connection.execute("SELECT rows FROM loose").fetchone()
    return decode_rows(stored[0]) if stored else []


def _keep_loose(connection: sqlite3.Connection, rows: Sequence[Row]) -> None:
    connection.execute("REPLACE INTO loose VALUES (0, ?)", [encode(rows)])


def _term(name: str, value: object) -> str:
    # 256 of a worker's ids differ only in the last two digits, so a block has few id terms.
    return f"id={str(value)[:-2]}" if name == "id" else f"{name}={value or ''}"


def _note(found: dict[Any, _Places], value: object, place: int) -> None:
    places = found.get(value)
    if places is None:
        places = found[value] = _Places()
    places.add(place)


def _terms_in(rows: list[Row]) -> dict[str, _Places]:
    every_row = _Places()
    for place in range(len(rows)):
        every_row.add(place)
    terms = {f"id={stem}": every_row for stem in {row.id[:-2] for row in rows}}
    for name, get in _getters:
        values = list(map(get, rows))
        found: dict[Any, _Places] = {}
        if values.count(values[0]) == len(values):
            found[values[0]] = every_row
        else:
            for place, value in enumerate(values):
                _note(found, value or "", place)
        for value, places in found.items():
            terms[_term(name, value)] = places
    for place, row in enumerate(rows):
        if row.end_user:
            _note(terms, _term("end_user", row.end_user), place)
        if row.failed_attempts:
            for term in _terms_of_failures(row):
                _note(terms, term, place)
    return terms


def _add_block(
    connection: sqlite3.Connection, rows: list[Row], index: dict[str, list[Entry]]
) -> None:
    """Leaves the block's entries in `index`, for the caller to store."""
    terms = _terms_in(rows)
    block_id = math.ceil(rows[-1].time * 1e6)
    while not connection.execute(
        "INSERT OR IGNORE INTO extents VALUES (?, ?, ?)", [block_id, rows[0].time, len(rows)]
    ).rowcount:
        block_id += 1
    connection.execute(
        "INSERT INTO blocks VALUES (?, ?, ?)", [block_id, encode(list(terms)), encode(rows)]
    )
    for term, at in terms.items():
        index[term].append((term, block_id, at.first, at.second, at.third, at.fourth))


def _newest_blocks(
    connection: sqlite3.Connection, filters: dict[str, str], start: float, end: float
) -> Iterator[tuple[int, float, int]]:
    """Each block's id, its first row's time, and a bit for each row that the filters may select."""
    bounds = [start * 1e6, (end + BLOCK_SECONDS + 1) * 1e6, end]
    # Rows without an end user have no term for that, as in the blocks of older releases.
    filters = {name: value for name, value in filters.items() if value or name != "end_user"}
    if not filters:
        query = "SELECT * FROM extents WHERE id BETWEEN ? AND ? AND first < ? ORDER BY id DESC"
        for block_id, first, size in connection.execute(query, bounds):
            yield block_id, first, (1 << size) - 1
        return
    tables = [f"t{number}" for number in range(len(filters))]
    words = [f"({' & '.join(f'{table}.rows{word}' for table in tables)})" for word in range(4)]
    query = f"""SELECT t0.block, first, {", ".join(words)}
        FROM {" CROSS JOIN ".join(f"terms {table}" for table in tables)} CROSS JOIN extents
        WHERE t0.block BETWEEN ? AND ? AND id = t0.block AND first < ? AND ({" | ".join(words)})
        {"".join(f" AND {table}.term = ?" for table in tables)}
        {"".join(f" AND {table}.block = t0.block" for table in tables[1:])}
        ORDER BY t0.block DESC"""
    terms = [_term(name, value) for name, value in filters.items()]
    for block_id, first, *chosen in connection.execute(query, [*bounds, *terms]):
        yield block_id, first, int.from_bytes(_WORDS.pack(*chosen), "little")


def _open_block(connection: sqlite3.Connection, block_id: int, chosen: int) -> list[Row]:
    [data] = connection.execute("SELECT rows FROM blocks WHERE id = ?", [block_id]).fetchone()
    return [decode_row(raw) for raw, bit in zip(_split(data), _BITS, strict=False) if chosen & bit]
