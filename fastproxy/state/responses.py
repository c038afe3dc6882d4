"""Where each stored Response lives, and whose it is. It holds none of their text."""

import asyncio
import sqlite3
import time
from collections.abc import Callable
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
CREATE TABLE IF NOT EXISTS homes (name TEXT UNIQUE, time REAL NOT NULL, home BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS homes_by_time ON homes (time);
{NOTES_TABLE};
PRAGMA user_version = {FORMAT};
"""
# Two expired rows go for each row added, so that the table shrinks after a busy month.
_EXPIRE = """DELETE FROM homes
    WHERE rowid IN (SELECT rowid FROM homes WHERE time < ? ORDER BY time LIMIT 2)"""

Answer = TypeVar("Answer")


class ResponseLocation(msgspec.Struct, array_like=True, frozen=True):
    """The backend and provider key that hold a stored response."""

    model: str
    provider: str
    key: bytes
    """The start of the digest of the provider's key."""
    wildcard_match: str = ""
    endpoint_address: str | None = None


encode_location = msgspec.msgpack.Encoder().encode
decode_location = msgspec.msgpack.Decoder(ResponseLocation).decode


def location_name(owner: str | None, response_id: str) -> str:
    """A stored response's look-up key. It includes the owner, so nobody else can find it."""
    return f"{owner or ''}\n{response_id}"


class ResponseLocations:
    """The table of response locations, opened on first use in its own thread.

    Calls raise `OperatorError`.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1)
        self._connection: sqlite3.Connection | None = None

    async def find(self, name: str) -> ResponseLocation | None:
        query = "SELECT home FROM homes WHERE name = ? AND time > ?"
        oldest = time.time() - KEPT_SECONDS
        found = await self._run(lambda db: db.execute(query, [name, oldest]).fetchone())
        return decode_location(found[0]) if found else None

    async def add(self, name: str, location: ResponseLocation) -> None:
        def add(db: sqlite3.Connection) -> None:
            db.execute("BEGIN IMMEDIATE")
            earliest, latest = clock.observe(db, time.time())
            db.execute(
                "REPLACE INTO homes VALUES (?, ?, ?)", [name, latest, encode_location(location)]
            )
            db.execute(_EXPIRE, [earliest - KEPT_SECONDS])

        await self._run(add)

    async def remove(self, name: str) -> None:
        await self._run(lambda db: db.execute("DELETE FROM homes WHERE name = ?", [name]))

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
