"""Moving rows from the spool into the ledger, and deleting old ones."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path

from fastproxy.config.schema import Ledger
from fastproxy.errors import OperatorError
from fastproxy.state import clock
from fastproxy.state.inventory import LostStore
from fastproxy.state.ledger import blocks, callers, intake, tallies
from fastproxy.state.ledger.database import connect, transaction
from fastproxy.state.row import Row
from fastproxy.state.spool import SegmentRead, read_open_segment, read_segment, segments

TOTALS_KEPT_DAYS = 400
# The largest batch. Behind a backlog, larger batches update each total less often.
_READ_BYTES = 8 * 2**20
_BATCH_ROWS = 100_000
_BLOCKS_PER_DELETION = 64
# A worker writes its open file back if that is deleted, and it must not be read twice.
_POSITION_KEPT_SECONDS = 600


class LedgerWriter:
    """Writes the ledger. Several may do so at once, as `fastproxy stats` and a gateway do."""

    def __init__(self, path: Path, spool: Path) -> None:
        self.connection = connect(path)
        self.connection.create_function("add_packed", 2, tallies.add_packed)
        self._path, self._file = path, path.stat()
        self._spool = spool
        self._gone_since: dict[str, float] = {}
        self.max_bytes = Ledger.model_fields["max_bytes"].default
        _start_clock(self.connection)

    def take_batch(self) -> tuple[list[Row], bool]:
        """The rows that were moved, and whether the spool holds more already.

        Rows and read positions commit together, so dying at any point loses none and doubles none.
        """
        self._refuse_if_lost()
        with transaction(self.connection):
            # Under the lock: an older listing could drop the position of a file that it missed.
            paths = segments(self._spool)
            positions = read_positions(self.connection)
            reads: dict[Path, SegmentRead] = {}
            count, has_more = 0, False
            for path in paths:
                if count >= _BATCH_ROWS:
                    has_more = True
                    break
                with suppress(FileNotFoundError):
                    read = reads[path] = read_segment(
                        path, positions.get(path.name, 0), _READ_BYTES
                    )
                    count += len(read.rows)
                    has_more |= read.has_more
            self._forget(positions.keys() - {path.name for path in paths})
            rows = self._take(reads)
        finished = [path for path, read in reads.items() if read.is_last]
        for path in finished:
            path.unlink(missing_ok=True)
        if finished:
            # Or a power cut could bring a file back without its position.
            sync(self._spool)
        return rows, has_more

    def take_file(self, path: Path, descriptor: int) -> None:
        """Adds the unread rows of an open spool file, and leaves the file alone."""
        has_more = True
        while has_more:
            with transaction(self.connection):
                position = read_positions(self.connection).get(path.name, 0)
                read = read_open_segment(path, descriptor, position, _READ_BYTES)
                self._take({path: read})
            has_more = read.has_more

    def _take(self, reads: dict[Path, SegmentRead]) -> list[Row]:
        moved = [(path.name, r.position) for path, r in reads.items() if r.rows or r.damaged]
        rows = [row for read in reads.values() for row in read.rows]
        if moved:
            self.connection.executemany("REPLACE INTO positions VALUES (?, ?)", moved)
            intake.note_rows(self.connection, rows, sum(read.damaged for read in reads.values()))
        self.add(rows)
        if rows and rows[0].time < time.time() - tallies.DAY:
            # The clock may have been behind for too short a time for `trim` to see it.
            clock.observe(self.connection, rows[0].time)
        return rows

    def _forget(self, gone: set[str]) -> None:
        now = time.monotonic()
        self._gone_since = {name: self._gone_since.get(name, now) for name in gone}
        old = [name for name in gone if now - self._gone_since[name] > _POSITION_KEPT_SECONDS]
        self.connection.executemany("DELETE FROM positions WHERE segment = ?", zip(old))

    def _refuse_if_lost(self) -> None:
        """SQLite would go on writing to a deleted file, where rows could wait in the spool."""
        with suppress(FileNotFoundError):
            file = self._path.stat()
            if file.st_size and os.path.samestat(file, self._file):
                return
        raise LostStore(self._path)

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
        callers.add_rows(self.connection, rows, callers.most_lines(self.max_bytes))

    def trim(self, now: float, retention_days: float, max_bytes: int) -> bool:
        """Deletes a little of what is too old or too much. True if there is more to delete."""
        connection = self.connection
        oldest_row = now - retention_days * tallies.DAY
        oldest_total = now - TOTALS_KEPT_DAYS * tallies.DAY
        with transaction(connection):
            today = datetime.fromtimestamp(now, UTC).toordinal()
            has_more = callers.trim(connection, today, max_bytes)
            deleted = blocks.delete_oldest(connection, oldest_row, _BLOCKS_PER_DELETION)
            while deleted < _BLOCKS_PER_DELETION and self.used_bytes() > max_bytes:
                if not blocks.delete_oldest(connection, float("inf"), 1):
                    break
                deleted += 1
            # Hours stay for two days at least, since "the last 24 hours" is made of them.
            oldest_hour = min(oldest_row, now - 2 * tallies.DAY)
            tallies.delete_totals(
                connection, oldest_hour, oldest_total, intake.backdated(connection)
            )
        if deleted or has_more:
            connection.executescript("PRAGMA incremental_vacuum")
        return has_more or deleted == _BLOCKS_PER_DELETION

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


def spooled(connection: sqlite3.Connection, spool: Path) -> Iterator[SegmentRead]:
    """What the ledger has not taken yet. It writes nothing."""
    positions = read_positions(connection)
    for path in segments(spool):
        position, has_more = positions.get(path.name, 0), True
        while has_more:
            read = read_segment(path, position, _READ_BYTES)
            position, has_more = read.position, read.has_more
            yield read


def trusted_time(connection: sqlite3.Connection) -> float:
    """The time to delete by: no later than the clock's, and unmoved by a recent jump."""
    with transaction(connection):
        _start_clock(connection)
        return clock.observe(connection, time.time())[0]


def _start_clock(connection: sqlite3.Connection) -> None:
    """A ledger that has no reading of the clock yet may still have rows, and goes by those."""
    if not clock.is_started(connection):
        query = "SELECT max(start) FROM tallies WHERE grouping = ''"
        [newest] = connection.execute(query).fetchone()
        clock.observe(connection, newest or time.time())


def read_positions(connection: sqlite3.Connection) -> dict[str, int]:
    return dict(connection.execute("SELECT segment, position FROM positions"))


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
