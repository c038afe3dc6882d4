"""One try at one backend with one key."""

from asyncio import CancelledError, Future, ensure_future, shield
from collections.abc import Callable
from math import inf
from time import monotonic, time
from typing import Final

from fastproxy.batching import Batch
from fastproxy.dialects.answer.usage import Usage, unknown_usage
from fastproxy.dialects.endpoints import Endpoint
from fastproxy.dialects.request.amendment import Amendment
from fastproxy.dialects.request.body import Buffer
from fastproxy.dialects.translation import Translation
from fastproxy.errors import Refusal
from fastproxy.gateway.admission.budgets import BudgetReservations
from fastproxy.gateway.admission.slots import Slots
from fastproxy.gateway.call import Call
from fastproxy.gateway.charges import Charge, is_charged
from fastproxy.gateway.dispatch.amending import amendment_for
from fastproxy.gateway.dispatch.failures import (
    Failure,
    Fault,
    failure_from_error,
    failure_midway,
)
from fastproxy.gateway.dispatch.outgoing import Outgoing, needs_preparing, prepare
from fastproxy.gateway.dispatch.plain import read_plain_answer
from fastproxy.gateway.hooking.upstream import on_upstream
from fastproxy.gateway.peers import Key, Peer
from fastproxy.gateway.response.events import ErrorEvent, EventRelay
from fastproxy.gateway.response.relay import AudioRelay, Relay, RelayOwner
from fastproxy.gateway.response.translating import TranslatingRelay
from fastproxy.gateway.server.downstream import ResponseHeaders, Send
from fastproxy.offload import HUGE_BYTES, LARGE_BYTES, off_loop
from fastproxy.services.placement.placer import Placement
from fastproxy.state.counters import PREDICTED_CACHED_TOKENS
from fastproxy.upstream.connection import Answer, Connection
from fastproxy.upstream.errors import (
    ClosedOnReuse,
    NoCredentials,
    NoRoom,
    TimedOut,
    TooLarge,
    UpstreamError,
)
from fastproxy.upstream.pacing import Pacer


def _write(connections: list[Connection]) -> None:
    for connection in connections:
        connection.write()


_UNSENT: Final = Batch(_write)


def _size_of(body: list[Buffer]) -> int:
    size = 0
    for piece in body:
        size += len(piece)
    return size


