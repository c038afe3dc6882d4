"""Stored responses: remembering which provider and key hold each, and finding them again."""

import asyncio
import logging
import re

from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.responses.writer import BRIDGED_PREFIX
from fastproxy.errors import OperatorError, Refusal
from fastproxy.gateway.call import Call, ConversationContext
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.peers import Key, Peer
from fastproxy.state.responses import ResponseLocation, location_name

log = logging.getLogger(__name__)

_is_response_id = re.compile(r"[\w-][\w.=:+-]{0,999}", re.ASCII).fullmatch
_running: set[asyncio.Task[None]] = set()
"""References to running tasks, which the event loop holds only weakly."""


async def find_location(
    call: Call, context: ConversationContext, sessions: SessionStore, response_id: str, param: str
) -> None:
    """`param` is where the request gave the id: `id` for the path, or else a field."""
    if response_id.startswith(BRIDGED_PREFIX):
        message = (
            "that response was bridged to a backend without Responses, and the bridge keeps "
            "no state; send the whole conversation in `input`"
        )
        raise Refusal(404 if param == "id" else 400, "bridge_is_stateless", message, param=param)
    location = None
    if _is_response_id(response_id):
        try:
            location = await sessions.find_location(location_name(call.caller.name, response_id))
        except OperatorError as error:
            raise Refusal(503, "unavailable", str(error), retry_after=1) from None
    if location is None:
        message = "you have no stored response of that id; the bridge to chat keeps no state"
        raise Refusal(404, "response_not_found", message, param=param)
    context.location, context.response_id = location, response_id
    call.facts.location = location.model, location.provider
    call.facts.location_endpoint = location.endpoint_address
    if param == "id":
        call.facts.model = location.model.replace("*", location.wildcard_match)
        call.facts.accesses_stored_response = True


async def remember_location(
    call: Call, peer: Peer, key: Key, usage: Usage | None, sessions: SessionStore
) -> None:
    """Records a response's location before its last bytes leave, ready for the next turn."""
    owner, backend = call.caller.name, peer.backend
    try:
        if call.endpoint.method == "DELETE" and call.conversation is not None:
            await sessions.remove_location(location_name(owner, call.conversation.response_id))
        elif usage and usage.response_id and call.body.get("store") is not False:
            location = ResponseLocation(
                backend.model,
                backend.provider,
                key.digest,
                call.facts.wildcard_match,
                backend.endpoint_address,
            )
            await sessions.add_location(location_name(owner, usage.response_id), location)
    except OperatorError as error:
        log.error("a stored response will not be found again: %s", error)


def remember_location_later(
    call: Call, peer: Peer, key: Key, usage: Usage, sessions: SessionStore
) -> None:
    """Records the location of a stream that was cut short, whose own task may be cancelled."""
    task = asyncio.create_task(remember_location(call, peer, key, usage, sessions))
    _running.add(task)
    task.add_done_callback(_running.discard)
