"""One request's state, and everything that is said to its client."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING, Final
from urllib.parse import quote

from granian.rsgi import HTTPProtocol, Scope

from fastproxy.dialects.body import Body
from fastproxy.dialects.endpoints import Endpoint
from fastproxy.dialects.failures import error_event, refusal_body, translated_error
from fastproxy.dialects.sse import HEARTBEAT, PING
from fastproxy.dialects.usage import Usage
from fastproxy.errors import Refusal
from fastproxy.gateway.links import Link, header_text
from fastproxy.gateway.runtime import Runtime
from fastproxy.gateway.tickets import Ticket
from fastproxy.routing.catalog import Backend, Caller, Model
from fastproxy.routing.decide import Decision
from fastproxy.services.facts import RequestFacts
from fastproxy.services.payers import Payer
from fastproxy.state.row import Attempt
from fastproxy.upstream.connection import Answer, Connection
from fastproxy.upstream.errors import UpstreamError

if TYPE_CHECKING:
    from fastproxy.gateway.dialogue import Dialogue
    from fastproxy.gateway.outgoing import Outgoing
    from fastproxy.gateway.relay import Relay
    from fastproxy.gateway.shares import LeaseWait
    from fastproxy.gateway.watchdog import Watch

ResponseHeaders = list[tuple[str, str]]

CLIENT_LEFT: Final = 499
JSON: Final = "application/json"
EVENT_STREAM = [
    ("content-type", "text/event-stream; charset=utf-8"),
    ("cache-control", "no-cache"),
    ("x-accel-buffering", "no"),
]


class Call:
    """An answer's last bytes wait here until `finish`, so that its row is written before them."""

    __slots__ = (
        *("attempt_started", "attempts", "body", "caller", "content_type", "counted", "decision"),
        *("endpoint", "error", "exchange", "expired", "facts", "failed_attempts", "first_output"),
        *("forwarded_headers", "headers", "hides_usage", "hold", "id", "is_ordinary", "is_read"),
        *("last_bytes", "last_heartbeat", "link", "payer", "proto", "queued_at", "relay"),
        *("runtime", "scope", "send", "started", "status", "streams", "task", "usage", "watch"),
        *("cache", "cached_model", "dialogue", "expected", "lease_wait", "outgoing", "ticket"),
    )

    # Each is set by its phase.
    caller: Caller
    payer: Payer
    body: Body
    facts: RequestFacts
    is_ordinary: bool
    """Whether no header needs a closer look."""
    cached_model: Model
    attempt_started: float

    def __init__(
        self, scope: Scope, proto: HTTPProtocol, endpoint: Endpoint, runtime: Runtime, id: str
    ) -> None:
        self.id = id
        self.scope = scope
        self.proto = proto
        self.endpoint = endpoint
        self.runtime = runtime
        self.started = monotonic()
        self.task = asyncio.current_task()
        self.watch: Watch | None = None
        self.expired = False
        """Whether the task was cancelled because the client was too slow, and not gone."""

        self.is_read = False
        self.streams = False
        """Whether the client asked for events."""
        self.hides_usage = False
        """Whether the usage chunk is one that only the gateway asked for."""
        self.forwarded_headers = b""
        self.dialogue: Dialogue | None = None
        self.outgoing: Outgoing | None = None
        """Set while the request needs more for its backend than another model name."""
        self.decision: Decision | None = None
        self.counted: tuple[int, int] | None = None
        """The second in which the limits counted it, and how many tokens."""
        self.ticket: Ticket | None = None
        self.cache: str | None = None
        """`hit` or `semantic`, if the answer is from the cache."""
        self.hold = 0
        self.expected: tuple[Backend, int | None] | None = None
        """The cost by which the last attempt was admitted."""
        self.queued_at = 0.0
        self.lease_wait: LeaseWait | None = None

        self.attempts = 0
        self.failed_attempts: tuple[Attempt, ...] = ()
        self.link: Link | None = None
        self.exchange: tuple[Connection, asyncio.Future[Answer]] | None = None
        self.relay: Relay | None = None
        self.usage: Usage | None = None
        """Set if the last attempt is to be paid for."""

        self.headers: ResponseHeaders = [("x-request-id", id)]
        self.send: Callable[[bytes], object] | None = None
        """Queues bytes for the client. Set once a streamed 200 is committed."""
        self.first_output = self.last_heartbeat = 0.0
        self.status = 200
        self.error: str | None = None
        self.content_type = JSON
        self.last_bytes = b""

    @property
    def choices(self) -> int:
        """How many answers the request asks for."""
        choices = self.body.get("n")
        if choices is None:
            return 1
        try:
            return max(int(choices), 1)
        except (ValueError, TypeError):
            return 1

    def result(self) -> str:
        decision, link = self.decision, self.link
        if self.error is not None or decision is None or (link is None and self.cache is None):
            return "rejected"
        if decision.forced:
            return "forced"
        if link is None:
            return "cached"
        if link.backend.model != decision.chain[0].name:
            return "fallback"
        return "degraded" if decision.degraded else "allowed"

    def fail_exchange(self, error: UpstreamError) -> None:
        """Ends the attempt under way, unless it has just ended by itself."""
        if self.exchange is not None:
            connection, exchange = self.exchange
            connection.abandon(exchange, error)

    def note_latency(self) -> None:
        link = self.link
        if link is not None and link.backend.is_timed:
            link.backend_cells.note_latency(monotonic() - self.attempt_started)
        if link is not None and link.tier is not None:
            now = monotonic()
            link.backend_cells.note_sample(now - self.attempt_started, now)

    def relay_error(
        self, status: int, error: str, content_type: str, body: bytes, sent_last: bytes = b""
    ) -> None:
        """`body` is from `link`. `sent_last` is the end of the stream so far."""
        assert self.link is not None
        dialect, body = self.endpoint.dialect, self.link.redact(body)
        if self.endpoint not in self.link.natives:
            content_type, body = JSON, translated_error(status, body, dialect)
        self.status, self.error, self.content_type = status, error, content_type
        self.last_bytes = body if self.send is None else error_event(body, dialect, sent_last)

    def refuse(self, refusal: Refusal, sent_last: bytes = b"") -> None:
        self.status, self.error, self.content_type = refusal.status, refusal.code, JSON
        dialect = self.endpoint.dialect
        body = refusal_body(refusal, dialect)
        self.last_bytes = body if self.send is None else error_event(body, dialect, sent_last)
        self.headers += refusal_headers(refusal)

    def note_departure(self) -> None:
        """Leaving in the middle of an answer is the client's right, and no failure."""
        self.status = CLIENT_LEFT
        if self.first_output and self.usage is not None:
            self.usage.stop_reason = self.usage.stop_reason or "client_left"
        else:
            self.error = "client_left"

    def commit(self, status: int, headers: ResponseHeaders) -> Callable[[bytes], object]:
        """Begins a streamed answer, unless a heartbeat has. Its type is the first header."""
        self.first_output = monotonic()
        self.note_latency()
        if self.send is None:
            # `send_bytes` queues at once; what it returns need not be awaited.
            self.send = self.proto.response_stream(
                status, self._final_headers() + headers
            ).send_bytes
        if self.ticket is not None:
            return self.ticket.recording(self.send, headers[0][1])
        return self.send

    def heartbeat(self) -> None:
        self.last_heartbeat = monotonic()
        if self.send is None:
            # No model has answered yet, so no header can say which one did.
            route = self.decision and self.decision.route
            headers = [
                *self.headers,
                ("x-fastproxy-route", header_text(route or "")),
                *EVENT_STREAM,
            ]
            self.send = self.proto.response_stream(200, headers).send_bytes
        self.send(PING if self.endpoint.dialect == "messages" else HEARTBEAT)

    def finish(self) -> None:
        if self.send is None:
            headers = self._final_headers()
            headers.append(("content-type", self.content_type))
            self.proto.response_bytes(self.status, headers, self.last_bytes)
            return
        if self.last_bytes:
            self.send(self.last_bytes)
        self.send = None  # Granian ends a stream when the last reference to it is gone.

    def _final_headers(self) -> ResponseHeaders:
        headers = self.headers
        headers.append(("x-fastproxy-policy", self.result()))
        if self.link is not None:
            headers.append(self.link.model_header)
            translation = self.outgoing and self.outgoing.translation
            if translation and translation.dropped:
                names = ", ".join(translation.dropped)[:1000]
                headers.append(("x-fastproxy-dropped", quote(names, safe=", ")))
        if self.decision is not None and (route := self.decision.route):
            headers.append(("x-fastproxy-route", header_text(route)))
        return headers


def refusal_headers(refusal: Refusal) -> ResponseHeaders:
    if refusal.retry_after is not None:
        return [retry_after_header(refusal.retry_after)]
    return [("www-authenticate", "Bearer")] if refusal.status == 401 else []


def retry_after_header(seconds: float) -> tuple[str, str]:
    return "retry-after", str(max(math.ceil(seconds), 1))
