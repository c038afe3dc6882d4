"""Finding a host's addresses, and connecting to the first that answers."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import cast

from aiohappyeyeballs import AddrInfoType, start_connection

_HEAD_START_SECONDS = 0.25
"""How long an address has before the next is tried beside it (RFC 8305)."""


@cache
def _threads() -> ThreadPoolExecutor:
    """Apart from the loop's own, so that a slow name server holds up nothing else."""
    return ThreadPoolExecutor(16, "resolver")


async def look_up(host: str, port: int) -> list[AddrInfoType]:
    """With the system's resolver. Raises `OSError`."""
    found = await asyncio.get_running_loop().run_in_executor(
        _threads(), socket.getaddrinfo, host, port, 0, socket.SOCK_STREAM
    )
    return cast(list[AddrInfoType], found)


class Resolver:
    """One host and port. Connections that are made at the same time share one look-up."""

    def __init__(self, host: str, port: int) -> None:
        self._host = host
        self._port = port
        self._looking: asyncio.Task[list[AddrInfoType]] | None = None
        self._passed_over: set[str] = set()
        """Addresses that a later one has beaten. They go last, or each connection would wait."""
        self._literal: list[AddrInfoType] = []
        with suppress(OSError, UnicodeError):
            found = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM, 0, socket.AI_NUMERICHOST)
            self._literal = cast(list[AddrInfoType], found)

    @property
    def is_name(self) -> bool:
        return not self._literal

    async def addresses(self) -> list[AddrInfoType]:
        if self._literal:
            return self._literal
        if self._looking is None or self._looking.done():
            self._looking = asyncio.create_task(look_up(self._host, self._port))
            self._looking.add_done_callback(_retrieve)
        return await asyncio.shield(self._looking)

    async def connect(self, within: float) -> socket.socket:
        """The caller enforces `within`. It is given so that every address gets its turn."""
        found = sorted(await self.addresses(), key=lambda each: each[4][0] in self._passed_over)
        head_start = min(_HEAD_START_SECONDS, within / len(found)) if len(found) > 1 else None
        connected = await start_connection(found, happy_eyeballs_delay=head_start)
        if len(found) > 1:
            hosts = [each[4][0] for each in found]
            with suppress(OSError, ValueError):
                beaten = hosts[: hosts.index(winner := connected.getpeername()[0])]
                self._passed_over = self._passed_over.intersection(hosts).union(beaten) - {winner}
        return connected


def _retrieve(task: "asyncio.Task[list[AddrInfoType]]") -> None:
    """Or asyncio would log the failure of a look-up that nobody waits for any more."""
    if not task.cancelled():
        task.exception()
