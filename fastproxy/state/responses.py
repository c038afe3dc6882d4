"""`responses.sqlite`, and its table of where each stored response lives and whose it is."""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from fastproxy.errors import NewerFormat, OperatorError
from fastproxy.state import clock, inventory
from fastproxy.state.sqlite import NOTES_TABLE

FORMAT = 1
KEPT_SECONDS = 30 * 86_400

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS homes (name TEXT UNIQUE, time REAL NOT NULL, home BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS homes_by_time ON homes (time);
CREATE TABLE IF NOT EXISTS entries (name TEXT UNIQUE, parent TEXT, time REAL, value BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS entries_by_parent ON entries (parent);
CREATE INDEX IF NOT EXISTS entries_by_time ON entries (time);
{NOTES_TABLE};
PRAGMA user_version = {FORMAT};
"""
# Two expired rows go for each row added, so that the table shrinks after a busy month.
_EXPIRE = """DELETE FROM homes
    WHERE rowid IN (SELECT rowid FROM homes WHERE time < ? ORDER BY time LIMIT ?)"""

Answer = TypeVar("Answer")


class ResponseLocation(msgspec.Struct, array_like=True, frozen=True):
    """The backend and provider key that hold a stored response."""

    model: str
    provider: str
    key: bytes
    """The start of the digest of the provider's key."""
    wildcard_match: str = ""
    endpoint_address: str | None = None
    owner: str | None = None
    """Given only under a `part_name`."""


encode_location = msgspec.msgpack.Encoder().encode
decode_location = msgspec.msgpack.Decoder(ResponseLocation).decode


def location_name(owner: str | None, response_id: str) -> str:
    """A stored response's look-up key. It includes the owner, so nobody else can find it."""
    return f"{owner or ''}\n{response_id}"


def part_name(part_id: str) -> str:
    """An item's or a container's look-up key, by which anybody finds out whose it is."""
    return f"\n\n{part_id}"


class ResponsesFile:
    """A connection to the file, opened on first use in a thread of its own."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1)
        self._connection: sqlite3.Connection | None = None

    async def _run(self, work: Callable[[sqlite3.Connection], Answer]) -> Answer:
        def in_transaction() -> Answer:
            try:
                self._connection = self._connection or connect(self._path)
                with self._connection:
                    return work(self._connection)
            except sqlite3.Error as error:
                raise OperatorError(f"can't use {self._path.name}: {error}") from None

        loop = asyncio.get_running_loop()
        # Shielded, since the response is stored upstream even if the client disconnects now.
        return await asyncio.shield(loop.run_in_executor(self._thread, in_transaction))


class ResponseLocations(ResponsesFile):
    """The table of locations. Calls raise `OperatorError`."""

    async def find(self, name: str) -> ResponseLocation | None:
        return (await self.find_all([name])).get(name)

    async def find_all(self, names: Sequence[str]) -> dict[str, ResponseLocation]:
        query = "SELECT home FROM homes WHERE name = ? AND time > ?"
        oldest = time.time() - KEPT_SECONDS

        def find(db: sqlite3.Connection) -> dict[str, ResponseLocation]:
            rows = ((name, db.execute(query, [name, oldest]).fetchone()) for name in names)
            return {name: decode_location(row[0]) for name, row in rows if row}

        return await self._run(find)

    async def add(self, name: str, location: ResponseLocation) -> None:
        await self.add_all({name: location})

    async def add_all(self, locations: Mapping[str, ResponseLocation]) -> None:
        def add(db: sqlite3.Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            earliest, latest = clock.observe(db, time.time())
            rows = [(name, latest, encode_location(each)) for name, each in locations.items()]
            db.executemany("REPLACE INTO homes VALUES (?, ?, ?)", rows)
            db.execute(_EXPIRE, [earliest - KEPT_SECONDS, 2 * len(rows)])

        await self._run(add)

    async def remove(self, name: str) -> None:
        await self._run(lambda db: db.execute("DELETE FROM homes WHERE name = ?", [name]))


def connect(path: Path) -> sqlite3.Connection:
    if inventory.is_blank(path):
        inventory.check_is_new(path)
    connection = sqlite3.connect(path, timeout=5, isolation_level="IMMEDIATE")
    [found] = connection.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        raise NewerFormat(path.name, found, FORMAT)
    connection.executescript(_SCHEMA)
    if not clock.is_started(connection):
        with connection:
            [newest] = connection.execute("SELECT max(time) FROM homes").fetchone()
            clock.observe(connection, newest or time.time())
    return connection
