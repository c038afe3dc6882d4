"""Cutting a client's connection.

Granian ends every stream cleanly, whatever happened. Events can carry an error; audio can't, and
half of it would look whole.
"""

import os
import socket
from contextlib import suppress


def abort_connection(client: str, server: str) -> None:
    """Shuts down the socket between two `host:port`s. It scans all descriptors: use a thread."""
    for name in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            # A duplicate stays the same socket even if the descriptor's number is reused.
            copy = os.dup(int(name))
            try:
                candidate = socket.socket(fileno=copy)
            except OSError:
                os.close(copy)
                continue
            with candidate:
                if candidate.family in (socket.AF_INET, socket.AF_INET6) and (
                    _text(candidate.getpeername()[:2]) == client
                    and server.endswith(f":{candidate.getsockname()[1]}")
                ):
                    candidate.shutdown(socket.SHUT_RDWR)
                    return


def _text(address: tuple[str, int]) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
