"""What clients have yet to take of their answers, which Granian would queue without bound.

A stream's backlog is the bytes handed to Granian, less those that TCP has seen acknowledged. On
HTTP/2 the kernel knows only the connection's sum. For counting, its progress goes to the smallest
backlogs first. For pausing, all of it goes to each, since a stream that is wrongly paused would
wait for ever. Once an answer has ended, Granian itself says when it has let go of it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from operator import attrgetter
from time import monotonic
from typing import Final

from fastproxy.gateway.server.buffers import Buffers
from fastproxy.gateway.server.sockets import ClientSockets
from fastproxy.rate_limited_log import RateLimitedLog

log = logging.getLogger(__name__)

MOST_UNREAD_BYTES: Final = 128 * 1024
"""A stream with more than this unread pauses its upstream."""
_FIRST_POLL_SECONDS: Final = 0.001
_LONGEST_POLL_SECONDS: Final = 0.25
_SWEEP_SECONDS: Final = 1.0
_CONNECTIONS_AT_A_TIME: Final = 100
_LEAST_MULTIPLEXED_PROGRESS: Final = 4096
"""HTTP/2 acknowledges pings and settings even to a client that reads no answer."""


class Backlog:
    """One answer's."""

    def __init__(self, reader: "Reader", holder: str | None) -> None:
        self.reader = reader
        self.holder = holder
        self.unread = 0
        self.surely_unread = 0
        """As `unread`, but as if the connection had carried nothing else."""
        self.counted = 0
        """How much of `unread` is counted in the buffers."""
        self.pause: Callable[[bool], None] | None = None
        """Set while the answer's source is paused: it is called with False to resume."""
        self.has_ended = False


class Reader:
    """A client's connection while it has backlogs. On HTTP/1 each answer has its own."""

    def __init__(self, client: str, is_multiplexed: bool) -> None:
        self.client = client
        self.is_multiplexed = is_multiplexed
        self.backlogs: set[Backlog] = set()
        self.acked = 0
        self.small_answers = 0
        """Bytes of answers that have no backlog, handed over since the last look."""
        self.progress = 0
        self.progressed_at = monotonic()
        self.poll: asyncio.TimerHandle | None = None


