"""One request: who asked for what, and what was decided."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from urllib.parse import quote

from fastproxy.dialects.endpoints import Endpoint
from fastproxy.dialects.request.amendment import Amendment
from fastproxy.dialects.request.body import Body
from fastproxy.errors import Refusal
from fastproxy.gateway.hooked import HookState
from fastproxy.gateway.peers import Peer, header_text
from fastproxy.gateway.response.recorder import Recorder
from fastproxy.gateway.response.writer import JSON, ResponseWriter
from fastproxy.gateway.runtime import Runtime
from fastproxy.gateway.server.downstream import Downstream, ResponseHeaders, Send
from fastproxy.routing.callers import Caller
from fastproxy.routing.catalog import Backend, Model
from fastproxy.routing.decide import Decision
from fastproxy.services.budgets.end_user_limits import EndUser
from fastproxy.services.budgets.payers import Payer
from fastproxy.services.inference.facts import RequestFacts
from fastproxy.state.leases import Lease
from fastproxy.state.responses import ResponseLocation
from fastproxy.state.row import Row


class CacheKey:
    """What identifies a request to the cache. Only a request that may be cached has one."""

    __slots__ = ("digest", "partition", "question")

    def __init__(self, digest: bytes) -> None:
        self.digest = digest
        """Covers everything but the model, which is not known until one has answered."""
        self.partition = b""
        """For the semantic cache: a digest of everything but the model and `question`."""
        self.question = ""


class ConversationContext:
    """What a request carries from earlier turns, and in its own dialect's headers."""

    __slots__ = (
        *("dialect_headers", "guarded_tools", "is_answered", "is_expanded", "is_kept", "location"),
        *("offered", "origins", "previous_response_id", "query", "required", "response_id"),
        "was_private",
    )

    def __init__(self) -> None:
        self.dialect_headers: list[tuple[str, str]] = []
        self.query = ""
        """The part of the client's query string that is passed upstream."""
        self.origins: dict[str, int] = {}
        """For each reasoning signature in the request, the backend that made it."""
        self.response_id = ""
        """The stored response that the request names, if any."""
        self.location: ResponseLocation | None = None
        """Where that response is stored."""

        # What needs a provider's `allow_params`.
        self.offered: list[str] = []
        """The fields, headers and kinds of tool that are otherwise left out."""
        self.required: list[str] = []
        """Those without which the request can't go to that provider."""
        self.guarded_tools: dict[int, str] = {}

        # With `responses.store`.
        self.is_expanded = False
        """Whether stored turns have been written out in the request."""
        self.was_private = False
        """Whether any of them was private."""
        self.previous_response_id: str | None = None
        """The field that they replaced."""
        self.is_kept = False
        """Whether the gateway may store this turn."""
        self.is_answered = False
        """Whether the gateway has read or deleted a response of its own, with no routing."""


@dataclass
class LeaseWait:
    """A request's wait for this node to lease more of a cluster's budget or rate."""

    began: float
    last_look: float
    asked: tuple[Lease, int] | None = None


@dataclass
class Trial:
    """Where a request counts in a rollout: in which step, on which side, in which group."""

    stage: int
    side: int
    group: int


