"""One try at one backend with one key."""

from asyncio import CancelledError
from dataclasses import dataclass
from enum import Enum, auto
from time import monotonic
from typing import Final

import orjson

from fastproxy.dialects.endpoints import Endpoint
from fastproxy.dialects.events import DONE_EVENT
from fastproxy.dialects.failures import (
    names_unknown_model,
    nested_error,
    opens_with_error,
    retry_after_seconds,
    says_prompt_too_long,
    status_of,
)
from fastproxy.dialects.translation import Translation
from fastproxy.dialects.usage import Usage
from fastproxy.gateway.call import JSON, Call
from fastproxy.gateway.links import Key, Link
from fastproxy.gateway.outgoing import prepare
from fastproxy.gateway.relay import AudioRelay, ErrorEvent, EventRelay, Relay, content_type_of
from fastproxy.gateway.soundness import is_json
from fastproxy.gateway.translating import TranslatingRelay, translated_answer
from fastproxy.upstream.connection import Answer
from fastproxy.upstream.errors import ClosedOnReuse, TooLarge, UpstreamError

MISCONFIGURED_REST_SECONDS: Final = 10.0


class Fault(Enum):
    """Whose fault a failure is, which decides what is worth trying next."""

    BACKEND = auto()
    """It may pass: other backends, then this one again."""
    RATE = auto()
    """As BACKEND, but another key may have room."""
    KEY = auto()
    SETUP = auto()
    """This backend can't serve this model."""
    WINDOW = auto()
    """The prompt is too long for this model, and a larger one may be tried."""
    REQUEST = auto()
    """It would fail anywhere."""
    MIDWAY = auto()
    """The client already has part of the answer, and has been told."""


@dataclass
class Failure:
    fault: Fault
    link: Link
    error: UpstreamError | None = None
    """Set if the upstream gave no answer; the other fields are its answer."""
    status: int = 0
    content_type: str = "application/json"
    body: bytes = b""
    rest_seconds: float = 0.0

    @property
    def is_sign_of_sickness(self) -> bool:
        if self.fault not in (Fault.BACKEND, Fault.MIDWAY) or isinstance(self.error, TooLarge):
            return False
        return (self.error.status if self.error else self.status) >= 500

    @property
    def code(self) -> str:
        """For the ledger, which holds none of an upstream's words: they may quote the prompt."""
        if self.error is not None:
            return self.error.code
        return "context_overflow" if says_prompt_too_long(self.body) else f"upstream_{self.status}"

    def describe(self) -> str:
        return str(self.error or f"answered {self.status}")


async def attempt(call: Call, link: Link, key: Key) -> Failure | None:
    """None means that the client has its whole answer."""
    endpoint, translation = call.endpoint, None
    if call.dialogue is None and endpoint in link.natives and not call.facts.filling:
        call.outgoing = None
        body = call.body.encode(link.edits)
        head = key.heads.get(endpoint) or link.make_head(key, endpoint)
    else:
        outgoing = prepare(call, link)
        link, endpoint, translation = outgoing.link, outgoing.endpoint, outgoing.translation
        body, head = outgoing.body, outgoing.head(call, key)
    head = b"%b%bcontent-type: %b\r\ncontent-length: %d\r\n\r\n" % (
        head,
        call.forwarded_headers,
        call.body.content_type,
        len(body),
    )
    call.link = link
    call.attempts += 1
    call.attempt_started = monotonic()
    relay = divert = None
    if (call.streams or endpoint.gives_audio) and (
        relay := _relay_for(call, endpoint, translation)
    ):
        call.relay, divert = relay, relay.divert
    error = None
    idle = link.pool.idle
    try:
        connection = idle.popitem()[0] if idle else None
        while True:
            try:
                connection = connection or await link.pool.connect(link.patience.connect)
                exchange = connection.send(head, body, call.runtime.max_response_bytes, divert)
                call.exchange = connection, exchange
                if call.watch is not None:
                    call.watch.reschedule()
                try:
                    answer = await exchange
                except CancelledError:
                    connection.abandon(exchange)
                    # The provider has read the prompt, and will charge for it.
                    call.usage = None if endpoint.is_free else Usage()
                    raise
            except ClosedOnReuse:
                connection = None  # A new connection can't fail this way, so this happens once.
                continue
            except UpstreamError as raised:
                error = raised.with_traceback(None)
            break

        if relay is not None and relay.is_chosen:
            error = relay.verdict(error)
            if relay.send is not None:
                await relay.close(error)
                return Failure(Fault.MIDWAY, link, error) if error else None
    finally:
        if relay is not None:
            if relay.send is not None:
                usage = call.usage = relay.usage()
                if usage.is_partial and usage.response_id and call.dialogue is not None:
                    call.dialogue.remember_unfinished(call, link, key)
            relay.release()
            call.relay = None
        call.exchange = None

    if error is not None:
        return _blame_the_window(call, _failure_without_status(call, link, error))
    status, headers, content = answer
    if status >= 300 or opens_with_error(content):
        return _blame_the_window(call, _failure_with_status(call, link, answer))
    if call.send is not None:
        return Failure(Fault.SETUP, link, UpstreamError("did not answer with a stream"))
    content_type = content_type_of(headers)
    if not endpoint.is_free:
        usage = Usage()
        if endpoint.generates_text and endpoint.grammar is not None:
            endpoint.grammar.note_answer(content, usage)
        else:
            usage.read(content)
        # Usage is read from an answer's end, so one that has it is whole, and needs no parsing.
        if usage.prompt is None and _is_rubbish(endpoint, content_type, content):
            return Failure(Fault.BACKEND, link, UpstreamError("gave an answer that is not JSON"))
        if translation is not None:
            try:
                content, content_type = translated_answer(call, translation, content, usage), JSON
            except UpstreamError as raised:
                return _failure_without_status(call, link, raised.with_traceback(None))
        call.usage = usage
        call.note_latency()
    call.status, call.content_type, call.last_bytes = status, content_type, content
    return None


