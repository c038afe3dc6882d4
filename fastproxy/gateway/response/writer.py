"""Everything that is said to a request's client."""

import math
from time import monotonic
from typing import Final

from fastproxy.dialects.dialect import Dialect
from fastproxy.errors import Refusal
from fastproxy.gateway.server.downstream import Downstream, ResponseHeaders, Send

JSON: Final = "application/json"
EVENT_STREAM: Final = [
    ("content-type", "text/event-stream; charset=utf-8"),
    ("cache-control", "no-cache"),
    ("x-accel-buffering", "no"),
]


class ResponseWriter:
    """A request's response. Its last bytes wait for `finish`, so that its row is written first."""

    __slots__ = (
        *("_dialect", "_downstream", "content_type", "error", "first_output", "headers"),
        *("last_bytes", "last_heartbeat", "refusal", "send", "status"),
    )

    def __init__(self, downstream: Downstream, dialect: Dialect, request_id: str) -> None:
        self._downstream = downstream
        self._dialect = dialect
        self.headers: ResponseHeaders = [("x-request-id", request_id)]
        if (name := dialect.request_id_header) is not None:
            self.headers.append((name, request_id))
        self.status = 200
        """For the ledger. A stream that fails has already sent 200 to its client."""
        self.error: str | None = None
        """The error code, for the ledger."""
        self.refusal: tuple[str, str, str | None] | None = None
        """Its code, message and parameter. The exception would keep the request's frames alive."""
        self.content_type = JSON
        self.last_bytes = b""
        """A plain answer's whole body, or the end of a stream."""
        self.send: Send | None = None
        """Set once a stream's headers have been sent."""
        self.first_output = self.last_heartbeat = 0.0

    def begin_output(self, status: int, headers: ResponseHeaders) -> Send:
        """Begins the stream with these further headers, unless a heartbeat has begun it."""
        self.first_output = monotonic()
        if self.send is None:
            self.send = self._downstream.begin_stream(status, self.headers + headers)
        return self.send

    def heartbeat(self, headers: ResponseHeaders) -> None:
        self.last_heartbeat = monotonic()
        if self.send is None:
            self.send = self._downstream.begin_stream(200, self.headers + headers + EVENT_STREAM)
        self.send(self._dialect.heartbeat)

    def fail(
        self, status: int, code: str, content_type: str, body: bytes, sent_last: bytes = b""
    ) -> None:
        """Ends with an error body, or an error event. `sent_last` ends the stream so far."""
        self.status, self.error, self.content_type = status, code, content_type
        self.last_bytes = body if self.send is None else self._dialect.error_event(body, sent_last)

    def refuse(self, refusal: Refusal, sent_last: bytes = b"") -> None:
        body = self._dialect.refusal_body(refusal)
        self.fail(refusal.status, refusal.code, JSON, body, sent_last)
        self.refusal = refusal.code, refusal.message, refusal.param
        self.headers += refusal_headers(refusal)

    def finish(self) -> None:
        if self.send is None:
            self.headers.append(("content-type", self.content_type))
            self._downstream.respond(self.status, self.headers, self.last_bytes)
            return
        if self.last_bytes:
            self.send(self.last_bytes)
        self.send = None
        self._downstream.end_stream()


def refusal_headers(refusal: Refusal) -> ResponseHeaders:
    if refusal.retry_after is not None:
        return [retry_after_header(refusal.retry_after)]
    return [("www-authenticate", "Bearer")] if refusal.status == 401 else []


def retry_after_header(seconds: float) -> tuple[str, str]:
    return "retry-after", str(max(math.ceil(seconds), 1))