class Call:
    """A request from its arrival to its row. Each try at an upstream is a separate `Attempt`."""

    __slots__ = (
        "amendments",
        *("body", "cache", "cache_key", "cached_model", "caller", "conversation", "counted"),
        *("decision", "downstream", "dropped", "endpoint", "facts", "forwarded_headers"),
        *("has_expired", "hides_usage", "id", "is_ordinary", "is_read", "lease_wait", "payer"),
        *("peer", "queued_at", "recorder", "reschedule", "response", "runtime", "started"),
        *("is_confirmed", "is_hedged", "redecisions", "requests_left", "streams", "has_copies"),
        *("end_user", "hooked", "original", "trial"),
    )

    # Set by authentication.
    caller: Caller
    payer: Payer
    # Set by reading, along with `is_read`.
    body: Body
    facts: RequestFacts
    is_ordinary: bool
    """Whether no header needs a closer look."""
    # Set by a cache hit, along with `cache`.
    cached_model: Model

    def __init__(
        self, downstream: Downstream, endpoint: Endpoint, runtime: Runtime, id: str
    ) -> None:
        self.id = id
        self.downstream = downstream
        self.response = ResponseWriter(downstream, endpoint.dialect, id)
        self.endpoint = endpoint
        self.runtime = runtime
        self.started = monotonic()
        self.reschedule: Callable[[], None] | None = None
        """Tells the request's timer, once it has one, that a deadline has come nearer."""
        self.has_expired = False
        """Whether the request was cancelled because its body took too long."""

        self.is_read = False
        self.has_copies = False
        """Whether a rewritten copy of a large body has been counted in the buffers."""
        self.streams = False
        """Whether the client asked for events."""
        self.hides_usage = False
        """Whether the usage chunk is one that only the gateway asked for."""
        self.forwarded_headers = b""
        self.conversation: ConversationContext | None = None

        self.end_user: EndUser | None = None
        self.hooked: HookState | None = None
        """Set if any hook covers it."""
        self.trial: Trial | None = None
        self.original: Row | None = None
        """For a shadow, the row of the request that it copies."""
        self.decision: Decision | None = None
        self.counted: tuple[int, int] | None = None
        """The second in which the rate limits counted it, and how many tokens."""
        self.requests_left: tuple[int, int] | None = None
        """What was left of its tightest request rate, and that rate; until `is_confirmed`."""
        self.is_confirmed = False
        """Whether it has passed all of its rate limits."""
        self.redecisions = 0
        self.lease_wait: LeaseWait | None = None
        self.queued_at = 0.0
        self.is_hedged = False
        self.amendments: dict[Backend, Amendment] | None = None
        """What each backend's refusals of this request have shown that it needs."""

        self.cache_key: CacheKey | None = None
        self.recorder: Recorder | None = None
        self.cache: str | None = None
        """`hit` or `semantic`, if the answer is from the cache."""
        self.peer: Peer | None = None
        """The backend that the response's headers and the row name."""
        self.dropped: list[str] | None = None
        """The fields that were left out or changed for `peer`."""

    def choices(self) -> int:
        """How many answers the request asks for."""
        try:
            return max(int(self.body.get("n") or 1), 1)
        except (ValueError, TypeError, Refusal):
            return 1

    def result(self) -> str:
        """The value of `x-fastproxy-policy`, and of the row's `result`."""
        decision, peer = self.decision, self.peer
        if decision is None and self.conversation is not None and self.conversation.is_answered:
            return "allowed"
        if self.response.error is not None or decision is None:
            return "rejected"
        if peer is None and self.cache is None:
            return "rejected"
        if decision.forced:
            return "forced"
        if peer is None:
            return "cached"
        if peer.backend.model != decision.chain[0].name:
            return "fallback"
        return "degraded" if decision.degraded else "allowed"

    def begin_output(self, status: int, headers: ResponseHeaders) -> Send:
        """Begins a streamed answer. The content type is the first of `headers`."""
        if self.response.send is None:
            self._add_routing_headers()
        send = self.response.begin_output(status, headers)
        if self.hooked is not None and self.original is None:
            send = self.hooked.recording(send, self.endpoint, self.downstream)
        if self.cache_key is None:
            return send
        self.recorder = Recorder(headers[0][1])
        return self.recorder.recording(send)

    def heartbeat(self) -> None:
        # No model has answered yet, so no header can say which one did.
        route = self.decision and self.decision.route
        self.response.heartbeat([("x-fastproxy-route", header_text(route or ""))])

    def relay_error(
        self, peer: Peer, status: int, code: str, content_type: str, body: bytes, sent_last: bytes
    ) -> None:
        """Answers with an upstream's own error, in the client's dialect."""
        body = peer.redact(body)
        if self.endpoint not in peer.natives:
            content_type, body = JSON, self.endpoint.dialect.translated_error(status, body)
        self.response.fail(status, code, content_type, body, sent_last)

    def finish(self) -> None:
        if self.response.send is None:
            self._add_routing_headers()
        self.response.finish()

    def _add_routing_headers(self) -> None:
        headers = self.response.headers
        headers.append(("x-fastproxy-policy", self.result()))
        if self.peer is not None:
            headers.append(self.peer.model_header)
            dropped = self.dropped
            if self.conversation is not None and self.conversation.offered:
                withheld = [n for n in self.conversation.offered if n not in self.peer.allowed]
                dropped = list(dict.fromkeys([*(dropped or ()), *withheld]))
            if dropped:
                names = ", ".join(dropped)[:1000]
                headers.append(("x-fastproxy-dropped", quote(names, safe=", ")))
        if self.decision is not None and (route := self.decision.route):
            headers.append(("x-fastproxy-route", header_text(route)))
