"""The client's side of a request that has no client."""

import asyncio
from types import SimpleNamespace

from fastproxy.errors import Refusal
from fastproxy.gateway.server.downstream import Downstream, ResponseHeaders, Send


class ByteQuota:
    """The bytes that such requests may still hold, all together."""

    def __init__(self, size: int) -> None:
        self.left = size


class NullDownstream(Downstream):
    """It throws the answer away. It has the headers of the request that it stands in for."""

    __slots__ = ("_shared_room",)

    def __init__(self, original: Downstream, room: ByteQuota) -> None:
        super().__init__(SimpleNamespace(scope=original._scope, proto=None), None)
        self._shared_room = room

    def reserve(self, size: int) -> None:
        if size > self._shared_room.left:
            raise Refusal(503, "overloaded", "shadow requests hold too many bytes")
        self.count(size)

    def count(self, size: int) -> None:
        self._shared_room.left -= size
        self.reserved += size

    def respond(self, status: int, headers: ResponseHeaders, body: bytes) -> None:
        pass

    def begin_stream(self, status: int, headers: ResponseHeaders) -> Send:
        return self._discard

    def departure(self) -> asyncio.Future[None]:
        return asyncio.get_running_loop().create_future()

    def _discard(self, data: bytes) -> None:
        self.handed += len(data)
