"""What the gateway needs from the machine: CPUs, descriptors and ports."""

import errno
import ipaddress
import math
import os
import resource
import socket
import ssl
from contextlib import suppress
from pathlib import Path

from fastproxy.errors import OperatorError
from fastproxy.gateway.server.backlog import MOST_UNREAD_BYTES
from fastproxy.gateway.server.clients import STALLED_SECONDS
from fastproxy.gateway.server.granian import BACKLOG, Tls

STALLED_CLIENT_MS = STALLED_SECONDS * 1000


def usable_cpus(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """The fewest that affinity, or the quota of this cgroup or one above it, allows."""
    limits = [len(os.sched_getaffinity(0))]
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, path = line.split(":", 2)
        for group in (Path(path), *Path(path).parents):
            folder = cgroups / controllers / group.relative_to("/")
            for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
                with suppress(OSError, ValueError):  # No such file, or the quota is "max".
                    text = " ".join((folder / name).read_text() for name in files)
                    quota, period = map(int, text.split())
                    if quota > 0:
                        limits.append(math.ceil(quota / period))
    return min(limits)


def raise_open_file_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def listen(host: str, port: int, count: int = 1) -> list[socket.socket]:
    """`count` sockets on one port, among which the kernel spreads connections."""
    try:
        family, _, _, _, address = socket.getaddrinfo(
            host.strip("[]"), port, type=socket.SOCK_STREAM
        )[0]
        # The first binds without SO_REUSEPORT, or it would share another gateway's port in silence.
        sockets = [_bound(family, address, shared=False)]
        if count > 1:
            sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        sockets += [_bound(family, sockets[0].getsockname(), shared=True) for _ in range(count - 1)]
        for listener in sockets:
            listener.listen(BACKLOG)
    except OSError as error:
        cause = "the port is already in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise OperatorError(f"can't listen on {host}:{port}: {cause}") from None
    return sockets


def url_of(listener: socket.socket, tls: Tls | None = None) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def checked_tls(certificate: Path | None, key: Path | None) -> Tls | None:
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise OperatorError("--tls-cert and --tls-key must be given together")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        mismatch = isinstance(error, ssl.SSLError)
        cause = "they must be a matching, unencrypted PEM pair" if mismatch else error.strerror
        raise OperatorError(f"can't use {certificate} and {key} for TLS: {cause}") from None
    return Tls(certificate, key)


def _bound(family: int, address: tuple[object, ...], shared: bool) -> socket.socket:
    listener = socket.socket(family)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
    # Accepted connections inherit these.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_CLIENT_MS)
    # Or the kernel would hold megabytes for each client that reads slowly.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, MOST_UNREAD_BYTES)
    listener.bind(address)
    return listener
