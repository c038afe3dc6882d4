"""Moving rows from the spool into the ledger, and deleting old ones."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from operator import attrgetter
from pathlib import Path

from fastproxy.errors import OperatorError
from fastproxy.state.ledger import blocks, tallies
from fastproxy.state.ledger.database import connect, transaction
from fastproxy.state.row import Row
from fastproxy.state.spool import read_segment, segments

TOTALS_KEPT_DAYS = 400
# The largest batch. Behind a backlog, larger batches update each total less often.
_READ_BYTES = 8 * 2**20
_BATCH_ROWS = 50_000
_BLOCKS_PER_DELETION = 64


class LedgerWriter:
    """Writes the ledger. Several may do so at once, as `fastproxy stats` and a gateway do."""

    def __init__(self, path: Path, spool: Path) -> None:
        self.connection = connect(path)
        self.connection.create_function("add_packed", 2, tallies.add_packed)
        self._spool = spool

    def take_batch(self) -> tuple[list[Row], bool]:
        """The rows that were moved, and whether the spool holds more already.

        Rows and read positions commit together, so dying at any point loses none and doubles none.
        """
        with transaction(self.connection):
            # Under the lock: an older listing could drop the position of a file that it missed.
            paths = segments(self._spool)
            positions = _positions(self.connection)
            rows: list[Row] = []
            finished, has_more = [], False
            for path in paths:
                if len(rows) >= _BATCH_ROWS:
                    has_more = True
                    break
                read = read_segment(path, positions.get(path.name, 0), _READ_BYTES)
                rows += read.rows
                has_more |= read.has_more
                if read.rows:
                    self.connection.execute(
                        "REPLACE INTO positions VALUES (?, ?)", [path.name, read.position]
                    )
                if read.is_last:
                    finished.append(path)
            gone = positions.keys() - {path.name for path in paths}
            self.connection.executemany("DELETE FROM positions WHERE segment = ?", zip(gone))
            self.add(rows)
        for path in finished:
            path.unlink(missing_ok=True)
        if finished:
            # Or a power cut could bring a file back without its position.
            _sync_folder(self._spool)
        return rows, has_more

    def add(self, rows: list[Row]) -> None:
        """Adds rows and their totals. Call it inside a transaction."""
        if not rows:
            return
        rows.sort(key=attrgetter("time"))
        # Times are made distinct whole microseconds, so that a row's time can end a page.
        last = 0
        for row in rows:
            microseconds = int(row.time * 1e6)
            last = microseconds if microseconds > last else last + 1
            row.time = last / 1e6
        blocks.add_rows(self.connection, rows)
        tallies.add_totals(self.connection, rows)

    def trim(self, now: float, retention_days: float, max_bytes: int) -> bool:
        """Deletes a little of what is too old or too much. True if there is more to delete."""
        connection = self.connection
        oldest_row = now - retention_days * tallies.DAY
        oldest_total = now - TOTALS_KEPT_DAYS * tallies.DAY
        with transaction(connection):
            deleted = blocks.delete_oldest(connection, oldest_row, _BLOCKS_PER_DELETION)
            while deleted < _BLOCKS_PER_DELETION and self.used_bytes() > max_bytes:
                if not blocks.delete_oldest(connection, float("inf"), 1):
                    break
                deleted += 1
            # Hours stay for two days at least, since "the last 24 hours" is made of them.
            tallies.delete_totals(connection, min(oldest_row, now - 2 * tallies.DAY), oldest_total)
        if deleted:
            connection.executescript("PRAGMA incremental_vacuum")
        return deleted == _BLOCKS_PER_DELETION

    def used_bytes(self) -> int:
        query = """SELECT (page_count - freelist_count) * page_size
            FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        return int(self.connection.execute(query).fetchone()[0])


def take_in_spool(path: Path, spool: Path) -> None:
    """Moves the whole spool into the ledger, for a command that reads a stopped gateway's."""
    try:
        writer = LedgerWriter(path, spool)
        with closing(writer.connection):
            while writer.take_batch()[1]:
                pass
    except (sqlite3.Error, OSError) as error:
        raise OperatorError(f"can't use the ledger {path}: {error}") from None


def spooled_rows(connection: sqlite3.Connection | None, spool: Path) -> Iterator[Row]:
    """The rows that the ledger has not taken yet. It writes nothing."""
    positions = _positions(connection) if connection else {}
    for path in segments(spool):
        position, has_more = positions.get(path.name, 0), True
        while has_more:
            read = read_segment(path, position, _READ_BYTES)
            position, has_more = read.position, read.has_more
            yield from read.rows


def _positions(connection: sqlite3.Connection) -> dict[str, int]:
    return dict(connection.execute("SELECT segment, position FROM positions"))


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
