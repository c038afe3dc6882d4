"""The kept-alive connections to one address, and the making of new ones."""

import asyncio
import base64
import errno
import os
import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from time import monotonic
from urllib.parse import unquote, urlsplit

from fastproxy.upstream.connection import (
    ALL_CONNECTIONS,
    MAX_HEAD_BYTES,
    Answer,
    Connection,
    IdleConnections,
)
from fastproxy.upstream.errors import ClosedOnReuse, ConnectTimedOut, NoRoom, Unreachable
from fastproxy.upstream.resolver import Resolver

FOLLOW_NAME_SECONDS = 5
_RENEW_SECONDS = 30
_OWN_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


@dataclass(frozen=True)
class Route:
    """How to reach an origin. Equal routes share a pool from one snapshot to the next."""

    origin: str
    ca_certificates: str | None = None
    proxy: str | None = None
    endpoint_address: str | None = None
    """The `host:port` to connect to in place of the origin's own."""


def tls_context(ca_certificates: str | None) -> ssl.SSLContext:
    """Trusts the given PEM certificates alone, or else the system's."""
    return (
        ssl.create_default_context(cadata=ca_certificates) if ca_certificates else _system_trust()
    )


@cache
def _system_trust() -> ssl.SSLContext:
    return ssl.create_default_context()


class ConnectionPool:
    most_connections = 2**30
    """Of all pools together, so that the process keeps descriptors for its other work."""

    def __init__(self, route: Route) -> None:
        self.idle = IdleConnections()
        origin = urlsplit(route.origin)
        secure = origin.scheme == "https"
        self._host = origin.hostname or ""
        self._port = origin.port or (443 if secure else 80)
        self._tls = tls_context(route.ca_certificates) if secure else None
        self._proxy = urlsplit(route.proxy) if route.proxy else None
        if self._proxy is not None:
            self._resolver = Resolver(self._proxy.hostname or "", self._proxy.port or 80)
        else:
            target = urlsplit(f"//{route.endpoint_address or origin.netloc}")
            self._resolver = Resolver(target.hostname or "", target.port or self._port)
        self._following: asyncio.Task[None] | None = None
        self._unlisted: set[str] = set()
        """Addresses of open connections that the last look-up did not give."""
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
            exchange = connection.begin([head, body], max_bytes, None, None)
            connection.write()
            try:
                with suppress(ClosedOnReuse):
                    return await exchange
            finally:
                connection.abandon(exchange)

    async def connect(self, within: float) -> Connection:
        if len(ALL_CONNECTIONS) >= self.most_connections and not any(
            each.close_if_idle() for each in ALL_CONNECTIONS
        ):
            raise NoRoom("could not be called: the gateway has no descriptor left")
        ALL_CONNECTIONS.add(connection := Connection(asyncio.get_running_loop(), self.idle))
        try:
            await self._open(connection, within)
        except BaseException:
            ALL_CONNECTIONS.discard(connection)
            raise
        return connection

    async def _open(self, connection: Connection, within: float) -> None:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(within):
                sock = await self._resolver.connect(within)
                if self._tls is None:
                    await loop.create_connection(lambda: connection, sock=sock)
                else:
                    await self._open_tls(connection, sock, self._tls)
        except TimeoutError:
            raise ConnectTimedOut(
                f"could not be connected to within {within * 1000:.0f} ms"
            ) from None
        except OSError as error:
            if error.errno in _OWN_SHORTAGES:
                raise NoRoom(f"could not be called by the gateway: {_cause(error)}") from None
            raise Unreachable(f"could not be reached: {_cause(error)}") from None

    def follow_name_soon(self) -> None:
        """Runs `follow_name` in the background, unless it has nothing to do or is still at it."""
        is_free = self._following is None or self._following.done()
        if is_free and self._resolver.is_name and self.idle.open:
            self._following = asyncio.create_task(self.follow_name())

    async def follow_name(self) -> None:
        """Retires the connections to addresses that two look-ups in a row have not given.

        One is not enough, since large providers answer with a different few each time.
        """
        try:
            listed = {each[4][0] for each in await self._resolver.addresses()}
        except OSError:
            return
        before, self._unlisted = self._unlisted, set()
        for connection, address in list(self.idle.open.items()):
            if address not in listed:
                self._unlisted.add(address)
                if address in before:
                    connection.retire()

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

    async def _open_tls(
        self, connection: Connection, sock: socket.socket, tls: ssl.SSLContext
    ) -> None:
        loop = asyncio.get_running_loop()
        opening = asyncio.Protocol if self._proxy is None else _Tunnel
        transport, tunnel = await loop.create_connection(opening, sock=sock)
        try:
            if isinstance(tunnel, _Tunnel):
                await self._ask_for_tunnel(transport, tunnel)
            connection.expect_tls_over(transport)
            secured = await loop.start_tls(transport, connection, tls, server_hostname=self._host)
        except BaseException:
            transport.abort()
            raise
        assert secured is not None
        connection.connection_made(secured)

    async def _ask_for_tunnel(self, transport: asyncio.Transport, tunnel: "_Tunnel") -> None:
        name = f"[{self._host}]" if ":" in self._host else self._host
        target = f"{name}:{self._port}"
        head = f"CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n{self._proxy_headers}\r\n"
        transport.write(head.encode())
        if not (status := await tunnel.status).startswith("2"):
            raise Unreachable(f"could not be reached: its proxy answered {status}")


class RenewedPools:
    """Pools that nobody sweeps. They are replaced now and then, to follow names and endpoints."""

    def __init__(self) -> None:
        self._pools: dict[Route, ConnectionPool] = {}
        self._renew_at = 0.0

    def get(self, route: Route) -> ConnectionPool:
        if monotonic() > self._renew_at:
            self._renew_at = monotonic() + _RENEW_SECONDS
            while self._pools:
                self._pools.popitem()[1].retire()
        if route not in self._pools:
            self._pools[route] = ConnectionPool(route)
        return self._pools[route]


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
