"""Passing an answer on while it is still arriving."""

from time import monotonic

from fastproxy.dialects.answer.usage import Usage
from fastproxy.gateway.server.downstream import ResponseHeaders, Send
from fastproxy.upstream.connection import Headers, Meter, Sink
from fastproxy.upstream.errors import UpstreamError


class RelayOwner(Meter):
    """What a relay needs from its attempt."""

    __slots__ = ()

    def claim_response(self, status: int, headers: ResponseHeaders) -> Send:
        """Called at the first output. The content type is the first of `headers`."""
        raise NotImplementedError

    def note_finish(self) -> None:
        """Called when the answer's last output has come, and only its closing events are left."""

    def abort(self, error: UpstreamError) -> None:
        """Ends the exchange with the upstream, unless it has already ended."""
        raise NotImplementedError

    def choices(self) -> int:
        """How many answers the request asks for."""
        raise NotImplementedError

    def prompt_estimate(self) -> int:
        raise NotImplementedError


class Relay:
    """An attempt's answer on its way to the client. It runs in the connection's callbacks."""

    __slots__ = ("_last_held", "_owner", "is_chosen", "last_sent", "send")

    def __init__(self, owner: RelayOwner) -> None:
        self._owner = owner
        self.send: Send | None = None
        """Set when the first output has been passed on. From then on there is no failover."""
        self.is_chosen = False
        """Whether the answer turned out to be of the kind that this relay passes on."""
        self.last_sent = self._last_held = 0.0

    @property
    def last_read(self) -> float:
        return max(self.last_sent, self._last_held)

    @property
    def last_told(self) -> float:
        """When the client was last sent something."""
        return self.last_sent

    def note_resumed(self) -> None:
        """The time in which the upstream was not read is no silence of its own."""
        self._last_held = monotonic()

    def divert(self, status: int, headers: Headers) -> Sink | None:
        """Sees the answer's head. If this relay is to pass it on, returns a sink for its body."""
        raise NotImplementedError

    def verdict(self, error: UpstreamError | None) -> UpstreamError | None:
        """Called once, when the exchange is over. Says what, if anything, really went wrong."""
        return error

    def ending(self) -> bytes:
        """The last bytes of a complete answer. It may raise `TooLarge`."""
        return b""

    def sent_last(self) -> bytes:
        """The last block that the client was sent."""
        return b""

    def awaits_usage(self) -> bool:
        """Whether the answer is whole, and only its usage is still to come."""
        return False

    def usage(self) -> Usage:
        """What the client has been sent so far."""
        return Usage()

    def release(self) -> None:
        """Drops its references to the stream, so that no cycle is left for the collector."""
        self.send = None


class AudioRelay(Relay):
    """A relay that lets a client start playing speech before all of it has been made."""

    def __init__(self, owner: RelayOwner) -> None:
        super().__init__(owner)
        self._status = 200
        self._content_type = ""

    def divert(self, status: int, headers: Headers) -> Sink | None:
        self._status = status
        self._content_type = content_type_of(headers)
        self.is_chosen = status < 300 and "json" not in self._content_type
        return self._feed if self.is_chosen else None

    def _feed(self, data: bytes) -> None:
        self.last_sent = monotonic()
        if self.send is None:
            headers = [("content-type", self._content_type)]
            self.send = self._owner.claim_response(self._status, headers)
        self.send(data)

    def verdict(self, error: UpstreamError | None) -> UpstreamError | None:
        return error or (UpstreamError("sent no audio") if self.send is None else None)


def content_type_of(headers: Headers) -> str:
    value = headers.get(b"content-type", b"application/json")
    return value.decode() if value.isascii() else "application/octet-stream"