class Attempt(RelayOwner):
    """One try at a backend. It owns a slot there, a hold, its deadlines, its relay and its usage.

    Whoever runs it calls `release`, however it ends.
    """

    __slots__ = (
        *("_budgets", "_call", "_connection", "_exchange", "_outgoing", "_slots", "expected_cost"),
        *("failure", "has_lost", "has_slot", "hold", "key", "on_output", "peer", "placement"),
        *("relay", "started", "usage", "_dropped", "_reserved", "is_paused", "amendment"),
    )

    def __init__(
        self,
        call: Call,
        peer: Peer,
        key: Key,
        outgoing: Outgoing | None,
        slots: Slots,
        budgets: BudgetReservations,
    ) -> None:
        """A slot on `peer` has been taken. `outgoing` is the request, if it is already prepared."""
        self._call = call
        self.peer = peer
        self.key = key
        self._outgoing = outgoing
        self._slots = slots
        self._budgets = budgets
        self.has_slot = True
        self.hold = 0
        """In nano-dollars, as is `expected_cost`."""
        self.expected_cost: int | None = None
        self.started = 0.0
        self._connection: Connection | None = None
        self._exchange: Future[Answer] | None = None
        self.relay: Relay | None = None
        self.usage: Usage | None = None
        """Set if the attempt is to be paid for."""
        self.failure: Failure | None = None
        self.placement: Placement | None = None
        self._dropped: list[str] | None = None
        self.amendment: Amendment | None = None
        self.on_output: Callable[[Attempt], None] | None = None
        """In a hedged request: told of this attempt's first output, before the client is."""
        self._reserved = 0
        self.is_paused = False
        """Whether its upstream is not being read, because the client has fallen behind."""
        self.has_lost = False
        """Whether it was cut because another attempt gave output first."""

    async def run(self) -> Failure | None:
        """None means that the response holds the whole answer."""
        call, peer, key = self._call, self.peer, self.key
        endpoint, translation = call.endpoint, None
        if is_prepared := needs_preparing(call, peer) or amendment_for(call, peer) is not None:
            outgoing = self._outgoing or prepare(call, peer)
            peer, endpoint, translation = outgoing.peer, outgoing.endpoint, outgoing.translation
            body, head = outgoing.body, outgoing.head(call, key)
            self.peer, self._outgoing = peer, None
            self.amendment, self._dropped = outgoing.amendment, outgoing.dropped
            if call.body.is_large and not call.has_copies:
                call.has_copies = True
                call.downstream.count(_size_of(body) * (1 if translation is None else 2))
        else:
            body = call.body.encode_in_slices(peer.edits)
            head = key.heads.get(endpoint) or peer.make_head(key, endpoint)
        head = b"%b%bcontent-type: %b\r\ncontent-length: %d\r\n\r\n" % (
            head,
            call.forwarded_headers,
            call.body.content_type,
            _size_of(body),
        )
        if call.hooked is not None and call.hooked.chain.on_upstream:
            head = await on_upstream(call.hooked, peer.backend, head)
            if self.has_lost:  # A hook has swallowed the cancellation.
                return None
        call.peer, call.dropped = peer, self._dropped
        self.started = monotonic()
        if peer.signer is not None:
            try:
                head = await peer.signer.sign(head, b"".join(body))
            except NoCredentials as lack:
                return Failure(Fault.SETUP, peer, lack.with_traceback(None))
        relay = self.relay = self._new_relay(endpoint, translation)
        error = None
        idle = peer.pool.idle
        try:
            connection = idle.popitem()[0] if idle else None
            while True:
                try:
                    connection = connection or await peer.pool.connect(peer.timeouts.connect)
                    exchange = self._send(connection, head, body)
                    call.body.tape = None  # Or the prompt would be held twice until the end.
                    if call.body.is_large and not is_prepared:
                        body = []  # Frees a form's files while the answer is awaited.
                    try:
                        answer = await exchange
                    except CancelledError:
                        connection.abandon(exchange)
                        # The provider has read the prompt, and will charge for it.
                        self.usage = None if endpoint.is_free else unknown_usage()
                        raise
                except ClosedOnReuse:
                    connection = None  # A new connection can't fail this way, so this happens once.
                    body = body if is_prepared else call.body.encode_in_slices(peer.edits)
                    continue
                except UpstreamError as raised:
                    error = raised.with_traceback(None)
                break

            if relay is not None and relay.is_chosen:
                error = relay.verdict(error)
                if relay.send is not None:
                    return await self._end_stream(relay, error)
        finally:
            self._end_exchange()
        if error is not None:
            is_stream = relay is not None and relay.is_chosen
            if self.usage is None and not endpoint.is_free and is_charged(error, is_stream):
                self.usage = unknown_usage()
            return failure_from_error(call, peer, error)
        size = len(answer[2])
        if size > LARGE_BYTES and (endpoint.generates_text or size > HUGE_BYTES):
            read = await self._read_large_answer(answer, endpoint, translation)
        else:
            read = self._read_plain_answer(answer, endpoint, translation)
        return read if isinstance(read, Failure) else self._take_plain_answer(answer[0], *read)

    def release(self) -> None:
        """Frees the slot. Frees the hold too, but for what is to become spend in `settle`."""
        has_failed = self.failure is not None and self.failure.fault is not Fault.MIDWAY
        if self.has_slot:
            self.has_slot = False
            self._slots.release(self.peer)
        if (placement := self.placement) is not None:
            self.placement = None
            predicted = placement.end(
                None if has_failed else self.usage, self._call.streams, monotonic()
            )
            if predicted:
                self.peer.counters[PREDICTED_CACHED_TOKENS] += predicted
        if self.hold and (self.usage is None or has_failed):
            owed = 0 if self.usage is None else self.charge(self.usage, time()).cost or 0
            self._budgets.change_hold(self._call, owed - self.hold)
            self.hold = owed

    def charge(self, usage: Usage, now: float, prompt_elsewhere: int = 0) -> Charge:
        facts = self._call.facts
        price = self.peer.backend.price_for(facts.wildcard_match)
        return Charge(usage, price, facts, now, prompt_elsewhere)

    def settle(self, cost: int, periods: tuple[int, int]) -> None:
        """Replaces the hold with `cost`, as spent in `periods`."""
        hold, self.hold = self.hold, 0
        if hold or cost:
            self._budgets.settle(self._call.payer, hold, cost, periods)

    def enforce_deadlines(self, now: float) -> float:
        """Aborts the attempt if it is late. Returns its nearest deadline."""
        if self._exchange is None:
            return inf
        timeouts, relay = self.peer.timeouts, self.relay
        deadlines = [(self.started + timeouts.total, "did not finish within total_ms")]
        if relay is not None and relay.send is not None:
            last_read = now if self.is_paused else relay.last_read
            pacer = self._call.runtime.pacer
            last_read += 0.0 if pacer is None else 2 * pacer.seconds
            deadlines.append((last_read + timeouts.idle, "fell silent for idle_ms"))
        elif self._call.streams:
            first_token = self.started + timeouts.first_token
            deadlines.append((first_token, "gave no output within first_token_ms"))
        due, reason = min(deadlines)
        if now >= due:
            self.abort(TimedOut(reason))
        return due

    def claim_response(self, status: int, headers: ResponseHeaders) -> Send:
        call = self._call
        if self.on_output is not None:
            self._win(self.on_output)
        if self.placement is not None:
            self.placement.note_first_output(monotonic())
        self._note_latency()
        if call.reschedule is not None:
            call.reschedule()
        call.downstream.pause_source = self._pause
        if call.runtime.pacer is not None and call.streams:
            self._pace(call.runtime.pacer)
        return call.begin_output(status, headers)

    def note_finish(self) -> None:
        if self._call.runtime.pacer is not None:
            self._pace(None)

    def note_received(self, so_far: int) -> None:
        """Reserves what has come and has not been passed on, and the copy kept for the cache."""
        downstream, recorder = self._call.downstream, self._call.recorder
        held = max(so_far - downstream.handed, 0) + (0 if recorder is None else recorder.size())
        if downstream.handed and held < LARGE_BYTES:
            held = 0  # A flowing stream's unfinished event is no reason to cut it.
        if held <= self._reserved:
            downstream.release(self._reserved - held)
        else:
            try:
                downstream.reserve(held - self._reserved)
            except Refusal:
                self.usage = None if self._call.endpoint.is_free else unknown_usage()
                raise NoRoom("sent an answer that passes limits.max_buffered_bytes") from None
        self._reserved = held

    def speak_for_request(self) -> None:
        """Makes this the attempt that the response's headers and the row name."""
        self._call.peer, self._call.dropped = self.peer, self._dropped

    def abort(self, error: UpstreamError) -> None:
        if self._connection is not None and self._exchange is not None:
            self._connection.abandon(self._exchange, error)

    def choices(self) -> int:
        return self._call.choices()

    def prompt_estimate(self) -> int:
        return self._call.facts.prompt_tokens or 0

    def _pause(self, is_paused: bool) -> None:
        if self._connection is not None and self._exchange is not None:
            self.is_paused = is_paused
            self._connection.pause(self._exchange, is_paused)
            if self.relay is not None:
                self.relay.note_resumed()

    def _pace(self, pacer: Pacer | None) -> None:
        if self._connection is not None and self._exchange is not None:
            self._connection.pace(self._exchange, pacer)

    def _new_relay(self, upstream: Endpoint, translation: Translation | None) -> Relay | None:
        call = self._call
        if call.streams and upstream.grammar is not None:
            if translation is None:
                return EventRelay(self, upstream.grammar, call.hides_usage)
            max_bytes = call.runtime.max_response_bytes
            return TranslatingRelay(self, upstream.grammar, translation, max_bytes)
        # Broken audio can only be signalled by cutting the connection.
        return (
            AudioRelay(self)
            if upstream.gives_audio and not call.downstream.is_multiplexed
            else None
        )

    def _send(self, connection: Connection, head: bytes, body: list[Buffer]) -> Future[Answer]:
        call, divert = self._call, None if self.relay is None else self.relay.divert
        exchange = connection.begin([head, *body], call.runtime.max_response_bytes, divert, self)
        self._connection, self._exchange = connection, exchange
        _UNSENT.add(connection, self.started)
        if call.reschedule is not None:
            call.reschedule()
        return exchange

    def _end_exchange(self) -> None:
        relay = self.relay
        if relay is not None:
            usage = relay.usage()
            if relay.send is not None or usage.is_reported():
                self.usage = usage
            relay.release()
        self.relay = self._connection = self._exchange = None
        self.is_paused = False

    async def _end_stream(self, relay: Relay, error: UpstreamError | None) -> Failure | None:
        """Ends an answer that the client has begun to receive."""
        call, peer, response = self._call, self.peer, self._call.response
        if error is None:
            try:
                response.last_bytes = relay.ending()
            except TooLarge as raised:
                response.refuse(raised.as_refusal(peer.backend.provider), relay.sent_last())
            return None
        failure = failure_midway(call, peer, error)
        if isinstance(relay, AudioRelay):
            response.status, response.error = error.status, error.code
            await call.downstream.abort()
        elif isinstance(error, ErrorEvent):
            call.relay_error(peer, failure.status, error.code, "", error.body, relay.sent_last())
        else:
            response.refuse(error.as_refusal(peer.backend.provider), relay.sent_last())
        return failure

    async def _read_large_answer(
        self, answer: Answer, endpoint: Endpoint, translation: Translation | None
    ) -> Failure | tuple[str, bytes]:
        work = off_loop(len(answer[2]), self._read_plain_answer, answer, endpoint, translation)
        reading = ensure_future(work)
        try:
            return await shield(reading)
        except CancelledError:
            await reading  # The answer is paid for, though its client has left.
            raise

    def _read_plain_answer(
        self, answer: Answer, endpoint: Endpoint, translation: Translation | None
    ) -> Failure | tuple[str, bytes]:
        """The type and body for the client. It sets `usage` alone, so it may run in a thread."""
        self.usage, read = read_plain_answer(self._call, self.peer, answer, endpoint, translation)
        return read

    def _take_plain_answer(self, status: int, content_type: str, content: bytes) -> Failure | None:
        response = self._call.response
        if self.usage is not None:
            self._note_latency()
        if self.on_output is not None:
            self._win(self.on_output)
        response.status, response.content_type, response.last_bytes = status, content_type, content
        return None

    def _win(self, on_output: "Callable[[Attempt], None]") -> None:
        on_output(self)
        self.speak_for_request()

    def _note_latency(self) -> None:
        peer = self.peer
        if peer.backend.is_timed:
            peer.backend_cells.note_latency(monotonic() - self.started)
        if peer.tier is not None:
            now = monotonic()
            peer.backend_cells.note_sample(now - self.started, now)
