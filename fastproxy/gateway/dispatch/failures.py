"""Why an attempt failed, and whose fault that is."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Final

import orjson

from fastproxy.dialects.answer.failures import (
    names_unknown_model,
    nested_error,
    retry_after_seconds,
    says_prompt_too_long,
    status_of,
)
from fastproxy.gateway.call import Call
from fastproxy.gateway.peers import Peer
from fastproxy.gateway.response.events import ErrorEvent
from fastproxy.gateway.response.relay import content_type_of
from fastproxy.offload import HUGE_BYTES
from fastproxy.upstream.connection import Answer
from fastproxy.upstream.errors import ConnectTimedOut, NoRoom, TooLarge, Unreachable, UpstreamError

MISCONFIGURED_COOLDOWN_SECONDS: Final = 10.0
_OUR_LIMITS: Final = (TooLarge, NoRoom)
_JSON: Final = b"application/json"


class Fault(Enum):
    """Whose fault a failure is, which decides what is worth trying next."""

    BACKEND = auto()
    """The backend failed, perhaps briefly. Try the others, then this one again."""
    RATE = auto()
    """A rate limit. As BACKEND, but another key may have room."""
    KEY = auto()
    """The provider refuses this key."""
    SETUP = auto()
    """This backend can't serve this model."""
    WINDOW = auto()
    """The prompt is too long for this model, and a larger one may be tried."""
    REQUEST = auto()
    """The request itself is wrong, and would fail anywhere."""
    MIDWAY = auto()
    """The client already has part of the answer, and has been told."""


@dataclass
class Failure:
    fault: Fault
    peer: Peer
    error: UpstreamError | None = None
    """Set if the upstream gave no answer; the other fields are its answer."""
    status: int = 0
    content_type: str = "application/json"
    body: bytes = b""
    cooldown_seconds: float = 0.0

    @property
    def counts_against_health(self) -> bool:
        if self.fault not in (Fault.BACKEND, Fault.MIDWAY) or isinstance(self.error, _OUR_LIMITS):
            return False
        return (self.error.status if self.error else self.status) >= 500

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
        return "context_overflow" if says_prompt_too_long(self.body) else f"upstream_{self.status}"

    def describe(self) -> str:
        return str(self.error or f"answered {self.status}")


def failure_from_error(call: Call, peer: Peer, error: UpstreamError) -> Failure:
    """For an exchange that ended without a whole answer."""
    if isinstance(error, ErrorEvent):
        return _noting_overflow(call, _error_under_200(call, peer, error.body))
    return Failure(Fault.REQUEST if isinstance(error, _OUR_LIMITS) else Fault.BACKEND, peer, error)


def failure_from_answer(call: Call, peer: Peer, answer: Answer) -> Failure:
    """For an answer whose status or body is an error."""
    return _noting_overflow(call, _failure_with_status(call, peer, answer))


def _noting_overflow(call: Call, failure: Failure) -> Failure:
    is_overflow = failure.status in (400, 413, 422) and says_prompt_too_long(failure.body)
    if is_overflow and call.runtime.retry.on_context_overflow:
        failure.fault = Fault.WINDOW
    return failure


def _error_under_200(call: Call, peer: Peer, body: bytes) -> Failure:
    error = nested_error(body)
    sent = {**call.endpoint.dialect.error_envelope, **error}
    return Failure(Fault.BACKEND, peer, status=status_of(error), body=orjson.dumps(sent))


def _failure_with_status(call: Call, peer: Peer, answer: Answer) -> Failure:
    status, headers, body = answer
    if status < 300:
        return _error_under_200(call, peer, body)
    if status < 400:
        error = UpstreamError(f"answered {status}, and redirects are not followed")
        return Failure(Fault.SETUP, peer, error)
    if len(body) > HUGE_BYTES:  # It is kept, and searched for each of the provider's keys.
        body, headers = orjson.dumps(nested_error(body)), headers | {b"content-type": _JSON}
    cooldown_seconds = retry_after_seconds(headers)
    if status == 429:
        fault = Fault.RATE
    elif status >= 500 or status == 408:
        fault = Fault.BACKEND
    elif status in (401, 402, 403):
        fault = Fault.KEY
    elif status == 404 and names_unknown_model(body):
        # Under a wildcard the name is the client's, whose mistake must not start a cooldown.
        fault = Fault.SETUP
        cooldown_seconds = 0.0 if "*" in peer.backend.model else MISCONFIGURED_COOLDOWN_SECONDS
    else:
        fault, cooldown_seconds = Fault.REQUEST, 0.0
    return Failure(fault, peer, None, status, content_type_of(headers), body, cooldown_seconds)
