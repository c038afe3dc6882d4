"""Keeping a copy of a streamed answer, for the cache."""

from fastproxy.gateway.server.downstream import Send
from fastproxy.state.cache import MAX_ANSWER_BYTES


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
