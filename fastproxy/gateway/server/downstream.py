"""The client's side of one request: reading its body, and sending the response."""

from asyncio import Future, Task, ensure_future, get_running_loop
from collections.abc import Callable
from io import BytesIO
from typing import Any, Final

from granian.rsgi import Headers as Headers
from granian.rsgi import HTTPProtocol, ProtocolClosed, ProtocolError, Scope

from fastproxy.errors import Refusal
from fastproxy.gateway.server.backlog import MOST_UNREAD_BYTES, Backlog
from fastproxy.gateway.server.clients import Clients
from fastproxy.offload import HUGE_BYTES

ResponseHeaders = list[tuple[str, str]]
Send = Callable[[bytes], object]
"""Queues bytes for the client at once. Its result need not be awaited."""

_READ_AT_ONCE_BYTES: Final = 2**20
"""Granian would hold a larger body three times over."""
# Granian takes a piece whole, so this much of an answer can wait in it without our knowing.
_PIECE_BYTES: Final = 64 * 1024
_MULTIPLEXED_PIECE_BYTES: Final = 16 * 1024


class Downstream:
    """One HTTP request as the server hands it over. It knows nothing of models or dialects."""

    __slots__ = (
        *("_backlog", "_clients", "_proto", "_room", "_scope", "_send_bytes", "handed"),
        *("headers", "holder", "method", "path", "pause_source", "reserved", "_holds", "_request"),
        "task",
    )

    def __init__(self, request: Any, clients: Clients | None) -> None:
        """`request` is Granian's. Without `clients`, nothing is counted or bounded."""
        self._request = request
        self._holds = 1
        self.task: Task[None] | None = None
        """The one that is serving it."""
        self._scope: Scope = request.scope
        self._proto: HTTPProtocol = request.proto
        scope = self._scope
        self._clients = clients
        self.method: str = scope.method
        self.path: str = scope.path
        """The path, percent-decoded."""
        self.headers: Headers = scope.headers
        self.holder: str | None = None
        """The principal whom its bytes are counted against."""
        self.reserved = 0
        self.pause_source: Callable[[bool], None] | None = None
        """Called with True when the client has fallen behind, and False once it has caught up."""
        self.handed = 0
        """The bytes of a stream so far."""
        self._send_bytes: Send | None = None
        self._room = _PIECE_BYTES
        self._backlog: Backlog | None = None

    @property
    def query(self) -> str:
        return self._scope.query_string

    @property
    def client(self) -> str:
        return self._scope.client

    @property
    def is_multiplexed(self) -> bool:
        """True on HTTP/2, where other requests share the connection."""
        return bool(self._scope.http_version == "2")

    def hold_open(self) -> None:
        """Lets the response outlast the request's task. Whoever calls this also calls `close`."""
        self._holds += 1

    def close(self) -> None:
        """Granian answers 500 to a request that is closed without a response."""
        self._holds -= 1
        if not self._holds:
            self._request.done()

    def reserve(self, size: int) -> None:
        """Counts bytes that are held for this request, or raises the 503."""
        if self._clients is not None:
            buffers = self._clients.buffers
            if not buffers.reserve(self.holder, size, self.reserved):
                raise buffers.refusal()
            self.reserved += size

    def count(self, size: int) -> None:
        """As `reserve`, for bytes that can't be refused any more."""
        if self._clients is not None:
            self._clients.buffers.add(self.holder, size)
            self.reserved += size

    def release(self, size: int) -> None:
        self.count(-size)

    async def read(self, limit: int) -> bytes:
        """The whole body, reserved. Raises `Refusal` if it is cut off, too long, or has no room."""
        declared = self.headers.get("content-length")
        try:
            if declared is None:
                return await self._read_in_pieces(limit, 0)
            length = int(declared)
            if length > limit:
                raise too_large(limit)
            self.reserve(length)
            data: bytes
            if length > _READ_AT_ONCE_BYTES:
                data = await self._read_in_pieces(limit, length)
            else:
                data = await self._proto()
        except (ProtocolClosed, ProtocolError, ValueError):
            raise cut_off() from None
        if len(data) != length:
            raise cut_off()
        return data

    def respond(self, status: int, headers: ResponseHeaders, body: bytes) -> None:
        size, clients = len(body), self._clients
        if clients is not None:
            if size > _MULTIPLEXED_PIECE_BYTES and (
                size > MOST_UNREAD_BYTES or self.is_multiplexed
            ):
                # As a stream, since Granian tells only when it has let go of a stream.
                self.begin_stream(status, [*headers, ("content-length", str(size))])
                self._hand_over(body, 0)
                return
            if multiplexed := clients.backlogs.multiplexed:
                reader = multiplexed.get(self.client)
                if reader is not None:
                    reader.small_answers += size
        self._proto.response_bytes(status, headers, body)

    def respond_empty(self, status: int, headers: ResponseHeaders) -> None:
        self._proto.response_empty(status, headers)

    def begin_stream(self, status: int, headers: ResponseHeaders) -> Send:
        """Whoever begins a stream calls `end_stream`."""
        self._send_bytes = self._proto.response_stream(status, headers).send_bytes
        if self.is_multiplexed:
            self._room = 0
        return self._send

    def end_stream(self) -> None:
        self._send_bytes = self.pause_source = None  # Granian ends a stream that nobody holds.
        backlog, self._backlog = self._backlog, None
        if backlog is not None and self._clients is not None:
            small = _MULTIPLEXED_PIECE_BYTES if backlog.reader.is_multiplexed else MOST_UNREAD_BYTES
            taken = self.wait_for_departure if backlog.unread > small else None
            self._clients.backlogs.end(backlog, taken)

    def departure(self) -> Future[None]:
        """Done when the client has left. Unlike `wait_for_departure`, it needs no task."""
        return ensure_future(self._proto.client_disconnect())

    async def wait_for_departure(self) -> None:
        """It also returns when the server has taken the last of a stream that has ended."""
        await self._proto.client_disconnect()

    async def abort(self) -> None:
        """Cuts the connection, since Granian ends every stream as if it were whole."""
        if self._clients is not None:
            await self._clients.census.next_round()
            self._clients.sockets.cut(self.client)

    def _hand_over(self, body: bytes, start: int) -> None:
        """A slice for each turn of the loop, since Granian copies it."""
        self._send(body[start : start + HUGE_BYTES])
        if start + HUGE_BYTES < len(body):
            get_running_loop().call_soon(self._hand_over, body, start + HUGE_BYTES)
        else:
            self.end_stream()

    def _send(self, data: bytes) -> None:
        send = self._send_bytes
        if send is not None:
            self.handed += len(data)
            if self.handed <= self._room or self._clients is None:
                send(data)
            else:
                self._send_watched(send, data, self._clients)

    def _send_watched(self, send: Send, data: bytes, clients: Clients) -> None:
        backlog, size = self._backlog, len(data)
        if backlog is None:
            backlog = clients.backlogs.open(self.client, self.is_multiplexed, self.holder)
            backlog.unread = backlog.surely_unread = self.handed - size
            self._backlog = backlog
        piece = _MULTIPLEXED_PIECE_BYTES if backlog.reader.is_multiplexed else _PIECE_BYTES
        if size <= piece:
            send(data)
        else:
            for start in range(0, size, piece):
                send(data[start : start + piece])
        backlog.unread += size
        backlog.surely_unread += size
        if backlog.surely_unread > MOST_UNREAD_BYTES:
            clients.backlogs.check(backlog, size, self.pause_source)

    async def _read_in_pieces(self, limit: int, reserved: int) -> bytes:
        data, size = BytesIO(), 0
        async for piece in self._proto:
            size += len(piece)
            if size > limit:
                raise too_large(limit)
            if size > reserved:
                self.reserve(size - reserved)
                reserved = size
            data.write(piece)
        return data.getvalue()


def too_large(limit: int) -> Refusal:
    return Refusal(413, "request_too_large", f"the body is larger than {limit} bytes")


def cut_off() -> Refusal:
    return Refusal(400, "incomplete_body", "the body was cut off before its end")
