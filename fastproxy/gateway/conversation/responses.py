"""State that a provider holds: remembering whose it is and where, and finding it again.

That is a stored response and its items, or in Messages a thread and a container.
"""

import asyncio
import logging
import re
from collections.abc import Iterable

from msgspec.structs import replace

from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.endpoints import MESSAGES, RESPONSES
from fastproxy.dialects.request.references import References
from fastproxy.dialects.responses.to_chat import CURES
from fastproxy.dialects.responses.writer import BRIDGED_PREFIX
from fastproxy.errors import OperatorError, Refusal
from fastproxy.gateway.call import Call, ConversationContext
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.conversation.stored import keep_turn
from fastproxy.gateway.peers import Key, Peer
from fastproxy.routing.balancing.origins import origin_of
from fastproxy.state.responses import ResponseLocation, location_name, part_name

log = logging.getLogger(__name__)

_is_id = re.compile(r"[\w-][\w.=:+-]{0,999}", re.ASCII).fullmatch
_running: set[asyncio.Task[None]] = set()
"""References to running tasks, which the event loop holds only weakly."""


async def find_location(
    call: Call, context: ConversationContext, sessions: SessionStore, response_id: str, param: str
) -> None:
    """`param` is where the request gave the id: `id` for the path, or else a field."""
    if response_id.startswith(BRIDGED_PREFIX) and not call.runtime.config.responses.store:
        message = f"that response was bridged to a backend without Responses, and {CURES}"
        raise Refusal(404 if param == "id" else 400, "bridge_is_stateless", message, param=param)
    location = None
    if _is_id(response_id):
        location = await sessions.find_location(location_name(call.caller.name, response_id))
    if location is None:
        raise _not_found("thread" if param == "thread" else "stored response", param)
    context.location, context.response_id = location, response_id
    call.facts.location = location.model, location.provider
    call.facts.location_endpoint = location.endpoint_address
    call.facts.location_param = param
    if param == "id":
        call.facts.model = location.model.replace("*", location.wildcard_match)
        call.facts.accesses_stored_response = True


async def find_items(
    call: Call, context: ConversationContext, sessions: SessionStore, references: References
) -> None:
    """An unknown item is left to the provider, unless the gateway would have kept it."""
    named = references.items.values()
    own = await _find_own(call, sessions, [*references.reasoning, *named], "item", "input")
    if call.runtime.config.responses.store and not own.keys() >= set(named):
        raise _not_found("stored item", "input")
    if held := [own[name] for name in named if name in own]:
        _lead_with(held[-1], call, context)


async def find_container(
    call: Call, context: ConversationContext, sessions: SessionStore, name: str
) -> bool:
    """Whether the container is known to be the caller's."""
    own = await _find_own(call, sessions, [name], "container", "container")
    for location in own.values():
        _lead_with(location, call, context)
    return bool(own)


async def _find_own(
    call: Call, sessions: SessionStore, ids: Iterable[str], kind: str, param: str
) -> dict[str, ResponseLocation]:
    """The locations that are known. Raises `Refusal` if any is another principal's."""
    names = {part_name(each): each for each in ids if _is_id(each)}
    found = await sessions.find_locations(list(names))
    if any(location.owner != call.caller.name for location in found.values()):
        raise _not_found(f"stored {kind}", param)
    return {names[name]: location for name, location in found.items()}


def _lead_with(location: ResponseLocation, call: Call, context: ConversationContext) -> None:
    """Others may follow, since two providers can be one account."""
    context.location = context.location or location
    call.facts.signed_by = origin_of(location.provider, location.model)
    call.facts.no_cache = True


def _not_found(what: str, param: str) -> Refusal:
    message = f"you have no {what} of that id; it may have expired, or never have been stored"
    return Refusal(404, "response_not_found", message, param=param)


async def remember_answer(
    call: Call, peer: Peer, key: Key, usage: Usage | None, sessions: SessionStore
) -> None:
    """Records what the next turn may name, before this answer's last bytes leave."""
    context, is_native = call.conversation, call.endpoint in peer.natives
    if context is None:
        return
    if is_native:
        await _remember_location(call, peer, key, usage, sessions)
    # A conversation that began at the bridge stays the gateway's, wherever its later turns go.
    if context.is_kept and (context.is_expanded or not is_native) and not call.response.error:
        await keep_turn(call, sessions.conversations)


def remember_location_later(
    call: Call, peer: Peer, key: Key, usage: Usage, sessions: SessionStore
) -> None:
    """Records the location of a stream that was cut short, whose own task may be cancelled."""
    if call.endpoint in peer.natives:
        task = asyncio.create_task(_remember_location(call, peer, key, usage, sessions))
        _running.add(task)
        task.add_done_callback(_running.discard)


async def _remember_location(
    call: Call, peer: Peer, key: Key, usage: Usage | None, sessions: SessionStore
) -> None:
    try:
        if call.endpoint.method == "DELETE" and call.conversation is not None:
            name = location_name(call.caller.name, call.conversation.response_id)
            await sessions.remove_location(name)
        elif usage and (locations := _locations(call, peer, key, usage)):
            await sessions.add_locations(locations)
    except OperatorError as error:
        log.error("a stored response will not be found again: %s", error)


def _locations(call: Call, peer: Peer, key: Key, usage: Usage) -> dict[str, ResponseLocation]:
    if call.endpoint is MESSAGES:
        is_stored, parts = bool(call.body.get("thread")), usage.stored_ids
    else:
        is_stored = call.endpoint is RESPONSES and call.body.get("store") is not False
        parts = usage.stored_ids if is_stored else ()
    if not (is_stored or parts):
        return {}
    owner, backend = call.caller.name, peer.backend
    location = ResponseLocation(
        backend.model,
        backend.provider,
        key.digest,
        call.facts.wildcard_match,
        backend.endpoint_address,
    )
    names = [part_name(each) for each in parts if _is_id(each)]
    locations = dict.fromkeys(names, replace(location, owner=owner))
    if is_stored and usage.response_id:
        locations[location_name(owner, usage.response_id)] = location
    return locations
