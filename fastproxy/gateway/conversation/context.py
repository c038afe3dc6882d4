"""Reading a request's conversation context."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode

from fastproxy.dialects.dialect import Dialect
from fastproxy.dialects.endpoints import CHAT, RESPONSES, STORED_PREFIX
from fastproxy.dialects.request.body import wrong_type
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.references import References, find_references
from fastproxy.errors import OperatorError, Refusal
from fastproxy.gateway.call import Call, ConversationContext
from fastproxy.gateway.conversation.permissions import note_offers
from fastproxy.gateway.conversation.responses import find_container, find_items, find_location
from fastproxy.gateway.conversation.signatures import Signatures, find_origins, read_signatures
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.conversation.stored import expand_request, serve_stored
from fastproxy.gateway.outcome import Outcome
from fastproxy.services.inference.threads import read_off_loop
from fastproxy.state.responses import location_name

_is_credential = re.compile(r"key|token|auth|secret").search
_PASSED_QUERY = ("beta", "include", "include[]")


async def read_context(call: Call, sessions: SessionStore) -> Outcome:
    """`ANSWERED` if the request is for a response that the gateway itself keeps."""
    context = call.conversation = call.conversation or ConversationContext()
    endpoint, headers = call.endpoint, call.downstream.headers
    if prefix := endpoint.dialect.header_prefix:
        context.dialect_headers = [
            (name, value)
            for name, value in headers.items()
            if name.startswith(prefix) and not _is_credential(name)
        ]
    elif "anthropic-beta" in headers:  # For a request that is translated to Messages.
        context.dialect_headers = [h for h in headers.items() if h[0] == "anthropic-beta"]
    if query := call.downstream.query:
        context.query = urlencode([pair for pair in parse_qsl(query) if pair[0] in _PASSED_QUERY])
    try:
        if endpoint.method != "POST":
            return await _read_access(call, context, sessions)
        signatures, references = await _read_turns(call)
        if endpoint is RESPONSES and call.runtime.config.responses.store:
            previous = _previous_response(call)
            if await expand_request(call, context, sessions.conversations, previous, references):
                signatures, references = await _read_turns(call)
        await find_origins(call, context, sessions, signatures)
        if endpoint is not CHAT:
            note_offers(call, context, references.tools)
            context.required += references.added_tools
            if endpoint is RESPONSES:
                await _bind_responses(call, context, sessions, references)
            elif call.body.has_any(("thread", "container")):
                await _bind_messages(call, context, sessions)
    except OperatorError as error:
        raise Refusal(503, "unavailable", str(error), retry_after=1) from None
    return Outcome.CONTINUE


async def expand_ahead(call: Call, sessions: SessionStore) -> None:
    """Writes out the stored turns that a Responses request names, ahead of `read_context`."""
    context = call.conversation = ConversationContext()
    previous, references = _previous_response(call), (await _read_turns(call))[1]
    try:
        await expand_request(call, context, sessions.conversations, previous, references)
    except OperatorError as error:
        raise Refusal(503, "unavailable", str(error), retry_after=1) from None


async def _read_turns(call: Call) -> tuple[Signatures, References]:
    body, dialect = call.body, call.endpoint.dialect
    assert isinstance(body, JsonBody)
    if body.is_large and body.tape is None:
        return await read_off_loop(body, _read, body, dialect)
    return _read(body, dialect)


def _read(body: JsonBody, dialect: Dialect) -> tuple[Signatures, References]:
    is_chat = dialect is CHAT.dialect
    references = References() if is_chat else find_references(body, dialect.turns_field)
    return read_signatures(body, dialect), references


async def _read_access(call: Call, context: ConversationContext, sessions: SessionStore) -> Outcome:
    if ("stream", "true") in parse_qsl(call.downstream.query):
        raise Refusal(400, "invalid_field", "a stored response can't be streamed again")
    response_id = call.downstream.path.removeprefix(STORED_PREFIX)
    stores = call.runtime.config.responses.store
    if stores and await serve_stored(call, sessions.conversations, response_id):
        # A backend that speaks Responses itself has a copy to delete as well.
        name = location_name(call.caller.name, response_id)
        if call.endpoint.method == "GET" or await sessions.find_location(name) is None:
            context.is_answered = True
            return Outcome.ANSWERED
    await find_location(call, context, sessions, response_id, "id")
    return Outcome.CONTINUE


def _previous_response(call: Call) -> str | None:
    previous = call.body.get("previous_response_id")
    if previous is not None and not isinstance(previous, str):
        raise wrong_type("previous_response_id", "a string")
    return previous


async def _bind_responses(
    call: Call, context: ConversationContext, sessions: SessionStore, references: References
) -> None:
    body = call.body
    if references.items or references.reasoning:
        await find_items(call, context, sessions, references)
    if (previous := _previous_response(call)) is not None:
        await find_location(call, context, sessions, previous, "previous_response_id")
    if body.size_of("prompt") > len("null"):
        context.required.append("prompt")
    if call.runtime.config.responses.store and body.get("store") in (None, True):
        # A conversation of which a provider holds a part is for that provider to keep.
        is_whole = previous is None and not references.items and not body.get("conversation")
        context.is_kept = is_whole


async def _bind_messages(call: Call, context: ConversationContext, sessions: SessionStore) -> None:
    if thread := _object(call, "thread"):
        call.facts.no_cache = True
        if thread.get("type") != "create" or "previous_message_id" in thread:
            if not isinstance(previous := thread.get("previous_message_id"), str):
                raise wrong_type("thread", "of type `create`, or have a `previous_message_id`")
            await find_location(call, context, sessions, previous, "thread")
    container = call.body.get("container")
    container = {"id": container} if isinstance(container, str) else _object(call, "container")
    name, skills = container.get("id") or "", container.get("skills") or []
    if not isinstance(name, str):
        raise wrong_type("container", "an id, or an object with one")
    is_own = not name or await find_container(call, context, sessions, name)
    if not (is_own and isinstance(skills, list) and all(map(_is_anthropics, skills))):
        context.required.append("container")


def _object(call: Call, name: str) -> dict[str, Any]:
    value = call.body.get(name)
    if value is not None and not isinstance(value, dict):
        raise wrong_type(name, "an object")
    return value or {}


def _is_anthropics(skill: object) -> bool:
    return isinstance(skill, dict) and skill.get("type") == "anthropic"
