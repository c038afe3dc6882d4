"""The kept-alive connections to one address, and the making of new ones."""

import asyncio
import base64
import os
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from urllib.parse import unquote, urlsplit

from fastproxy.upstream.connection import MAX_HEAD_BYTES, Answer, Connection, IdleConnections
from fastproxy.upstream.errors import ClosedOnReuse, TimedOut, Unreachable


@dataclass(frozen=True)
class Route:
    """How to reach an origin. Equal routes share a pool from one snapshot to the next."""

    origin: str
    ca_certificates: str | None = None
    proxy: str | None = None


def tls_context(ca_certificates: str | None) -> ssl.SSLContext:
    """Trusts the given PEM certificates alone, or else the system's."""
    return (
        ssl.create_default_context(cadata=ca_certificates) if ca_certificates else _system_trust()
    )


@cache
def _system_trust() -> ssl.SSLContext:
    return ssl.create_default_context()


class ConnectionPool:
    def __init__(self, route: Route) -> None:
        self.idle = IdleConnections()
        origin = urlsplit(route.origin)
        secure = origin.scheme == "https"
        self._host = origin.hostname or ""
        self._port = origin.port or (443 if secure else 80)
        self._tls = tls_context(route.ca_certificates) if secure else None
        self._proxy = urlsplit(route.proxy) if route.proxy else None
        self._proxy_headers = ""
        if self._proxy and self._proxy.username:
            login = f"{unquote(self._proxy.username)}:{unquote(self._proxy.password or '')}"
            token = base64.b64encode(login.encode()).decode()
            self._proxy_headers = f"proxy-authorization: Basic {token}\r\n"
        # Plain requests are handed to a proxy whole; only TLS needs a tunnel.
        forwarded = self._proxy is not None and not secure
        self._target_prefix = route.origin if forwarded else ""
        self._hop_headers = self._proxy_headers if forwarded else ""

    def head(self, method: str, target: str, headers: dict[str, str]) -> bytes:
        """A request's head without its closing blank line, with whatever a proxy needs to see."""
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        request_line = f"{method} {self._target_prefix}{target} HTTP/1.1\r\n"
        return (request_line + self._hop_headers + lines).encode()

    async def fetch(
        self, head: bytes, body: bytes, max_bytes: int, connect_within: float
    ) -> Answer:
        """One whole exchange, for callers off the request path."""
        while True:
            connection = self.idle.popitem()[0] if self.idle else await self.connect(connect_within)
            exchange = connection.send(head, body, max_bytes, None)
            try:
                with suppress(ClosedOnReuse):
                    return await exchange
            finally:
                connection.abandon(exchange)

    async def connect(self, within: float) -> Connection:
        loop = asyncio.get_running_loop()
        connection = Connection(loop, self.idle)
        try:
            async with asyncio.timeout(within):
                if self._proxy is None:
                    await loop.create_connection(
                        lambda: connection, self._host, self._port, ssl=self._tls
                    )
                else:
                    await self._connect_by_proxy(connection)
        except TimeoutError:
            raise TimedOut(f"could not be connected to within {within * 1000:.0f} ms") from None
        except OSError as error:
            raise Unreachable(f"could not be reached: {_cause(error)}") from None
        return connection

    def sweep(self) -> None:
        """Closes the connections that have been idle since the last sweep."""
        for connection, seen in list(self.idle.items()):
            if seen:
                connection.abort()
            else:
                self.idle[connection] = True

    def retire(self) -> None:
        """Closes the idle connections, and keeps no more: open requests' close when they end."""
        for connection in list(self.idle):
            connection.abort()
        self.idle.retired = True

    async def _connect_by_proxy(self, connection: Connection) -> None:
        assert self._proxy is not None
        loop = asyncio.get_running_loop()
        host, port = self._proxy.hostname or "", self._proxy.port or 80
        if self._tls is None:
            await loop.create_connection(lambda: connection, host, port)
            return
        transport, tunnel = await loop.create_connection(_Tunnel, host, port)
        try:
            name = f"[{self._host}]" if ":" in self._host else self._host
            target = f"{name}:{self._port}"
            head = f"CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n{self._proxy_headers}\r\n"
            transport.write(head.encode())
            if not (status := await tunnel.status).startswith("2"):
                raise Unreachable(f"could not be reached: its proxy answered {status}")
            secured = await loop.start_tls(
                transport, connection, self._tls, server_hostname=self._host
            )
        except BaseException:
            transport.abort()
            raise
        assert secured is not None
        connection.connection_made(secured)


class _Tunnel(asyncio.Protocol):
    """Waits for a proxy's answer to CONNECT."""

    def __init__(self) -> None:
        self.status: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._head = b""

    def data_received(self, data: bytes) -> None:
        if not self.status.done():
            self._head += data
            if b"\r\n\r\n" in self._head or len(self._head) > MAX_HEAD_BYTES:
                code = self._head[9:12]
                self.status.set_result(code.decode() if code.isdigit() else "malformed HTTP")

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.status.done():
            self.status.set_result("nothing")


def _cause(error: OSError) -> str:
    """Why a connection failed, without the address, which is not the client's business."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its TLS certificate was refused ({error.verify_message.partition(',')[0]})"
    if isinstance(error, ssl.SSLError):
        return f"the TLS handshake failed ({error.reason})"
    if isinstance(error, socket.gaierror):
        return "its host name does not resolve"
    return os.strerror(error.errno).lower() if error.errno else "the connection failed"