def _is_rubbish(endpoint: Endpoint, content_type: str, content: bytes) -> bool:
    """Such as a proxy's sign-in page, or a body that was cut where its connection ended."""
    if not (endpoint.generates_text or content_type.startswith(JSON)):
        return content_type.startswith("text/html")
    # A whole stream under the wrong type is still of use to its client.
    return not (is_json(content) or content.endswith(DONE_EVENT))


def _relay_for(call: Call, upstream: Endpoint, translation: Translation | None) -> Relay | None:
    if call.streams and upstream.grammar is not None:
        if translation is not None:
            return TranslatingRelay(call, upstream.grammar, translation)
        return EventRelay(call, upstream.grammar)
    # Broken audio can only be signalled by cutting the connection, which HTTP/2 requests share.
    if upstream.gives_audio and call.scope.http_version == "1.1":
        return AudioRelay(call)
    return None


def _blame_the_window(call: Call, failure: Failure) -> Failure:
    is_overflow = failure.status in (400, 413, 422) and says_prompt_too_long(failure.body)
    if is_overflow and call.runtime.retry.on_context_overflow:
        failure.fault = Fault.WINDOW
    return failure


def _failure_without_status(call: Call, link: Link, error: UpstreamError) -> Failure:
    if isinstance(error, ErrorEvent):
        return _error_under_200(call, link, error.body)
    return Failure(Fault.REQUEST if isinstance(error, TooLarge) else Fault.BACKEND, link, error)


def _error_under_200(call: Call, link: Link, body: bytes) -> Failure:
    error = nested_error(body)
    sent = {"type": "error"} | error if call.endpoint.dialect == "messages" else error
    return Failure(Fault.BACKEND, link, status=status_of(error), body=orjson.dumps(sent))


def _failure_with_status(call: Call, link: Link, answer: Answer) -> Failure:
    status, headers, body = answer
    if status < 300:
        return _error_under_200(call, link, body)
    if status < 400:
        error = UpstreamError(f"answered {status}, and redirects are not followed")
        return Failure(Fault.SETUP, link, error)
    rest_seconds = retry_after_seconds(headers)
    if status == 429:
        fault = Fault.RATE
    elif status >= 500 or status == 408:
        fault = Fault.BACKEND
    elif status in (401, 402, 403):
        fault = Fault.KEY
    elif status == 404 and names_unknown_model(body):
        # Under a wildcard the name is the client's, and its mistake must not rest the backend.
        fault = Fault.SETUP
        rest_seconds = 0.0 if "*" in link.backend.model else MISCONFIGURED_REST_SECONDS
    else:
        fault, rest_seconds = Fault.REQUEST, 0.0
    return Failure(fault, link, None, status, content_type_of(headers), body, rest_seconds)
