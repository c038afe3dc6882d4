"""Writing requests' rows to the spool, and only then their last bytes to their clients."""

import logging
from time import monotonic

from fastproxy.batching import Batch
from fastproxy.gateway.call import Call
from fastproxy.gateway.server.timers import every
from fastproxy.state.counters import ROWS_LOST, ROWS_SPOOLED
from fastproxy.state.row import Row
from fastproxy.state.spool import SpoolWriter

log = logging.getLogger(__name__)

_CHECK_SECONDS = 0.1


class Spooler:
    """The rows of requests that end together take one write."""

    def __init__(self, spool: SpoolWriter, counts: "memoryview[int]") -> None:
        self._spool = spool
        self._counts = counts
        self._rows: list[Row] = []
        self._calls: Batch[Call] = Batch(self._finish)
        every(_CHECK_SECONDS, spool.keep_in_place)

    def add(self, row: Row) -> None:
        """It is written by the next `write`, or before the next response is finished."""
        self._rows.append(row)

    def write(self) -> None:
        if rows := self._rows:
            self._rows = []
            written = self._append(rows)
            self._counts[ROWS_SPOOLED] += written
            if written < len(rows):
                self._counts[ROWS_LOST] += len(rows) - written

    def finish(self, call: Call, may_wait: bool) -> None:
        call.downstream.hold_open()
        self._calls.add(call, monotonic())
        if not may_wait:
            self._calls.flush()

    def _append(self, rows: list[Row]) -> int:
        """A row that can't be encoded takes no other with it."""
        try:
            return self._spool.append_all(rows)
        except Exception:
            if len(rows) > 1:
                return sum([self._append([row]) for row in rows])
            log.exception("the row of request %s can't be written", rows[0].id)
            return 0

    def _finish(self, calls: list[Call]) -> None:
        self.write()
        for call in calls:
            try:
                call.finish()
            except Exception:
                log.exception("request %s failed", call.id)
            call.downstream.close()
