"""A keep-alive HTTP/1.1 client for chat requests.

General clients cost more per event than the gateways under test, and would measure themselves.
"""

import asyncio
import ssl
from collections.abc import Callable
from typing import cast
from urllib.parse import quote, urlsplit

import httptools

from bench import chat
from bench.command import BenchError

OnBody = Callable[[bytes], object]


class ChatClient:
    """Posts to one gateway, on as many connections as there are open requests."""

    def __init__(self, url: str, key: str | None, path: str = chat.PATH) -> None:
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError as error:
            raise BenchError(f"{url!r} is not a URL: {error}") from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise BenchError(f"{url!r} is not a URL like http://127.0.0.1:4000")
        if parts.username is not None or parts.query:
            raise BenchError("the URL must have neither credentials nor a query")
        if key and not (key.isascii() and key.isprintable()):
            raise BenchError("the key has characters that can't go in a header")

        self._host = parts.hostname
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        self._port = port or (443 if self._tls else 80)
        prefix = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
        lines = [
            f"POST {quote(prefix, safe='/%')}{path} HTTP/1.1",
            f"host: {parts.netloc}",
            *([f"authorization: Bearer {key}"] if key else []),
            "content-type: application/json",
            "content-length: ",
        ]
        self._head = "\r\n".join(lines).encode()
        self._idle: list[_Connection] = []

    async def connect(self) -> None:
        """Open a connection ahead of need. Raises OSError if the gateway can't be reached."""
        self._idle.append(await self._new_connection())

    async def post(self, body: bytes, on_body: OnBody) -> int:
        """Return the status once the answer is whole. Raises OSError if it never is."""
        while self._idle and not self._idle[-1].is_open:
            self._idle.pop()
        connection = self._idle.pop() if self._idle else await self._new_connection()
        request = b"%b%d\r\n\r\n%b" % (self._head, len(body), body)
        try:
            status = await connection.exchange(request, on_body)
        except BaseException:
            connection.close()
            raise
        self._idle.append(connection)
        return status

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    async def _new_connection(self) -> "_Connection":
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(
            _Connection, self._host, self._port, ssl=self._tls
        )
        return connection


class _Connection(asyncio.Protocol):
    _transport: asyncio.Transport
    _status: asyncio.Future[int]
    _on_body: OnBody

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._waiting = False
        self._has_framing = False
        self._ends_at_close = False

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    async def exchange(self, request: bytes, on_body: OnBody) -> int:
        if not self.is_open:
            raise ConnectionError("closed before the request was sent")
        self._status = asyncio.get_running_loop().create_future()
        self._on_body = on_body
        self._waiting = True
        self._has_framing = False
        self._transport.write(request)
        return await self._status

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if not self._waiting:
            self.close()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._end(ConnectionError("the answer is not HTTP/1.1"))
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        is_whole = self._ends_at_close and exc is None
        self._end(None if is_whole else ConnectionError("closed before the answer was whole"))

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() in (b"content-length", b"transfer-encoding"):
            self._has_framing = True

    def on_headers_complete(self) -> None:
        self._ends_at_close = not self._has_framing

    def on_body(self, data: bytes) -> None:
        self._on_body(data)

    def on_message_complete(self) -> None:
        self._end(None)
        if not self._parser.should_keep_alive():
            self.close()

    def _end(self, error: OSError | None) -> None:
        if self._waiting and not self._status.done():
            if error:
                self._status.set_exception(error)
            else:
                self._status.set_result(self._parser.get_status_code())
        self._waiting = False