class Backlogs:
    """All of a worker's."""

    def __init__(
        self,
        buffers: Buffers,
        sockets: ClientSockets,
        find: Callable[[], None],
        stalled_seconds: float,
    ) -> None:
        """`find` asks for `sockets` to be scanned soon."""
        self.multiplexed: dict[str, Reader] = {}
        self.readers: set[Reader] = set()
        self._buffers = buffers
        self._sockets = sockets
        self._find = find
        self._stalled_seconds = stalled_seconds
        self._limited_log = RateLimitedLog(log, logging.WARNING)
        self._is_shedding = False
        self._tasks: set[asyncio.Task[None]] = {asyncio.create_task(self._keep_sweeping())}

    def open(self, client: str, is_multiplexed: bool, holder: str | None) -> Backlog:
        reader = self.multiplexed.get(client) or Reader(client, is_multiplexed)
        if is_multiplexed:
            self.multiplexed[client] = reader
        self.readers.add(reader)
        reader.backlogs.add(backlog := Backlog(reader, holder))
        return backlog

    def check(self, backlog: Backlog, fresh: int, pause: Callable[[bool], None] | None) -> None:
        """Pauses the source of a stream whose client has fallen behind. `fresh` bytes just left."""
        reader = backlog.reader
        if backlog.pause is None:
            self._measure(reader)
            if pause is None:  # A whole answer, which earlier answers' bytes must not pay for.
                backlog.unread = max(backlog.unread, fresh)
            elif backlog.surely_unread > MOST_UNREAD_BYTES:
                backlog.pause = pause
                pause(True)
                if reader.poll is None:
                    self._poll_later(reader, _FIRST_POLL_SECONDS)
        if backlog.pause is not None:
            self._count(backlog)

    def end(self, backlog: Backlog, taken: Callable[[], Awaitable[None]] | None) -> None:
        """`taken` returns once the server has let go of the answer. None is for a small rest."""
        backlog.has_ended, backlog.pause = True, None
        if taken is None:
            self._close(backlog)
            return
        self._count(backlog)
        task = asyncio.create_task(self._close_when(taken, backlog))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _close_when(self, taken: Callable[[], Awaitable[None]], backlog: Backlog) -> None:
        try:
            await taken()
        finally:
            self._close(backlog)

    def _close(self, backlog: Backlog) -> None:
        reader = backlog.reader
        self._buffers.add(backlog.holder, -backlog.counted)
        backlog.counted = 0
        reader.backlogs.discard(backlog)
        if not reader.backlogs:
            self.readers.discard(reader)
            if self.multiplexed.get(reader.client) is reader:
                del self.multiplexed[reader.client]

    def _count(self, backlog: Backlog) -> None:
        self._buffers.add(backlog.holder, backlog.unread - backlog.counted)
        backlog.counted = backlog.unread
        if self._buffers.is_overdrawn() and not self._is_shedding:
            self._is_shedding = True
            asyncio.get_running_loop().call_later(_LONGEST_POLL_SECONDS, self._shed)

    def _measure(self, reader: Reader) -> bool:
        """False if the connection has not been found."""
        traffic = self._sockets.traffic_of(reader.client)
        if traffic is None:
            return False
        # The first look also credits earlier answers' bytes, so a backlog is never overstated.
        credit = max(traffic.bytes_acked - reader.acked - reader.small_answers, 0)
        reader.progress += traffic.bytes_acked - reader.acked
        reader.acked, reader.small_answers = traffic.bytes_acked, 0
        is_behind, progress = False, credit
        for backlog in sorted(reader.backlogs, key=attrgetter("unread")):
            taken = min(credit, backlog.unread)
            credit, backlog.unread = credit - taken, backlog.unread - taken
            backlog.surely_unread = max(backlog.surely_unread - progress, 0)
            is_behind |= backlog.has_ended or backlog.unread > 0
            if not backlog.has_ended:
                self._count(backlog)
            if backlog.pause is not None and backlog.surely_unread <= MOST_UNREAD_BYTES:
                resume, backlog.pause = backlog.pause, None
                resume(False)
        least = _LEAST_MULTIPLEXED_PROGRESS if reader.is_multiplexed else 1
        if reader.progress >= least or not is_behind:
            reader.progress, reader.progressed_at = 0, monotonic()
        return True

    def _poll_later(self, reader: Reader, seconds: float) -> None:
        reader.poll = asyncio.get_running_loop().call_later(seconds, self._poll, reader, seconds)

    def _poll(self, reader: Reader, seconds: float) -> None:
        reader.poll, acked = None, reader.acked
        if reader.backlogs and not self._measure(reader):
            self._find()
        if any(backlog.pause is not None for backlog in reader.backlogs):
            longer = min(2 * seconds, _LONGEST_POLL_SECONDS)
            self._poll_later(reader, longer if reader.acked == acked else seconds)

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for count, reader in enumerate(list(self.readers), 1):
                is_found = bool(reader.backlogs) and self._measure(reader)
                if is_found and monotonic() > reader.progressed_at + self._stalled_seconds:
                    self._sockets.cut(reader.client, discards_unsent=True)
                if count % _CONNECTIONS_AT_A_TIME == 0:
                    await asyncio.sleep(0)

    def _shed(self) -> None:
        """Drops the biggest holder's readers, the longest stalled first, until there is room."""
        self._is_shedding, held = False, self._buffers.held
        behind = [backlog for reader in self.readers for backlog in reader.backlogs]
        behind.sort(key=lambda each: (-held.get(each.holder, 0), each.reader.progressed_at))
        for backlog in behind:
            if not self._buffers.is_overdrawn():
                return
            reader = backlog.reader
            if backlog.counted <= MOST_UNREAD_BYTES and not reader.is_multiplexed:
                continue
            if self._sockets.traffic_of(reader.client) is None:
                self._find()
            elif backlog.counted:
                self._limited_log.write("dropped a slow reader", "max_buffered_bytes is reached")
                self._sockets.cut(reader.client, discards_unsent=True)
                for each in reader.backlogs:
                    self._buffers.add(each.holder, -each.counted)
                    each.counted = each.unread = 0
