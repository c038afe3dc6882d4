"""One HTTP/1.1 connection, which carries one exchange at a time."""

import asyncio
import zlib
from collections.abc import Callable
from io import BytesIO
from typing import Final, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from fastproxy.dialects.inflate import INFLATABLE, Inflater
from fastproxy.dialects.request.body import Buffer
from fastproxy.offload import HUGE_BYTES
from fastproxy.upstream.errors import BrokenConnection, ClosedOnReuse, TooLarge, UpstreamError
from fastproxy.upstream.pacing import LONG_READ_BYTES, LONG_READ_PAUSE_SECONDS, PacedReader, Pacer

MAX_HEAD_BYTES: Final = 256 * 1024
_METERED_EVERY_BYTES: Final = 64 * 1024

Headers = dict[bytes, bytes]
Sink = Callable[[bytes], None]
Divert = Callable[[int, Headers], Sink | None]
Answer = tuple[int, Headers, bytes]
"""Status, headers with lower-case names, and the inflated body unless a sink took it."""


class Meter:
    """Is told as a large answer grows."""

    __slots__ = ()

    def note_received(self, so_far: int) -> None:
        """An exception fails the exchange."""


ALL_CONNECTIONS: Final[set["Connection"]] = set()
"""This process's, with those that are being made."""


class IdleConnections(dict["Connection", bool]):
    """Newest last. The value says whether a sweep has already seen the connection idle."""

    def __init__(self) -> None:
        self.retired = False
        self.open: dict[Connection, str] = {}
        """All of the pool's connections, idle or not, each with its peer's IP address."""


