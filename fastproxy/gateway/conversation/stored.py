"""A request's part in the conversations that the bridge keeps, with `responses.store`."""

import asyncio
import logging
from dataclasses import replace

import msgspec

from fastproxy.config.schema import Responses
from fastproxy.dialects.answer.sse import read_event
from fastproxy.dialects.answer.turn import Writer
from fastproxy.dialects.request.fields import Json
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.references import References
from fastproxy.dialects.responses.writer import ResponsesWriter
from fastproxy.dialects.translation import Translation
from fastproxy.errors import OperatorError, Refusal
from fastproxy.gateway.admission.reading import read_again
from fastproxy.gateway.call import Call, ConversationContext
from fastproxy.offload import LARGE_BYTES, off_loop
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.services.conversations import Conversations

SWEEP_SECONDS = 5

_problems = RateLimitedLog(logging.getLogger(__name__), logging.ERROR)


class _LastEvent(msgspec.Struct):
    response: msgspec.Raw


async def expand_request(
    call: Call,
    context: ConversationContext,
    conversations: Conversations,
    previous: str | None,
    references: References,
) -> bool:
    """Writes out the stored turns that a request names, and reads it again. False if none is."""
    body, runtime = call.body, call.runtime
    assert isinstance(body, JsonBody)
    expansion = await conversations.expand(
        call.caller.name,
        body,
        previous,
        references.items,
        runtime.config.responses,
        runtime.max_request_bytes,
    )
    if expansion is None:
        return False
    call.downstream.reserve(max(len(expansion.body) - body.size, 0))
    context.was_private |= expansion.is_private
    await read_again(call, expansion.body, "")
    context.is_expanded = call.facts.no_cache = True
    if previous in expansion.found:
        context.previous_response_id = previous
    return True


def take_state(call: Call, request: Json) -> Json:
    """Takes `store` out of a request for the bridge. Returns what the answer is to say of it."""
    context = call.conversation
    if context is None or not (context.is_kept or context.is_expanded):
        return {}
    if context.is_kept:
        request.pop("store", None)
    return {"store": context.is_kept, "previous_response_id": context.previous_response_id}


def with_state(translation: Translation, state: Json) -> Translation:
    def new_writer() -> Writer:
        writer = translation.new_writer()
        assert isinstance(writer, ResponsesWriter)
        writer.repeat(state)
        return writer

    return replace(translation, new_writer=new_writer)


async def serve_stored(call: Call, conversations: Conversations, response_id: str) -> bool:
    """Readies the answer to a GET or a DELETE. False if the gateway does not keep that response."""
    owner = call.caller.name
    response = await conversations.find(owner, response_id, call.runtime.config.responses)
    if response is None:
        return False
    if call.endpoint.method == "DELETE":
        await conversations.delete(owner, response)
        response = msgspec.json.encode({"id": response_id, "object": "response", "deleted": True})
    else:
        call.downstream.reserve(len(response))
    call.response.last_bytes = response
    return True


async def keep_turn(call: Call, conversations: Conversations) -> None:
    """Stores a finished answer before its last bytes leave, ready for the next turn."""
    body, config, facts = call.body, call.runtime.config, call.facts
    assert isinstance(body, JsonBody)
    project = config.projects.get(facts.project or "")
    is_private = any(each and each.local_only for each in (facts.classified, project))
    response = call.response.last_bytes
    try:
        if call.response.send is not None:
            is_large = len(response) > LARGE_BYTES
            response = (
                await off_loop(len(response), _response_in, response)
                if is_large
                else _response_in(response)
            )
        await conversations.keep(call.caller.name, body, response, is_private, config.responses)
    except OperatorError as error:
        _problems.write("a response was not stored", error)
    except (msgspec.DecodeError, RecursionError, Refusal):
        _problems.write("a response was not stored, since it or its request could not be read")


def _response_in(ending: bytes) -> bytes:
    """A stream's last event holds the whole response."""
    start = ending.rfind(b"\n\n", 0, len(ending) - 2) + 1
    return bytes(msgspec.json.decode(read_event(ending[start:])[1], type=_LastEvent).response)


class Sweeper:
    """Deletes expired conversations, those from before `responses.store` was turned off too."""

    def __init__(self, conversations: Conversations) -> None:
        self._conversations = conversations
        self._may_hold_some = True
        self._task: asyncio.Task[None] | None = None

    def start(self, settings: Responses) -> None:
        if (settings.store or self._may_hold_some) and (self._task is None or self._task.done()):
            self._task = asyncio.create_task(self._sweep(settings))

    async def _sweep(self, settings: Responses) -> None:
        try:
            self._may_hold_some = await self._conversations.sweep(settings) or settings.store
        except OperatorError as error:
            _problems.write("expired conversations were not deleted", error)
