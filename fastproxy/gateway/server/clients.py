"""What a worker keeps about all of its clients together."""

import resource
from collections.abc import Callable, Iterable
from itertools import chain

from fastproxy.gateway.server.backlog import Backlogs
from fastproxy.gateway.server.buffers import Buffers
from fastproxy.gateway.server.census import IdleConnectionReaper
from fastproxy.gateway.server.sockets import ClientSockets

STALLED_SECONDS = 60
"""A client that has taken no byte of its answers for this long is dropped."""
_OWN_DESCRIPTORS = 96
"""For the spool, the stores, name look-ups and the like."""


def most_connections() -> int:
    """To clients, and as many again to upstreams."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(min(limit, 2**21) - _OWN_DESCRIPTORS, 16) // 2


class Clients:
    def __init__(self, port: int) -> None:
        self.with_open_requests: Callable[[], Iterable[str]] = tuple
        self.buffers = Buffers()
        self.sockets = ClientSockets(port)
        self.census = IdleConnectionReaper(self.sockets, most_connections(), self._busy)
        self.backlogs = Backlogs(self.buffers, self.sockets, self.census.hurry, STALLED_SECONDS)

    def _busy(self) -> Iterable[str]:
        return chain(self.with_open_requests(), (each.client for each in self.backlogs.readers))
