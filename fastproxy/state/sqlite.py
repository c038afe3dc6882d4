"""What the SQLite files have in common."""

import logging
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from fastproxy.errors import OperatorError
from fastproxy.state.inventory import is_blank

log = logging.getLogger(__name__)

NOTES_TABLE = "CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value BLOB NOT NULL)"
"""Small values that change in the same transaction as the data that they describe."""


def read_note(connection: sqlite3.Connection, name: str, default: Any = None) -> Any:
    found = connection.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
    return msgspec.msgpack.decode(found[0]) if found else default


def write_note(connection: sqlite3.Connection, name: str, value: object) -> None:
    connection.execute("REPLACE INTO notes VALUES (?, ?)", [name, msgspec.msgpack.encode(value)])


def files_of(path: Path) -> list[Path]:
    """A database's file, its write-ahead log and that log's index."""
    return [path.with_name(path.name + suffix) for suffix in ("", "-wal", "-shm")]


def holds_nothing(path: Path) -> bool:
    """Whether a database lacks even its tables, as one that was copied without its log may."""
    if is_blank(path):
        return True  # Opening it would delete its log, which may be all that is left.
    try:
        with closing(sqlite3.connect(path)) as connection:
            return not connection.execute("PRAGMA user_version").fetchone()[0]
    except sqlite3.Error:
        return False  # It is damaged, which whoever opens it reports.


def create(path: Path, connect: Callable[[Path], sqlite3.Connection]) -> None:
    """Makes a database whole or not at all, so that a kill leaves none that looks emptied."""
    draft = path.with_name(f".{path.name}")
    for file in files_of(draft):
        file.unlink(missing_ok=True)
    draft.touch(0o600)
    try:
        connect(draft).close()
    except sqlite3.Error as error:
        raise OperatorError(f"can't create {path}: {error}") from None
    draft.rename(path)


def checkpoint(path: Path) -> None:
    """Moves a database's log into its file, which is then whole by itself."""
    wal = files_of(path)[1]
    if is_blank(path) or not wal.exists():
        return
    try:
        with closing(sqlite3.connect(path)) as connection:
            is_busy = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        cause = "another process is using it" if is_busy else ""
    except sqlite3.Error as error:
        cause = str(error)
    if cause:
        log.warning("%s is not whole without %s: %s", path, wal.name, cause)
