"""Clients that ask for a huge answer and read none of it."""

import asyncio
import contextlib
import secrets
import select
import socket
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from bench.faults.answers import PATHS, request_body
from bench.faults.census import memory_of, settled_metrics
from bench.faults.gateway import BULK_MODEL, KEYS, MAX_RESPONSE_BYTES, Gateway, until
from bench.faults.load import Load, PlannedRequest
from bench.faults.upstream import FLOOD_WORD, Upstream
from bench.faults.wire import Connection, Reply, request_bytes
from fastproxy.gateway.server.heap import TRIM_SECONDS
from fastproxy.supervisor.host import STALLED_CLIENT_MS

# The kernel looks at its timeout only when it probes the closed window.
DROP_SECONDS = STALLED_CLIENT_MS / 1000 + 10

# Dialect, whether streamed, and the upstream's answer as a share of max_response_bytes.
_KINDS = (
    ("chat", True, 3.0),
    ("chat", False, 0.9),
    ("messages", True, 3.0),
    ("responses", True, 0.9),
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


class StalledReader:
    def __init__(self, gateway: Gateway, load: Load, dialect: str, stream: bool) -> None:
        self.ask = PlannedRequest(secrets.token_hex(8), dialect, stream, BULK_MODEL, leaves="stall")
        self._gateway = gateway
        self._load = load
        self._connection = Connection()
        self._connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        self._began = monotonic()
        self.stall = Stall(f"{dialect} {'stream' if stream else 'plain'}", 0)

    async def begin(self) -> None:
        """Call it while there is no other load, so that all growth is this client's."""
        ask, gateway = self.ask, self._gateway
        workers = [pid for name, pid in gateway.pids().items() if name.startswith("worker")]
        before = sum(map(memory_of, workers))
        body = request_body(ask.dialect, ask.model, ask.token, ask.stream)
        await self._connection.send(
            gateway.port, request_bytes(PATHS[ask.dialect], KEYS[ask.principal], body)
        )
        await until(
            lambda: any(select.select([self._connection.socket], [], [], 0)), "a huge answer"
        )
        self._began = monotonic()
        await settled_metrics(gateway)
        self.stall.untrimmed = sum(map(memory_of, workers)) - before
        await asyncio.sleep(TRIM_SECONDS + 0.5)
        self.stall.memory = sum(map(memory_of, workers)) - before

    async def wait_for_drop(self, seconds: float) -> None:
        deadline = monotonic() + min(seconds, DROP_SECONDS)
        while monotonic() < deadline:
            await asyncio.sleep(1)
            if not self._is_held():
                break
        self.stall.waited, self.stall.was_dropped = monotonic() - self._began, not self._is_held()
        reply = Reply()
        if self.stall.was_dropped:  # A cut-off answer must not look complete to the client.
            with contextlib.suppress(OSError):
                await asyncio.wait_for(self._connection.receive(reply), 10)
        self._connection.close()
        self._load.record(self.ask, FLOOD_WORD * 20_000, reply, self._began, has_left=True)

    def _is_held(self) -> bool:
        """A dropped client is told nothing, so this looks for the gateway's end of the socket."""
        ends = (
            f":{self._gateway.port:04X} 0100007F:{self._connection.socket.getsockname()[1]:04X} 01 "
        )
        return ends in Path("/proc/net/tcp").read_text()


async def stall_readers(gateway: Gateway, load: Load, upstream: Upstream) -> list[StalledReader]:
    readers = []
    for dialect, stream, share in _KINDS:
        reader = StalledReader(gateway, load, dialect, stream)
        upstream.floods[reader.ask.token] = int(share * MAX_RESPONSE_BYTES)
        await reader.begin()
        readers.append(reader)
    return readers
