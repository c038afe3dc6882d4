"""One request's state, and everything that is said to its client."""

import asyncio
import math
from collections.abc import Callable
from time import monotonic
from typing import TYPE_CHECKING

import orjson
from granian.rsgi import HTTPProtocol, Scope

from fastproxy.dialects.body import Body
from fastproxy.dialects.endpoints import Endpoint
from fastproxy.dialects.failures import nested_error, refusal_body
from fastproxy.dialects.sse import HEARTBEAT, data_event
from fastproxy.errors import Refusal
from fastproxy.gateway.links import Link, header_text
from fastproxy.gateway.runtime import Runtime
from fastproxy.routing.decide import Decision
from fastproxy.routing.facts import Facts
from fastproxy.upstream.connection import Answer, Connection
from fastproxy.upstream.errors import UpstreamError

if TYPE_CHECKING:
    from fastproxy.gateway.relay import Relay
    from fastproxy.gateway.watchdog import Watch

ResponseHeaders = list[tuple[str, str]]

JSON = ("content-type", "application/json")
EVENT_STREAM = [
    ("content-type", "text/event-stream; charset=utf-8"),
    ("cache-control", "no-cache"),
    ("x-accel-buffering", "no"),
]
_ALLOWED, _FORCED, _FALLBACK, _REJECTED = (
    ("x-fastproxy-policy", label) for label in ("allowed", "forced", "fallback", "rejected")
)


class Call:
    """What a short plain request never sets is a class default, which costs it nothing."""

    body: Body
    facts: Facts
    decision: Decision | None = None
    queued_at = 0.0
    forwarded_headers = b""
    streams = False
    """Whether the client asked for events."""

    # The attempt under way.
    link: Link | None = None
    attempt_started = 0.0
    exchange: tuple[Connection, asyncio.Future[Answer]] | None = None
    relay: "Relay | None" = None

    expired = False
    """Whether the task was cancelled because the client was too slow, and not because it left."""
    watch: "Watch | None" = None
    send: Callable[[bytes], object] | None = None
    """Queues bytes for the client. Set once a streamed 200 is committed."""
    last_heartbeat = 0.0

    def __init__(
        self, scope: Scope, proto: HTTPProtocol, endpoint: Endpoint, runtime: Runtime, id: str
    ) -> None:
        self.scope = scope
        self.proto = proto
        self.endpoint = endpoint
        self.runtime = runtime
        self.started = monotonic()
        self.task = asyncio.current_task()
        self.headers: ResponseHeaders = [("x-request-id", id)]

    def fail_exchange(self, error: UpstreamError) -> None:
        """Ends the attempt under way, unless it has just ended by itself."""
        if self.exchange is not None:
            connection, exchange = self.exchange
            connection.abandon(exchange, error)

    def note_first_output(self) -> None:
        if self.link is not None and self.link.backend.is_timed:
            self.link.backend_cells.note_latency(monotonic() - self.attempt_started)

    def answer(self, status: int, content_type: str, body: bytes) -> None:
        """Relays an upstream's whole answer."""
        if self.send is not None:
            self.send(data_event(orjson.dumps(nested_error(body))))
            return
        headers = self._served_headers(status)
        headers.append(("content-type", content_type))
        self.proto.response_bytes(status, headers, body)

    def refuse(self, refusal: Refusal) -> None:
        if self.send is not None:
            self.send(data_event(refusal_body(refusal)))
            return
        send_refusal(self.proto, refusal, [*self.headers, *self._route_header(), _REJECTED])

    def commit(self, status: int, headers: ResponseHeaders) -> Callable[[bytes], object]:
        """Begins a streamed answer, unless a heartbeat already has."""
        self.note_first_output()
        if self.send is None:
            stream = self.proto.response_stream(status, self._served_headers(status) + headers)
            # It queues at once; what it returns need not be awaited.
            self.send = stream.send_bytes
        return self.send

    def heartbeat(self) -> None:
        self.last_heartbeat = monotonic()
        if self.send is None:
            # No model has answered yet, so no header can say which one did.
            headers = [*self.headers, *self._route_header(), *EVENT_STREAM]
            self.send = self.proto.response_stream(200, headers).send_bytes
        self.send(HEARTBEAT)

    def _served_headers(self, status: int) -> ResponseHeaders:
        decision, link = self.decision, self.link
        assert decision is not None and link is not None
        if status >= 400:
            policy = _REJECTED
        elif decision.forced:
            policy = _FORCED
        else:
            policy = _ALLOWED if link.backend.model == decision.chain[0].name else _FALLBACK
        self.headers += (
            link.model_header,
            policy,
            ("x-fastproxy-route", header_text(decision.route or "")),
        )
        return self.headers

    def _route_header(self) -> ResponseHeaders:
        route = self.decision and self.decision.route
        return [("x-fastproxy-route", header_text(route))] if route else []


def send_refusal(proto: HTTPProtocol, refusal: Refusal, headers: ResponseHeaders) -> None:
    headers.append(JSON)
    if refusal.retry_after is not None:
        headers.append(retry_after_header(refusal.retry_after))
    if refusal.status == 401:
        headers.append(("www-authenticate", "Bearer"))
    proto.response_bytes(refusal.status, headers, refusal_body(refusal))


def retry_after_header(seconds: float) -> tuple[str, str]:
    return "retry-after", str(max(math.ceil(seconds), 1))
