"""The client's side of one request: reading its body, and sending the response."""

import asyncio
from collections.abc import Callable

from granian.rsgi import Headers as Headers
from granian.rsgi import HTTPProtocol, ProtocolClosed, ProtocolError, Scope

from fastproxy.errors import Refusal
from fastproxy.gateway.server.abort import abort_connection

ResponseHeaders = list[tuple[str, str]]
Send = Callable[[bytes], object]
"""Queues bytes for the client at once. Its result need not be awaited."""


class Downstream:
    """One HTTP request as the server hands it over. It knows nothing of models or dialects."""

    __slots__ = ("_proto", "_scope", "headers", "method", "path")

    def __init__(self, scope: Scope, proto: HTTPProtocol) -> None:
        self._scope = scope
        self._proto = proto
        self.method: str = scope.method
        self.path: str = scope.path
        """The path, percent-decoded."""
        self.headers: Headers = scope.headers

    @property
    def query(self) -> str:
        return self._scope.query_string

    @property
    def can_abort(self) -> bool:
        """False on HTTP/2, where other requests share the connection."""
        return self._scope.http_version == "1.1"

    async def read(self, limit: int) -> bytes:
        """The whole body. Raises `Refusal` if it is cut off or longer than `limit`."""
        declared = self.headers.get("content-length")
        try:
            if declared is None:
                return await self._read_in_pieces(limit)
            length = int(declared)
            if length > limit:
                raise too_large(limit)
            data: bytes = await self._proto()
        except (ProtocolClosed, ProtocolError, ValueError):
            raise cut_off() from None
        if len(data) != length:
            raise cut_off()
        return data

    def respond(self, status: int, headers: ResponseHeaders, body: bytes) -> None:
        self._proto.response_bytes(status, headers, body)

    def respond_empty(self, status: int, headers: ResponseHeaders) -> None:
        self._proto.response_empty(status, headers)

    def begin_stream(self, status: int, headers: ResponseHeaders) -> Send:
        """The stream ends when the last reference to the returned function is dropped."""
        return self._proto.response_stream(status, headers).send_bytes

    async def wait_for_departure(self) -> None:
        await self._proto.client_disconnect()

    async def abort(self) -> None:
        """Cuts the connection, so that the client can tell that a stream is incomplete."""
        await asyncio.to_thread(abort_connection, self._scope.client, self._scope.server)

    async def _read_in_pieces(self, limit: int) -> bytes:
        data = bytearray()
        async for piece in self._proto:
            data += piece
            if len(data) > limit:
                raise too_large(limit)
        return bytes(data)


def too_large(limit: int) -> Refusal:
    return Refusal(413, "request_too_large", f"the body is larger than {limit} bytes")


def cut_off() -> Refusal:
    return Refusal(400, "incomplete_body", "the body was cut off before its end")
