"""Relaying a stream of server-sent events."""

import asyncio
import json
from time import monotonic
from typing import Final

from fastproxy.dialects.answer.events import Grammar, Meaning
from fastproxy.dialects.answer.sse import (
    JSON_EVENT_ENDINGS,
    MAX_EVENT_BYTES,
    EventSplitter,
    split_events,
)
from fastproxy.dialects.answer.usage import Usage, holds_usage
from fastproxy.dialects.request.vocabulary import BYTES_PER_TOKEN
from fastproxy.gateway.response.relay import Relay, RelayOwner
from fastproxy.gateway.response.writer import EVENT_STREAM
from fastproxy.gateway.server.downstream import Send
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


class EventRelay(Relay):
    """A relay for events. It holds back the opening, skips reading the middle, checks the end."""

    __slots__ = (
        *("_finishes", "_flowing", "_grace", "_grammar", "_latest", "_may_finish"),
        *("_bytes", "_envelope", "_events", "_opening", "_splitter", "_terminator", "_usage"),
        *("_events_counted", "_hides_usage", "_finish_tokens"),
    )

    def __init__(self, owner: RelayOwner, grammar: Grammar, hides_usage: bool) -> None:
        super().__init__(owner)
        self._grammar = grammar
        self._may_finish = grammar.may_finish
        self._hides_usage = hides_usage
        self._splitter = EventSplitter()
        self._opening: list[bytes] = []
        self._flowing: Send | None = None
        """`send`, while the stream is in its middle and between two events."""
        self._latest = b""
        """The last block that was passed on."""
        self._usage = Usage()
        self._usage.is_partial = True
        self._events = self._bytes = self._envelope = 0
        """Output events, their bytes, and one event's bytes besides its text: for an estimate."""
        self._events_counted = -1
        """How many of those events the provider's latest usage covers."""
        self._finishes = self._finish_tokens = 0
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
        if len(self._splitter.pending) > MAX_EVENT_BYTES:
            raise TooLarge(f"sent an event of over {MAX_EVENT_BYTES} bytes")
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
            if holds_usage(event) and grammar.note_event(event, chunk, self._usage):
                self._events_counted, self._usage.is_partial = self._events, False
            raise ErrorEvent(chunk)
        if meaning is Meaning.OUTPUT:
            self._events += 1
            self._bytes += len(event)
            if not self._envelope:
                self._envelope = len(event) - BYTES_PER_TOKEN * grammar.tokens_said(chunk)
        elif meaning in _FINISHES:
            self._finishes += grammar.finishes(chunk)
            if finish_tokens := grammar.tokens_said(chunk):
                self._finish_tokens += finish_tokens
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
            elif meaning is Meaning.MALFORMED:
                raise UpstreamError("sent an event that is not JSON")
            elif meaning is Meaning.DONE:
                self._usage.is_partial = False
                raise UpstreamError("ended its stream without any output")
            if meaning is not Meaning.OUTPUT and meaning not in _FINISHES:
                return
            self.send = self._commit()
            ready += self._opening
            self._opening.clear()
        if meaning is Meaning.DONE or (
            meaning in _FINISHES and self._finishes >= self._owner.choices()
        ):
            self._owner.note_finish()
        if meaning in (Meaning.DONE, Meaning.LAST):
            self._terminator = event
            self._grace = asyncio.get_running_loop().call_later(
                _GRACE_AFTER_DONE, self._owner.abort, UpstreamError("left its answer open")
            )
        else:
            ready.append(event)

    def _commit(self) -> Send:
        return self._owner.claim_response(200, EVENT_STREAM)

    def sent_last(self) -> bytes:
        return self._latest

    def verdict(self, error: UpstreamError | None) -> UpstreamError | None:
        if error is None and self._splitter.pending:
            error = self._read_unterminated_event()
        if isinstance(error, ErrorEvent):
            return error
        if self._finishes and (self._terminator or self._finishes >= self._owner.choices()):
            self._terminator = self._terminator or self._grammar.terminator
            return None
        tail = dict(map(self._grammar.interpret, split_events(self._latest)))
        if self._terminator or Meaning.DONE in tail:
            return None
        return error or UpstreamError("ended its stream before it was finished")

    def _read_unterminated_event(self) -> UpstreamError | None:
        event = bytes(self._splitter.pending).rstrip() + b"\n\n"
        try:
            if self._grammar.interpret(event)[0] is not Meaning.MALFORMED:
                self._pass_on(event)
        except UpstreamError as error:
            return error
        return None

    def ending(self) -> bytes:
        self._usage.is_partial = False
        return self._terminator

    def awaits_usage(self) -> bool:
        return self._usage.is_partial and self._finishes >= self._owner.choices()

    def usage(self) -> Usage:
        usage = self._usage
        if self._events_counted == self._events:
            usage.guessed_completion = 0  # The provider's count is up to date.
            return usage
        if usage.completion == 0:  # Reported only before the output began.
            usage.is_partial = True
        if usage.is_partial:
            usage.cost_usd = None  # It leaves out what was sent since.
        # Engines send a token an event. Hosted APIs send several, which shows in the events' size.
        text_bytes = self._bytes - self._events * self._envelope
        said = max(self._events, text_bytes // BYTES_PER_TOKEN)
        usage.guessed_completion = said + self._finish_tokens
        return usage

    def release(self) -> None:
        self.send = self._flowing = None
        if self._grace is not None:
            self._grace.cancel()
