"""Reaching the sockets of a worker's clients, which Granian keeps to itself.

A descriptor's number can be reused at any moment, so each use checks whose socket it is.
"""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

# The fields of Linux's `struct tcp_info` that `Traffic` holds.
_TCP_INFO = struct.Struct("44xI4xI64xQQ")
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Traffic(NamedTuple):
    """What the kernel knows of a connection."""

    ms_since_sent: int
    ms_since_received: int
    bytes_acked: int
    bytes_received: int


class ClientSockets:
    def __init__(self, port: int) -> None:
        self._port = port
        self.descriptors: dict[str, int] = {}
        """By the client's `host:port`, as of the last scan."""

    def scan(self) -> Iterator[tuple[str, Traffic] | None]:
        """Finds the descriptors anew. It yields for each one, so that the caller can pause."""
        found = {}
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            if (seen := self._look_at(descriptor)) is not None:
                found[seen[0]] = self.descriptors[seen[0]] = descriptor
            yield seen
        self.descriptors = found

    def traffic_of(self, client: str) -> Traffic | None:
        """None if it is closed, or newer than the last scan."""
        seen = self._look_at(self.descriptors[client]) if client in self.descriptors else None
        return seen[1] if seen is not None and seen[0] == client else None

    def cut(self, client: str, discards_unsent: bool = False) -> None:
        with suppress(OSError, KeyError):
            # A duplicate stays the same socket even if the descriptor's number is reused.
            copy = os.dup(self.descriptors[client])
            seen = self._look_at(copy)
            if seen is None or seen[0] != client:
                os.close(copy)
                return
            with socket.socket(fileno=copy) as connection:
                if discards_unsent:
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                connection.shutdown(socket.SHUT_RDWR)

    def _look_at(self, descriptor: int) -> tuple[str, Traffic] | None:
        try:
            borrowed = socket.socket(socket.AF_INET6, socket.SOCK_STREAM, 0, descriptor)
        except OSError:
            return None
        try:
            own = borrowed.getsockname()
            if not isinstance(own, tuple) or own[1] != self._port:
                return None
            host, port = borrowed.getpeername()[:2]
            info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        except OSError:
            return None
        finally:
            borrowed.detach()
        client = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        return client, Traffic(*_TCP_INFO.unpack(info))
