"""Why an attempt failed, and whose fault that is. Nothing else decides it."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Final

import orjson

from fastproxy.dialects.answer.failures import (
    nested_error,
    quota_headers,
    read_error,
    retry_after_seconds,
    status_of,
)
from fastproxy.dialects.answer.wording import Words
from fastproxy.dialects.request.echoes import may_be_echo
from fastproxy.gateway.call import Call
from fastproxy.gateway.peers import Peer
from fastproxy.gateway.response.events import ErrorEvent
from fastproxy.gateway.response.relay import content_type_of
from fastproxy.gateway.response.writer import retry_after_header
from fastproxy.offload import HUGE_BYTES
from fastproxy.upstream.connection import Answer, Headers
from fastproxy.upstream.errors import (
    BrokenConnection,
    ConnectTimedOut,
    NoRoom,
    TooLarge,
    Unreachable,
    UpstreamError,
)

MISCONFIGURED_COOLDOWN_SECONDS: Final = 10.0
_OUR_LIMITS: Final = (TooLarge, NoRoom)
_JSON: Final = b"application/json"
_CRASHED: Final = 424
"""TGI's and Bedrock's status for a model that failed while it generated."""
_NO_CAPACITY: Final = 498
"""Groq's."""
_UNTOLD: Final = 502
"""Stands for the status of an error that came under a 200, and has no telling code."""


class Fault(Enum):
    """Whose fault a failure is, which decides what is worth trying next."""

    BACKEND = auto()
    """The backend failed, perhaps briefly. Try the others, then this one again."""
    RATE = auto()
    """A rate limit. As BACKEND, but another key may have room."""
    KEY = auto()
    """The provider refuses this key, or its account is empty."""
    SETUP = auto()
    """This backend can't serve this model."""
    DECLINED = auto()
    """This backend can't take this request, though another may."""
    WINDOW = auto()
    """The prompt is too long for this model, and a larger one may be tried."""
    REQUEST = auto()
    """The request itself is wrong, and would fail anywhere."""
    MIDWAY = auto()
    """The client already has part of the answer, and has been told."""


FAULTS_OF_A_REQUEST: Final = (Fault.DECLINED, Fault.WINDOW, Fault.REQUEST)


@dataclass
class Failure:
    fault: Fault
    peer: Peer
    error: UpstreamError | None = None
    """Set if the upstream gave no whole answer; the other fields are its answer."""
    status: int = 0
    content_type: str = "application/json"
    body: bytes = b""
    cooldown_seconds: float = 0.0
    words: Words | None = None
    headers: list[tuple[str, str]] = field(default_factory=list)
    """For the client, if this failure is the one that it is told of."""
    may_retry: bool = True
    is_blameless: bool = False
    """Whether the request caused it, or may have. Nothing is then held against the backend."""

    @property
    def counts_against_health(self) -> bool:
        if self.is_blameless or self.fault not in (Fault.BACKEND, Fault.MIDWAY):
            return False
        status = self.status or (self.error.status if self.error else 0)
        return status >= 500 or status == _CRASHED

    @property
    def is_of_the_server(self) -> bool:
        """Whether the server's other models would have failed as well."""
        return isinstance(self.error, Unreachable | ConnectTimedOut | BrokenConnection)

    @property
    def is_at_a_vanished_endpoint(self) -> bool:
        """When a fleet shrinks, many endpoints may be gone before a look-up shows it."""
        is_unsent = isinstance(self.error, Unreachable | ConnectTimedOut)
        return is_unsent and self.peer.backend.endpoint_address is not None

    @property
    def code(self) -> str:
        """For the ledger, which holds none of an upstream's words: they may quote the prompt."""
        if self.error is not None:
            return self.error.code
        is_overflow = self.is_blameless and self.words is not None and self.words.find("too_long")
        return "context_overflow" if is_overflow else f"upstream_{self.status}"

    def describe(self) -> str:
        return str(self.error or f"answered {self.status}")


def failure_from_error(call: Call, peer: Peer, error: UpstreamError) -> Failure:
    """For an exchange that ended without a whole answer."""
    if isinstance(error, ErrorEvent):
        return _failure_under_200(call, peer, error.body, {})
    if isinstance(error, _OUR_LIMITS):
        return Failure(Fault.REQUEST, peer, error, is_blameless=True)
    return Failure(Fault.BACKEND, peer, error)


def failure_midway(call: Call, peer: Peer, error: UpstreamError) -> Failure:
    """For an exchange that failed after some of its answer was passed on."""
    cause = failure_from_error(call, peer, error)
    return Failure(Fault.MIDWAY, peer, error, cause.status, is_blameless=cause.is_blameless)


