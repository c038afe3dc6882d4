"""Keeping a copy of a streamed answer, for the cache or for hooks."""

from typing import Final

from fastproxy.errors import Refusal
from fastproxy.gateway.server.downstream import Downstream, Send
from fastproxy.state.cache import MAX_ANSWER_BYTES

MAX_COPIED_BYTES: Final = 2**25


class Recorder:
    __slots__ = ("content_type", "streamed")

    def __init__(self, content_type: str) -> None:
        self.content_type = content_type
        self.streamed: bytearray | None = bytearray()
        """What the client has been sent; None once that is too much to cache."""

    def size(self) -> int:
        return len(self.streamed or b"")

    def recording(self, send: Send) -> Send:
        def send_and_record(data: bytes) -> None:
            send(data)
            if self.streamed is not None:
                self.streamed += data
                if len(self.streamed) > MAX_ANSWER_BYTES:
                    self.streamed = None

        return send_and_record


class StreamCopy:
    """The beginning of a stream, for as long as there is room for it."""

    __slots__ = ("_data", "is_cut")

    def __init__(self) -> None:
        self._data = bytearray()
        self.is_cut = False

    @property
    def size(self) -> int:
        return len(self._data)

    def recording(self, send: Send, downstream: Downstream) -> Send:
        def send_and_copy(data: bytes) -> None:
            send(data)
            self.is_cut |= len(self._data) + len(data) > MAX_COPIED_BYTES
            if not self.is_cut:
                try:
                    downstream.reserve(len(data))
                    self._data += data
                except Refusal:
                    self.is_cut = True

        return send_and_copy

    def ended_by(self, last_bytes: bytes) -> bytes:
        return b"".join([self._data, last_bytes])
