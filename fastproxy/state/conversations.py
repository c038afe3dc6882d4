"""The text of the conversations that the bridge keeps, in `responses.sqlite`.

An entry may have a parent, which holds what came before it. A dated entry, such as a response, goes
when it expires. An undated one goes with the last entry that has it as its parent.
"""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple, Protocol

from fastproxy.config.schema import Responses
from fastproxy.state import clock
from fastproxy.state.responses import ResponsesFile
from fastproxy.state.sqlite import read_note, write_note

ENTRY_BYTES = 300
"""What an entry counts for besides its value."""
SWEPT_AT_ONCE = 200

_BYTES = "conversation_bytes"
_CLOCK = "conversation_clock"


class Entry(NamedTuple):
    name: str
    parent: str
    """Empty if it has none."""
    value: bytes
    is_dated: bool


class TooMuch(Exception):
    """The entries that were asked for are larger than the room for them."""


class EntryStore(Protocol):
    async def read(
        self, names: Sequence[str], with_parents: bool, room: int, settings: Responses
    ) -> list[list[bytes]]:
        """For each name its value and then its parents', or nothing. It may raise `TooMuch`."""

    async def count_through_last(self, names: Sequence[str]) -> int:
        """How many of the names there are, up to and including the last one that is stored."""

    async def add(self, entries: Sequence[Entry], settings: Responses) -> bool:
        """Adds a chain of undated entries from where it is new, and replaces the dated ones.

        The dated ones come last. False, with nothing added, if the chain's parent has gone.
        """

    async def sweep(self, settings: Responses) -> bool:
        """Deletes what has expired or does not fit. True if anything is left."""


class LocalEntries(ResponsesFile):
    """This node's `EntryStore`. Calls raise `OperatorError`."""

    async def read(
        self, names: Sequence[str], with_parents: bool, room: int, settings: Responses
    ) -> list[list[bytes]]:
        query = "SELECT parent, value FROM entries WHERE name = ? AND (time IS NULL OR time > ?)"
        oldest = time.time() - settings.ttl_seconds

        def read(db: sqlite3.Connection) -> list[list[bytes]]:
            db.execute("BEGIN")
            found: list[list[bytes]] = []
            size = 0
            for name in names:
                found.append(values := [])
                row = db.execute(query, [name, oldest]).fetchone()
                while row:
                    values.append(row[1])
                    if (size := size + len(row[1])) > room:
                        raise TooMuch
                    row = with_parents and db.execute(query, [row[0], oldest]).fetchone()
            return found

        return await self._run(read)

    async def count_through_last(self, names: Sequence[str]) -> int:
        counts = range(len(names), 0, -1)
        return await self._run(lambda db: next((n for n in counts if _has(db, names[n - 1])), 0))

    async def add(self, entries: Sequence[Entry], settings: Responses) -> bool:
        def add(db: sqlite3.Connection) -> bool:
            db.execute("BEGIN IMMEDIATE")
            _forget(db, [each.name for each in entries if each.is_dated])
            new = list(takewhile(lambda each: not _has(db, each.name), reversed(entries)))[::-1]
            if new[0].parent and not _has(db, new[0].parent):
                return False
            now = clock.observe(db, time.time(), _CLOCK)[1]
            rows = [
                (each.name, each.parent, now if each.is_dated else None, each.value) for each in new
            ]
            db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", rows)
            added = sum(len(each.value) + ENTRY_BYTES for each in new)
            write_note(db, _BYTES, read_note(db, _BYTES, 0) + added)
            while _trim(db, 0, settings.max_bytes):
                pass
            return True

        return await self._run(add)

    async def remove(self, names: Sequence[str]) -> None:
        def remove(db: sqlite3.Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            _forget(db, names)

        await self._run(remove)

    async def sweep(self, settings: Responses) -> bool:
        def sweep(db: sqlite3.Connection) -> bool:
            db.execute("BEGIN IMMEDIATE")
            earliest = clock.observe(db, time.time(), _CLOCK)[0]
            return _trim(db, earliest - settings.ttl_seconds, settings.max_bytes)

        def finish(db: sqlite3.Connection) -> bool:
            if not (size := read_note(db, _BYTES)):
                # With nothing to protect, the time until the next entry is no jump of the clock.
                with db:
                    db.execute("DELETE FROM notes WHERE name = ?", [_CLOCK])
            _empty_log(db)
            return bool(size)

        if await self._run(lambda db: read_note(db, _BYTES)) is None:
            return False
        while await self._run(sweep):
            pass
        return await self._run(finish)


def _has(db: sqlite3.Connection, name: str) -> bool:
    return db.execute("SELECT 1 FROM entries WHERE name = ?", [name]).fetchone() is not None


def _forget(db: sqlite3.Connection, names: Sequence[str]) -> None:
    if freed := sum(_remove(db, name) for name in names):
        write_note(db, _BYTES, read_note(db, _BYTES, 0) - freed)


def _trim(db: sqlite3.Connection, oldest: float, max_bytes: int) -> bool:
    """Removes some of the oldest entries. True if there may be more to remove."""
    query = "SELECT name, time FROM entries WHERE time IS NOT NULL ORDER BY time LIMIT 1"
    size, removed = read_note(db, _BYTES, 0), 0
    while removed < SWEPT_AT_ONCE and (row := db.execute(query).fetchone()):
        if row[1] > oldest and size <= max_bytes:
            break
        size -= _remove(db, row[0])
        removed += 1
    if removed:
        write_note(db, _BYTES, size)
    return removed == SWEPT_AT_ONCE


def _remove(db: sqlite3.Connection, name: str) -> int:
    """Removes an entry, and the parents that nothing else needs. Returns the bytes freed."""
    query = """SELECT parent, length(value) FROM entries
        WHERE name = :name AND NOT EXISTS (SELECT 1 FROM entries WHERE parent = :name)"""
    freed = 0
    while row := db.execute(query, {"name": name}).fetchone():
        db.execute("DELETE FROM entries WHERE name = ?", [name])
        name, freed = row[0], freed + row[1] + ENTRY_BYTES
    return freed


def _empty_log(db: sqlite3.Connection) -> None:
    """Deleted text stays in the write-ahead log until that is emptied. It waits for nobody."""
    [wait] = db.execute("PRAGMA busy_timeout").fetchone()
    db.execute("PRAGMA busy_timeout = 0")
    with suppress(sqlite3.OperationalError):
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    db.execute(f"PRAGMA busy_timeout = {wait}")
