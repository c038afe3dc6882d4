"""Reading streams at an interval, so that one read and one write carry several events."""

import asyncio
import math
import os
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Final

from fastproxy.upstream.errors import BrokenConnection

_STEPS: Final = 10
"""An interval has this many ticks, so that streams are not all read at the same moment."""
_READS_A_TURN: Final = 16
"""Other requests are served between turns."""
LONG_READ_BYTES: Final = 64 * 1024
LONG_READ_PAUSE_SECONDS: Final = 0.001
_read: Final = os.read


class Pacer:
    """A timing wheel, with one timer for all the streams that are due at a tick."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._step = seconds / _STEPS
        self._due: dict[int, deque[PacedReader]] = {}

    def add(self, stream: "PacedReader") -> None:
        self._add_at(math.ceil(monotonic() / self._step) + _STEPS, stream)

    def _add_at(self, tick: int, stream: "PacedReader") -> None:
        streams = self._due.get(tick)
        if streams is None:
            streams = self._due[tick] = deque()
            asyncio.get_running_loop().call_later(tick * self._step - monotonic(), self._read, tick)
        streams.append(stream)

    def _read(self, tick: int) -> None:
        streams = self._due[tick]
        count = min(len(streams), _READS_A_TURN)
        if count == len(streams):
            del self._due[tick]
        else:
            asyncio.get_running_loop().call_soon(self._read, tick)
        following = max(tick, round(monotonic() / self._step)) + _STEPS
        for _ in range(count):
            stream = streams.popleft()
            if stream.read_due():
                self._add_at(following, stream)


class PacedReader:
    """One stream's reading. While events keep coming, the event loop does not watch its socket.

    When an interval brings nothing, the loop takes over again, so the next event is not delayed.
    """

    def __init__(
        self,
        pacer: Pacer,
        transport: asyncio.Transport,
        is_tls: bool,
        deliver: Callable[[bytes], None],
        fail: Callable[[Exception], None],
    ) -> None:
        self._pacer = pacer
        self._transport = transport
        self._deliver = deliver
        self._fail = fail
        # Under TLS only the loop can read, which it is then allowed to do once an interval.
        self._descriptor: int = -1 if is_tls else transport.get_extra_info("socket").fileno()
        self._is_waiting = self._is_paused = self._has_stopped = self._is_behind = False

    def note_read(self, size: int) -> None:
        self._is_behind = size >= LONG_READ_BYTES
        if not self._is_waiting:
            self._is_waiting = True
            self._transport.pause_reading()
            self._await_next_read()

    def pause(self, is_paused: bool) -> None:
        """For a client that has fallen behind."""
        self._is_paused = is_paused
        if is_paused:
            self._transport.pause_reading()
        elif not self._is_waiting:
            self._transport.resume_reading()

    def stop(self) -> bool:
        """True if it had stopped the loop from reading."""
        self._has_stopped = True
        return self._is_waiting

    def read_due(self) -> bool:
        """Passes on what has come. True if it is to be called again after another interval."""
        if self._has_stopped or self._transport.is_closing():
            return False  # The descriptor may be another connection's by now.
        try:
            is_left_to_loop = self._descriptor < 0 or self._is_paused or self._is_behind
            data = b"" if is_left_to_loop else _read(self._descriptor, LONG_READ_BYTES)
        except BlockingIOError:
            data = b""
        except OSError:
            self._fail(BrokenConnection("closed the connection in the middle of its answer"))
            return False
        if not data:
            self._is_waiting = False
            self.pause(self._is_paused)
            return False
        self._deliver(data)
        if self._is_behind:
            self._await_next_read()
        return not (self._is_behind or self._has_stopped)

    def _await_next_read(self) -> None:
        if self._is_behind:  # Waiting a whole interval would cap the stream's speed.
            asyncio.get_running_loop().call_later(LONG_READ_PAUSE_SECONDS, self.read_due)
        else:
            self._pacer.add(self)
