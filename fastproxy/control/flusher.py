"""Flushing rows from the workers' spool files into the ledger."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import orjson

from fastproxy.config.schema import Ledger
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.services.usage.reports import describe_row
from fastproxy.state import counters
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger import intake
from fastproxy.state.ledger.writer import LedgerWriter, trusted_time
from fastproxy.state.row import Row

log = logging.getLogger(__name__)

_STANDARD_OUTPUT = 1
_PAUSE_SECONDS = 1.0
_TRIM_SECONDS = 10.0
_LONGEST_WAIT_SECONDS = 2.0


class LedgerFlusher:
    """A task that moves spooled rows into the ledger, and trims old ones.

    All writing happens on one thread. While writing fails, rows wait in the spool.
    """

    def __init__(
        self,
        data_dir: DataDir,
        board: Board,
        settings: Callable[[], Ledger | None],
        access_log: bool,
        trace: Callable[[list[Row]], None] | None,
    ) -> None:
        self.caught_up_at = time.monotonic()
        self.started = int(time.time())
        self.failures = 0
        self.is_failing = False
        self._data_dir = data_dir
        self._counters = board.worker_counters
        self._missing = 0
        self._missing_at = 0.0
        self._settings = settings
        self._access_log = access_log
        self._trace = trace
        self._thread = ThreadPoolExecutor(1)
        self._writer: LedgerWriter | None = None
        self._trim_at = 0.0
        self._limited_log = RateLimitedLog(log, logging.ERROR)
        self._task = asyncio.create_task(self._keep_up())

    async def catch_up(self) -> None:
        """Flushes the spool, so that a report holds every request that has already ended.

        Behind a long backlog it stops waiting, and the report lacks the newest rows.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT_SECONDS):
                while await self._step(self._take_batch):
                    pass

    @property
    def rows_lost(self) -> int:
        lost = (counters.ROWS_LOST, counters.ROWS_LOST_IN_SPOOL)
        return sum(cells[cell] for cells in self._counters for cell in lost)

    def finish(self) -> None:
        """Flushes the last rows. Call it at shutdown, after the workers have ended."""
        while self._thread.submit(self._guarded, self._take_batch).result():
            pass

    async def _keep_up(self) -> None:
        while True:
            has_more = await self._step(self._take_batch)
            if time.monotonic() >= self._trim_at:
                more_to_trim = await self._step(self._trim)
                self._trim_at = 0.0 if more_to_trim else time.monotonic() + _TRIM_SECONDS
                has_more |= more_to_trim
            await asyncio.sleep(0 if has_more else _PAUSE_SECONDS)

    async def _step(self, work: Callable[[LedgerWriter], bool]) -> bool:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._guarded, work)

    def _guarded(self, work: Callable[[LedgerWriter], bool]) -> bool:
        try:
            self._writer = self._writer or LedgerWriter(self._data_dir.ledger, self._data_dir.spool)
            has_more = work(self._writer)
        except Exception as error:  # Any failure is retried in the next round.
            self.failures += 1
            self.is_failing = True
            if self._writer is not None:
                self._writer.connection.close()
                self._writer = None
            self._limited_log.write("can't write the ledger, so rows wait in the spool", error)
            return False
        self.is_failing = False
        return has_more

    def _take_batch(self, writer: LedgerWriter) -> bool:
        began = time.monotonic()
        spooled = sum(cells[counters.ROWS_SPOOLED] for cells in self._counters)
        if (settings := self._settings()) is not None:
            writer.max_bytes = settings.max_bytes
        rows, has_more = writer.take_batch()
        if not has_more:
            self.caught_up_at = began
            self._count_losses(writer, spooled, began)
        if self._trace and rows:
            self._trace(rows)
        if self._access_log and rows:
            self._print(rows)
        return has_more

    def _count_losses(self, writer: LedgerWriter, spooled: int, now: float) -> None:
        """Counts the rows that workers spooled and the ledger, having read all, did not get.

        Rows that arrive during a read hide as many missing ones, so damage is counted as well.
        """
        cells = self._counters[0]
        taken, damaged = intake.counts(writer.connection)
        lost = damaged - cells[counters.ROWS_DAMAGED_BEFORE]
        # Only rows that stay missing count, since a worker writes a deleted file back.
        self._missing = min(self._missing, spooled - taken)
        if now > self._missing_at + _PAUSE_SECONDS:
            lost = max(lost, self._missing)
            self._missing, self._missing_at = spooled - taken, now
        if lost > cells[counters.ROWS_LOST_IN_SPOOL]:
            cells[counters.ROWS_LOST_IN_SPOOL] = lost
            log.error("rows lost from the spool since the gateway started: %d", lost)

    def _print(self, rows: list[Row]) -> None:
        lines = memoryview(b"".join(orjson.dumps(describe_row(row)) + b"\n" for row in rows))
        try:
            while lines:
                lines = lines[os.write(_STANDARD_OUTPUT, lines) :]
        except OSError as error:
            self._limited_log.write("can't write the access log, so it is missing rows", error)

    def _trim(self, writer: LedgerWriter) -> bool:
        if (settings := self._settings()) is None:
            return False  # The defaults might delete what the configuration says to keep.
        now = trusted_time(writer.connection)
        return writer.trim(now, settings.retention_days, settings.max_bytes)
