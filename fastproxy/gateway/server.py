"""Granian, run inside this process on a socket that the supervisor keeps open."""

import asyncio
import signal
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from granian._granian import SocketHolder
from granian.constants import Interfaces, SSLProtocols
from granian.log import LogLevels
from granian.server.embed import Server

BACKLOG = 4096
# Granian leaves connections past this number hanging. `max_open_requests` refuses them instead.
_MAX_CONNECTIONS = 1_000_000


@dataclass(frozen=True)
class Tls:
    certificate: Path
    key: Path


class _ServerOnSocket(Server):
    listener: socket.socket

    def _init_shared_socket(self) -> None:
        self._shd = SocketHolder(self.listener.detach(), False, BACKLOG)  # type: ignore[assignment, call-arg]


async def serve_rsgi(app: Any, listener: socket.socket, tls: Tls | None = None) -> None:
    """Serves until SIGTERM, and then until the open requests have ended."""
    server = _ServerOnSocket(
        app,
        interface=Interfaces.RSGI,
        websockets=False,
        backpressure=_MAX_CONNECTIONS,
        log_level=LogLevels.error,
        ssl_cert=tls.certificate if tls else None,
        ssl_key=tls.key if tls else None,
        ssl_protocol_min=SSLProtocols.tls12,
    )
    server.listener = listener
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, server.stop)
    await server.serve()
