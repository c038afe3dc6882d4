"""Clients that ask for a huge answer and read none of it."""

import asyncio
import contextlib
import secrets
import socket
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from bench.faults.answers import PATHS, request_body
from bench.faults.census import memory_of
from bench.faults.gateway import BULK_MODEL, KEYS, MAX_RESPONSE_BYTES, Gateway, until
from bench.faults.load import Load, PlannedRequest
from bench.faults.upstream import FLOOD_WORD, Upstream
from bench.faults.wire import Connection, Http2Connection, Reply, request_bytes
from fastproxy.gateway.server.heap import TRIM_SECONDS
from fastproxy.supervisor.host import STALLED_CLIENT_MS

# The kernel looks at its timeout only when it probes the closed window.
DROP_SECONDS = STALLED_CLIENT_MS / 1000 + 10
_SETTLING_SECONDS = TRIM_SECONDS + 2


class _Kind(NamedTuple):
    dialect: str
    stream: bool
    share: float
    """The upstream's answer, as a share of max_response_bytes."""
    http2_requests: int = 0
    """How many requests share an HTTP/2 connection; none for HTTP/1."""

    def __str__(self) -> str:
        what = f"{self.dialect} {'stream' if self.stream else 'plain'}"
        return f"{what}, {self.http2_requests} over HTTP/2" if self.http2_requests else what


_KINDS = (
    _Kind("chat", True, 3.0),
    _Kind("chat", False, 0.9),
    _Kind("messages", True, 3.0),
    _Kind("responses", True, 0.9),
    _Kind("chat", True, 0.9, http2_requests=4),
    _Kind("chat", False, 0.9, http2_requests=1),
)


@dataclass
class Stall:
    kind: str
    memory: int
    """How much the workers had grown once the answer was waiting for the client."""
    waited: float = 0.0
    was_dropped: bool = False
    untrimmed: int = 0
    """As `memory`, before the workers gave back what making the answer had used."""


def _short_token() -> str:
    """Of a short prompt, since several requests must fit in HTTP/2's first window."""
    return f"0000{secrets.token_hex(6)}"


class StalledReader:
    def __init__(self, gateway: Gateway, load: Load, kind: _Kind) -> None:
        self.replies = {
            PlannedRequest(
                _short_token(), kind.dialect, kind.stream, BULK_MODEL, leaves="stall"
            ): Reply()
            for _ in range(kind.http2_requests or 1)
        }
        self._gateway = gateway
        self._load = load
        self._connection = Http2Connection() if kind.http2_requests else Connection()
        if not kind.http2_requests:  # Over HTTP/2, TCP takes all that is sent and sees no stall.
            self._connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self._began = monotonic()
        self.stall = Stall(str(kind), 0)

    async def begin(self) -> None:
        """Call it while there is no other load, so that all growth is this client's."""
        gateway, connection = self._gateway, self._connection
        workers = [pid for name, pid in gateway.pids().items() if name.startswith("worker")]
        before = sum(map(memory_of, workers))
        for ask, reply in self.replies.items():
            body = request_body(ask.dialect, ask.model, ask.token, ask.stream)
            request = PATHS[ask.dialect], KEYS[ask.principal], body
            if isinstance(connection, Http2Connection):
                await connection.request(gateway.port, *request, reply)
            else:
                await connection.send(gateway.port, request_bytes(*request))
        await until(self._has_answer, "a huge answer")
        self._began = monotonic()
        while monotonic() < self._began + _SETTLING_SECONDS:
            await asyncio.sleep(0.1)
            self.stall.memory = sum(map(memory_of, workers)) - before
            self.stall.untrimmed = max(self.stall.untrimmed, self.stall.memory)

    def _has_answer(self) -> bool:
        """HTTP/2's settings arrive first, and are far shorter."""
        with contextlib.suppress(BlockingIOError):
            return len(self._connection.socket.recv(1000, socket.MSG_PEEK)) == 1000
        return False

    async def wait_for_drop(self, seconds: float) -> None:
        deadline = monotonic() + min(seconds, DROP_SECONDS)
        while monotonic() < deadline:
            await asyncio.sleep(1)
            if not self._is_held():
                break
        self.stall.waited, self.stall.was_dropped = monotonic() - self._began, not self._is_held()
        first, *_ = self.replies.values()
        if self.stall.was_dropped:  # A cut-off answer must not look complete to the client.
            with contextlib.suppress(OSError):
                await asyncio.wait_for(self._connection.receive(first), 10)
        self._connection.close()
        for ask, reply in self.replies.items():
            self._load.record(ask, FLOOD_WORD * 20_000, reply, self._began, has_left=True)

    def _is_held(self) -> bool:
        """A dropped client is told nothing, so this looks for the gateway's end of the socket."""
        ends = (
            f":{self._gateway.port:04X} 0100007F:{self._connection.socket.getsockname()[1]:04X} 01 "
        )
        return ends in Path("/proc/net/tcp").read_text()


async def stall_readers(gateway: Gateway, load: Load, upstream: Upstream) -> list[StalledReader]:
    readers = []
    for kind in _KINDS:
        reader = StalledReader(gateway, load, kind)
        for ask in reader.replies:
            upstream.floods[ask.token] = int(kind.share * MAX_RESPONSE_BYTES)
        await reader.begin()
        readers.append(reader)
    return readers
