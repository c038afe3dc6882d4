"""Passing an answer on while it is still arriving."""

import asyncio
import json
from collections.abc import Callable
from time import monotonic
from typing import Final

from fastproxy.dialects.events import Grammar, Meaning
from fastproxy.dialects.failures import nested_error, status_of
from fastproxy.dialects.prompt import BYTES_PER_TOKEN
from fastproxy.dialects.sse import JSON_EVENT_ENDINGS, EventSplitter, split_events
from fastproxy.dialects.usage import Usage, holds_usage
from fastproxy.gateway.call import EVENT_STREAM, Call
from fastproxy.gateway.sever import sever
from fastproxy.upstream.connection import Headers, Sink
from fastproxy.upstream.errors import TooLarge, UpstreamError

# The end of the HTTP body nearly always follows [DONE] at once, and saves the connection.
_GRACE_AFTER_DONE: Final = 0.25
_FINISHES: Final = (Meaning.FINISH, Meaning.LAST)


class ErrorEvent(UpstreamError):
    """The upstream reported a failure inside its stream."""

    def __init__(self, error: object) -> None:
        super().__init__("sent an error event")
        try:
            self.body = json.dumps(error).encode()
        except RecursionError:
            self.body = b"an error that is nested too deeply to pass on"
        self.status = status_of(nested_error(self.body))


class Relay:
    """An attempt's answer on its way to the client."""

    __slots__ = ("_call", "_last_held", "is_chosen", "last_sent", "send")

    def __init__(self, call: Call) -> None:
        self._call = call
        self.send: Callable[[bytes], object] | None = None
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

    def divert(self, status: int, headers: Headers) -> Sink | None:
        raise NotImplementedError

    def verdict(self, error: UpstreamError | None) -> UpstreamError | None:
        """Called once, when the exchange is over. Says what, if anything, really went wrong."""
        return error

    async def close(self, error: UpstreamError | None) -> None:
        """Ends an answer that the client has begun to receive."""
        raise NotImplementedError

    def usage(self) -> Usage:
        """What the client has been sent so far."""
        return Usage()

    def release(self) -> None:
        """Granian ends a stream only when the last reference to it is gone."""
        self.send = None