class Connection(asyncio.Protocol):
    """Joins `idle` after a complete exchange, and only then."""

    __slots__ = (
        *("_body", "_complete", "_divert", "_head_bytes", "_headers", "_idle", "_inflater"),
        *("_keep_alive", "_new_future", "_parser", "_pieces", "_reused", "_sink"),
        *("_is_retired", "_status", "_transport", "_waiter", "on_body"),
        *("_is_paused", "_max_bytes", "_meter", "_meter_at", "_received", "_long_body"),
        *("_paced", "_unsent", "_tcp", "_is_tls"),
    )

    _transport: asyncio.Transport
    _tcp: asyncio.Transport
    """What is paused. A paused TLS transport reads on, and drops what it holds at the end."""

    def __init__(self, loop: asyncio.AbstractEventLoop, idle: IdleConnections) -> None:
        self._new_future = loop.create_future
        self._idle = idle
        self._reused = self._is_retired = self._is_paused = self._is_tls = False
        self._waiter: asyncio.Future[Answer] | None = None
        # httptools appends here without entering Python, and a read reaches the sink in one piece.
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._body: list[bytes] = []
        self._long_body: BytesIO | None = None
        self._sink: Sink = self._body.append
        self._divert: Divert | None = None
        self._inflater: Inflater | None = None
        self._headers: Headers = {}
        self._meter: Meter | None = None
        self._status = self._head_bytes = self._received = self._max_bytes = self._meter_at = 0
        self._complete = self._keep_alive = False
        self._unsent: list[Buffer] | None = None
        self._paced: PacedReader | None = None

    def begin(
        self, request: list[Buffer], max_bytes: int, divert: Divert | None, meter: Meter | None
    ) -> asyncio.Future[Answer]:
        """Starts an exchange, for `write` to send. The future resolves when the answer has ended.

        `divert` sees the answer's head, and may return a sink that takes the body as it arrives.
        An exception from the sink fails the exchange. Whoever stops waiting calls `abandon`.
        """
        waiter = self._waiter = self._new_future()
        self._received, self._max_bytes, self._meter = 0, max_bytes, meter
        self._meter_at = _METERED_EVERY_BYTES
        self._divert = divert
        self._status = self._head_bytes = 0
        self._complete = False
        self._unsent = request
        return waiter

    def write(self) -> None:
        request, self._unsent = self._unsent, None
        if request is not None and self._waiter is not None:
            if self._transport.is_closing():
                self.connection_lost(None)
            else:
                self._transport.writelines(request)

    def pace(self, exchange: asyncio.Future[Answer], pacer: Pacer | None) -> None:
        """Reads the rest of the answer at the pacer's interval. With None, as it comes again."""
        if self._waiter is exchange:
            self._stop_pacing()
            if pacer is not None:
                self._paced = PacedReader(
                    pacer, self._tcp, self._is_tls, self.data_received, self.abort
                )

    def _stop_pacing(self) -> None:
        paced, self._paced = self._paced, None
        if paced is not None and paced.stop():
            self._resume()

    def abandon(self, exchange: asyncio.Future[Answer], error: Exception | None = None) -> None:
        """Harmless if the exchange has ended, though the connection may be another's by now."""
        if self._waiter is exchange:
            self.abort(error)

    def abort(self, error: Exception | None = None) -> None:
        """Closes the connection at once. An exchange that is still awaited fails with `error`."""
        waiter, self._waiter = self._waiter, None
        if waiter is not None and not waiter.done():
            error = error or UpstreamError("was cut off")
            if isinstance(error, UpstreamError):
                error.after_status = self._status
            waiter.set_exception(error)
        self._idle.pop(self, None)
        ALL_CONNECTIONS.discard(self)
        self._transport.abort()
        self._stop_pacing()

    def pause(self, exchange: asyncio.Future[Answer], is_paused: bool) -> None:
        """Stops or resumes reading, unless the exchange has ended."""
        if self._waiter is exchange and is_paused != self._is_paused:
            self._is_paused = is_paused
            if self._paced is not None:
                self._paced.pause(is_paused)
            elif is_paused:
                self._tcp.pause_reading()
            else:
                self._tcp.resume_reading()

    def close_if_idle(self) -> bool:
        is_idle = self in self._idle
        if is_idle:
            self.abort()
        return is_idle

    def retire(self) -> None:
        """Closes the connection now if it is idle, and otherwise after its exchange."""
        self._is_retired = True
        self.close_if_idle()

    def expect_tls_over(self, tcp: asyncio.Transport) -> None:
        self._transport = self._tcp = tcp
        self._is_tls = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if not self._is_tls:
            self._tcp = self._transport
        if not self._tcp.is_closing() and (peer := self._tcp.get_extra_info("peername")):
            self._idle.open[self] = peer[0]

    def data_received(self, data: bytes) -> None:
        if self._waiter is None or self._parser is None or self._unsent is not None:
            self.abort()  # Nobody is listening, so what follows would go to the wrong request.
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self._keep_alive = False
            if not self._complete:
                cause = error.__context__
                if not isinstance(cause, UpstreamError):
                    cause = BrokenConnection("sent malformed HTTP")
                self.abort(cause)
                return
        if pieces := self._pieces:
            piece = b"".join(pieces)
            pieces.clear()
            try:
                if self._inflater is not None:
                    piece = self._inflate(self._inflater, piece)
                self._received += len(piece)
                if self._received > self._max_bytes:
                    raise TooLarge("sent more than limits.max_response_bytes")
                self._sink(piece)
                if self._received > self._meter_at and self._meter is not None:
                    self._meter_at = self._received + _METERED_EVERY_BYTES
                    self._meter.note_received(self._received)
                    if self._received > HUGE_BYTES and self._body:
                        self._gather()
            except Exception as error:
                self.abort(error)
                return
        elif not self._status:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.abort(BrokenConnection("sent headers without end"))
        if self._complete:
            self._finish()
        elif self._paced is not None:
            self._paced.note_read(len(data))
        elif len(data) > LONG_READ_BYTES and self._divert is not None:
            # The loop reads a full socket 32 times in a row, which may be 100,000 events.
            self._tcp.pause_reading()
            asyncio.get_running_loop().call_later(LONG_READ_PAUSE_SECONDS, self._resume)

    def _resume(self) -> None:
        if not (self._is_paused or self._paced or self._tcp.is_closing()):
            self._tcp.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        self._keep_alive = False
        self._idle.open.pop(self, None)
        self._is_paused = False
        ALL_CONNECTIONS.discard(self)
        if not (self._status or self._head_bytes):
            kind = ClosedOnReuse if self._reused else BrokenConnection
            self.abort(kind("closed the connection without answering"))
        elif self._status and exc is None and not self._is_framed():
            self._finish()
        else:
            self.abort(BrokenConnection("closed the connection in the middle of its answer"))
        # Break the reference cycles now: the collector runs seldom in a worker.
        self._parser = self._divert = self._meter = self._long_body = None
        self._body.clear()
        self._sink = self._body.append

    def on_message_begin(self) -> None:
        if self._complete:
            raise UpstreamError("sent a second answer")
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        status = self._parser.get_status_code()
        if status < 200:
            return
        self._status = status
        self._keep_alive = self._parser.should_keep_alive()
        if b"content-encoding" in self._headers:
            encoding = self._headers[b"content-encoding"].decode("latin-1").strip().lower()
            if encoding in INFLATABLE:
                self._inflater = Inflater()
            elif encoding not in ("", "identity"):
                raise UpstreamError("used a content encoding that was not offered")
        if self._divert is not None:
            self._sink = self._divert(status, self._headers) or self._sink

    def on_message_complete(self) -> None:
        self._complete = self._status != 0

    def _gather(self) -> BytesIO:
        """Copies a long body as it comes, since joining it at its end would hold up the loop."""
        gathered = self._long_body = self._long_body or BytesIO()
        gathered.writelines(self._body)
        self._body.clear()
        return gathered

    def _is_framed(self) -> bool:
        """An answer with neither header ends where its connection does (RFC 9112, 6.3)."""
        return b"content-length" in self._headers or b"transfer-encoding" in self._headers

    def _inflate(self, inflater: Inflater, piece: bytes) -> bytes:
        try:
            return inflater.feed(piece, self._max_bytes - self._received)
        except zlib.error:
            raise UpstreamError("sent a damaged compressed body") from None

    def _finish(self) -> None:
        if self._inflater is not None:
            if not self._inflater.complete:
                self.abort(UpstreamError("cut its compressed body short"))
                return
            self._inflater = None
        waiter, self._waiter = self._waiter, None
        if waiter is None or waiter.done():
            self.abort()
            return
        body = b"".join(self._body) if self._long_body is None else self._gather().getvalue()
        waiter.set_result((self._status, self._headers, body))
        self._body.clear()
        self._meter = self._long_body = None
        self._stop_pacing()
        if self._is_paused:
            self._is_paused = False
            self._tcp.resume_reading()
        if self._divert is not None:
            self._divert = None
            self._sink = self._body.append
        # An early answer can leave part of the request unsent.
        is_spent = self._is_retired or self._idle.retired or self._transport.get_write_buffer_size()
        if self._keep_alive and not is_spent:
            self._reused = True
            self._idle[self] = False
        else:
            self.abort()