def failure_from_answer(call: Call, peer: Peer, answer: Answer) -> Failure:
    """For an answer whose status or body is an error."""
    status, headers, body = answer
    if status < 300:
        return _failure_under_200(call, peer, body, headers)
    if status < 400:
        error = UpstreamError(f"answered {status}, and redirects are not followed")
        return Failure(Fault.SETUP, peer, error)
    if len(body) > HUGE_BYTES:  # It is kept, and searched for each of the provider's keys.
        body, headers = orjson.dumps(nested_error(body)), headers | {b"content-type": _JSON}
    failure = Failure(_fault_by_status(status), peer, None, status, content_type_of(headers), body)
    _weigh(call, failure, Words(read_error(body)), headers)
    return failure


def _failure_under_200(call: Call, peer: Peer, body: bytes, headers: Headers) -> Failure:
    error, words = nested_error(body), Words(read_error(body))
    status = status_of(error)
    fault = _fault_by_status(status)
    if status == _UNTOLD and (status := _status_by_words(words)) != _UNTOLD:
        fault = Fault.REQUEST  # As for a 400, its words must be weighed before they count.
    # It passed the upstream's first checks, so another backend may well take it.
    if fault is Fault.REQUEST:
        fault = Fault.DECLINED
    sent = orjson.dumps({**call.endpoint.dialect.error_envelope, **error})
    failure = Failure(fault, peer, status=status, body=sent)
    _weigh(call, failure, words, headers)
    return failure


def _status_by_words(words: Words) -> int:
    if words.find("no_credit", "no_capacity"):
        return 429
    if words.find("bad_key"):
        return 401
    if words.find("no_model"):
        return 404
    return 400 if words.find("too_long") or _blame_request(words) else _UNTOLD


def _fault_by_status(status: int) -> Fault:
    if status in (429, _NO_CAPACITY):
        return Fault.RATE
    if status >= 500 or status in (408, _CRASHED):
        return Fault.BACKEND
    return Fault.KEY if status in (401, 402, 403) else Fault.REQUEST


def _weigh(call: Call, failure: Failure, words: Words, headers: Headers) -> None:
    """Corrects the fault that the status suggests by the error's words and headers."""
    by_status, should_retry = failure.fault, headers.get(b"x-should-retry", b"").lower()
    failure.words = words
    failure.fault, evidence = _fault_by_words(call, failure, words)
    if failure.fault is Fault.REQUEST and should_retry == b"true":
        failure.fault = Fault.BACKEND

    is_wildcard = "*" in failure.peer.backend.model  # The model's name is then the client's too.
    if failure.fault in FAULTS_OF_A_REQUEST:
        failure.is_blameless = True
    elif by_status in FAULTS_OF_A_REQUEST:
        failure.is_blameless = (
            not evidence or is_wildcard or may_be_echo(evidence, words.text, call.body)
        )
    if not failure.is_blameless:
        is_setup = failure.fault is Fault.SETUP
        seconds = MISCONFIGURED_COOLDOWN_SECONDS if is_setup else retry_after_seconds(headers)
        # A 413 for tokens a minute is about this request's size, however long it says to wait.
        failure.cooldown_seconds = 0.0 if failure.status == 413 else seconds

    if failure.status >= 500 and failure.is_blameless:
        should_retry = should_retry or b"false"  # Or the client's SDK would try again.
    if should_retry in (b"true", b"false"):
        failure.may_retry = should_retry == b"true"
        failure.headers.append(("x-should-retry", should_retry.decode()))
    if failure.status == 429 or failure.fault is Fault.RATE:
        failure.headers += quota_headers(headers)
    if seconds := retry_after_seconds(headers):
        failure.headers.append(retry_after_header(seconds))


def _fault_by_words(call: Call, failure: Failure, words: Words) -> tuple[Fault, str]:
    """The fault, and the words by which it is the provider's."""
    fault, status = failure.fault, failure.status
    if status < 500 and (evidence := words.find("no_credit", "bad_key")):
        return Fault.KEY, evidence
    if fault in FAULTS_OF_A_REQUEST:
        if evidence := words.find("no_capacity"):
            return Fault.RATE, evidence
        if evidence := words.find("no_model"):
            # Under another status it may only mean that the client chose the wrong endpoint.
            return Fault.SETUP, evidence if status == 404 else ""
        if status == 404 and words.mention_a_missing_model():
            return Fault.SETUP, ""
    elif status not in (403, _CRASHED, 500, 501, 502):
        return fault, ""  # Only these are known to hide a fault of the request.
    if words.find("too_long"):
        return (Fault.WINDOW if call.runtime.retry.on_context_overflow else Fault.REQUEST), ""
    if fault in FAULTS_OF_A_REQUEST:
        return fault, ""
    has_code = status >= 500 and status_of(nested_error(failure.body)) in (400, 413, 422)
    return (Fault.DECLINED if has_code or _blame_request(words) else fault), ""


def _blame_request(words: Words) -> bool:
    return bool(words.find("bad_request", "cap_too_large") or words.refused_fields())