class EventRelay(Relay):
    """Holds the opening events back, passes the middle on unread, and checks the ending."""

    __slots__ = (
        *("_finishes", "_flowing", "_grace", "_grammar", "_latest", "_may_finish"),
        *("_bytes", "_envelope", "_events", "_opening", "_splitter", "_terminator", "_usage"),
        *("_events_counted", "_hides_usage", "_last_words"),
    )

    def __init__(self, call: Call, grammar: Grammar) -> None:
        super().__init__(call)
        self._grammar = grammar
        self._may_finish = grammar.may_finish
        self._hides_usage = call.hides_usage
        self._splitter = EventSplitter()
        self._opening: list[bytes] = []
        self._flowing: Callable[[bytes], object] | None = None
        """`send`, while the stream is in its middle and between two events."""
        self._latest = b""
        """The last block that was passed on."""
        self._usage = Usage()
        self._usage.is_partial = True
        self._events = self._bytes = self._envelope = 0
        """Of output, and the bytes that one event has besides its text: enough for an estimate."""
        self._events_counted = -1
        """How many of those events the provider's latest usage covers."""
        self._finishes = self._last_words = 0
        self._terminator = b""
        self._grace: asyncio.TimerHandle | None = None

    def divert(self, status: int, headers: Headers) -> Sink | None:
        if status < 300 and b"event-stream" in headers.get(b"content-type", b"").lower():
            self.is_chosen = True
            return self._feed
        return None

    def _feed(self, data: bytes) -> None:
        send = self._flowing
        if (
            send is not None
            and data.endswith(JSON_EVENT_ENDINGS)
            and not self._may_finish(data)
            and not (b"usage" in data and holds_usage(data))
            and b"error" not in data
        ):
            send(data)
            self.last_sent = monotonic()
            self._latest = data
            self._events += data.count(b"data:")
            self._bytes += len(data)
            return
        self._last_held = monotonic()
        if block := self._splitter.feed(data):
            self._pass_on(block)
            if self.send is not None:
                self.last_sent = self._last_held
        is_over = self._finishes or self._terminator
        self._flowing = None if is_over or self._splitter.pending else self.send

    def _pass_on(self, block: bytes) -> None:
        is_ending = self._finishes or self._terminator or b"[DONE]" in block or holds_usage(block)
        # An error is read, since it may quote the provider's key.
        is_notable = is_ending or b"error" in block or self._may_finish(block)
        if self.send is not None and not is_notable:
            self.send(block)
            self._latest = block
            if events := block.count(b"data:"):  # Keep-alive comments are not output.
                self._events += events
                self._bytes += len(block)
            return
        ready: list[bytes] = []
        try:
            for event in split_events(block):
                self._read(event, ready)
        finally:
            if ready and self.send is not None:
                self._latest = b"".join(ready)
                self.send(self._latest)

    def _read(self, event: bytes, ready: list[bytes]) -> None:
        if self._terminator:
            return
        grammar = self._grammar
        meaning, chunk = grammar.interpret(event)
        if meaning is Meaning.ERROR:
            raise ErrorEvent(chunk)
        if meaning is Meaning.OUTPUT:
            self._events += 1
            self._bytes += len(event)
            if not self._envelope:
                self._envelope = len(event) - BYTES_PER_TOKEN * grammar.tokens_said(chunk)
        elif meaning in _FINISHES:
            self._finishes += grammar.finishes(chunk)
            if last_words := grammar.tokens_said(chunk):
                self._last_words += last_words
                self._events_counted = -1
        stands_alone = not chunk.get("choices")
        if grammar.note_event(event, chunk, self._usage):
            self._events_counted = self._events
            if stands_alone and self._finishes:  # The bill is final, whatever happens next.
                self._usage.is_partial = False
        if stands_alone and self._hides_usage and isinstance(chunk.get("usage"), dict):
            return
        if self.send is None:
            if meaning is Meaning.PREAMBLE:
                self._opening.append(event)
            elif meaning is Meaning.RUBBISH:
                raise UpstreamError("sent an event that is not JSON")
            elif meaning is Meaning.DONE:
                raise UpstreamError("ended its stream without any output")
            if meaning is not Meaning.OUTPUT and meaning not in _FINISHES:
                return
            self.send = self._commit()
            ready += self._opening
            self._opening.clear()
            if self._call.watch is not None:
                self._call.watch.reschedule()
        if meaning in (Meaning.DONE, Meaning.LAST):
            self._terminator = event
            self._grace = asyncio.get_running_loop().call_later(
                _GRACE_AFTER_DONE, self._call.fail_exchange, UpstreamError("left its answer open")
            )
        else:
            ready.append(event)

    def _commit(self) -> Callable[[bytes], object]:
        return self._call.commit(200, EVENT_STREAM)

    def _ending(self) -> bytes:
        return self._terminator

    def _sent_last(self) -> bytes:
        return self._latest

    def verdict(self, error: UpstreamError | None) -> UpstreamError | None:
        if error is None and self._splitter.pending:
            error = self._read_unterminated_event()
        if isinstance(error, ErrorEvent):
            return error
        if self._finishes and (self._terminator or self._finishes >= self._call.choices):
            self._terminator = self._terminator or self._grammar.terminator
            return None
        tail = dict(map(self._grammar.interpret, split_events(self._latest)))
        if self._terminator or Meaning.DONE in tail:
            return None
        return error or UpstreamError("ended its stream before it was finished")

    def _read_unterminated_event(self) -> UpstreamError | None:
        event = bytes(self._splitter.pending).rstrip() + b"\n\n"
        try:
            if self._grammar.interpret(event)[0] is not Meaning.RUBBISH:
                self._pass_on(event)
        except UpstreamError as error:
            return error
        return None

    async def close(self, error: UpstreamError | None) -> None:
        call = self._call
        assert call.link is not None
        if error is None:
            self._usage.is_partial = False
            try:
                call.last_bytes = self._ending()
            except TooLarge as raised:
                call.refuse(raised.as_refusal(call.link.backend.provider), self._sent_last())
        elif isinstance(error, ErrorEvent):
            call.relay_error(error.status, error.code, "", error.body, self._sent_last())
        else:
            call.refuse(error.as_refusal(call.link.backend.provider), self._sent_last())

    def usage(self) -> Usage:
        usage = self._usage
        if self._events_counted == self._events:
            usage.guessed_completion = 0  # No guess beats a count that is up to date.
            return usage
        if usage.completion == 0:  # Reported only before the output began.
            usage.is_partial = True
        if usage.is_partial:
            usage.cost_usd = None  # It leaves out what was sent since.
        # Engines send a token an event. Hosted APIs send several, which shows in the events' size.
        text_bytes = self._bytes - self._events * self._envelope
        said = max(self._events, text_bytes // BYTES_PER_TOKEN)
        usage.guessed_completion = said + self._last_words
        return usage

    def release(self) -> None:
        self.send = self._flowing = None
        if self._grace is not None:
            self._grace.cancel()


class AudioRelay(Relay):
    """Lets a client start playing speech before all of it has been made."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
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
            self.send = self._call.commit(self._status, [("content-type", self._content_type)])
            if self._call.watch is not None:
                self._call.watch.reschedule()
        self.send(data)

    def verdict(self, error: UpstreamError | None) -> UpstreamError | None:
        return error or (UpstreamError("sent no audio") if self.send is None else None)

    async def close(self, error: UpstreamError | None) -> None:
        if error is not None:
            self._call.status, self._call.error = error.status, error.code
            await asyncio.to_thread(sever, self._call.scope.client, self._call.scope.server)


def content_type_of(headers: Headers) -> str:
    value = headers.get(b"content-type", b"application/json")
    return value.decode() if value.isascii() else "application/octet-stream"
