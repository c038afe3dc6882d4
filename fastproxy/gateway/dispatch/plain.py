"""Reading an answer that came whole, and not as a stream."""

from fastproxy.dialects.answer.failures import opens_with_error
from fastproxy.dialects.answer.usage import Usage, unknown_usage
from fastproxy.dialects.endpoints import Endpoint
from fastproxy.dialects.translation import Translation
from fastproxy.gateway.call import Call
from fastproxy.gateway.dispatch.failures import (
    Failure,
    Fault,
    failure_from_answer,
    failure_from_error,
)
from fastproxy.gateway.peers import Peer
from fastproxy.gateway.response.relay import content_type_of
from fastproxy.gateway.response.translating import translated_answer
from fastproxy.gateway.response.validation import is_malformed
from fastproxy.gateway.response.writer import JSON
from fastproxy.upstream.connection import Answer
from fastproxy.upstream.errors import UpstreamError


def read_plain_answer(
    call: Call, peer: Peer, answer: Answer, endpoint: Endpoint, translation: Translation | None
) -> tuple[Usage | None, Failure | tuple[str, bytes]]:
    """What is to be paid for, if anything, and the type and body for the client."""
    status, headers, content = answer
    if status >= 300:
        return None, failure_from_answer(call, peer, answer)
    usage = None if endpoint.is_free else _usage_in(content, call, peer, endpoint)
    if not content.startswith(b'{"id"') and opens_with_error(content):
        return _if_charged(usage), failure_from_answer(call, peer, answer)
    if call.response.send is not None:
        error = UpstreamError("did not answer with a stream")
        return _if_charged(usage), Failure(Fault.SETUP, peer, error)
    content_type = content_type_of(headers)
    if usage is None:
        return None, (content_type, content)
    # Usage is read from an answer's end, so an answer that has it is whole.
    if usage.prompt is None and is_malformed(endpoint, content_type, content):
        # A proxy's page costs nothing, and an answer that was cut off has been paid for.
        owed = unknown_usage() if content[:100].lstrip().startswith(b"{") else None
        return owed, Failure(Fault.BACKEND, peer, UpstreamError("gave an answer that is not JSON"))
    if translation is None:
        return usage, (content_type, content)
    completed, max_bytes = (
        usage.completed(call.facts.prompt_tokens or 0),
        call.runtime.max_response_bytes,
    )
    try:
        return usage, (JSON, translated_answer(translation, content, completed, max_bytes))
    except UpstreamError as raised:
        return _if_charged(usage), failure_from_error(call, peer, raised.with_traceback(None))


def _usage_in(content: bytes, call: Call, peer: Peer, endpoint: Endpoint) -> Usage:
    usage = Usage()
    if endpoint.generates_text and endpoint.grammar is not None:
        endpoint.grammar.note_answer(content, usage)
    else:
        usage.read(content)
    if peer.backend.price_for(call.facts.wildcard_match).has_extras:
        usage.read_outside_usage(content)
    return usage


def _if_charged(usage: Usage | None) -> Usage | None:
    """For an answer that is of no use: it is charged if it says so, or holds output."""
    is_charged = usage is not None and (usage.is_reported() or usage.guessed_completion > 0)
    return usage if is_charged else None
