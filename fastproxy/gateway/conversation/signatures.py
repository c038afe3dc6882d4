"""Sending signed reasoning back only to the provider that made it."""

from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.signatures import (
    UNSIGNED,
    find_signatures,
    rejects_a_signature,
    without_signatures,
)
from fastproxy.gateway.call import Call, ConversationContext
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.peers import Peer
from fastproxy.routing.balancing.origins import share_a_provider
from fastproxy.services.inference.signatures import NOBODY, UNKNOWN, signature_key


async def find_origins(call: Call, context: ConversationContext, sessions: SessionStore) -> None:
    body, view = call.body, call.runtime.view
    assert isinstance(body, JsonBody)
    signatures, in_loop = find_signatures(body, call.endpoint.dialect)
    if signatures:
        keys = {signature: signature_key(signature) for signature in signatures}
        await sessions.fetch([key for s, key in keys.items() if s and not view.choice(key)], view)
        context.origins = {signature: view.choice(key) for signature, key in keys.items()}
        # The signatures are still in use, so their time to live starts again.
        view.remember({keys[s]: origin for s, origin in context.origins.items() if origin})
    if in_loop:
        call.facts.signed_by = context.origins[in_loop]


async def remember_origins(
    call: Call, peer: Peer, signatures: tuple[str, ...], sessions: SessionStore
) -> None:
    origins = dict.fromkeys(map(signature_key, signatures), peer.backend.origin)
    await sessions.keep(origins, call.runtime.view)


def body_for(call: Call, context: ConversationContext, peer: Peer) -> JsonBody:
    """The request's body without the reasoning that this backend would refuse."""
    body, own = call.body, peer.backend.origin
    assert isinstance(body, JsonBody)
    foreign = {
        signature
        for signature, origin in context.origins.items()
        if origin != UNKNOWN and not share_a_provider(origin, own)
    }
    if UNSIGNED in context.origins and peer.checks_signatures:
        foreign.add(UNSIGNED)
    if not foreign:
        return body
    return without_signatures(body, call.endpoint.dialect, foreign.__contains__)


def disown_signatures(call: Call, context: ConversationContext, error: bytes) -> bool:
    """True if the error is about signatures of unknown origin, which are left out from now on."""
    unknown = [signature for signature, origin in context.origins.items() if origin == UNKNOWN]
    if not (unknown and rejects_a_signature(error, 0, 4096)):
        return False
    context.origins |= dict.fromkeys(unknown, NOBODY)
    call.runtime.view.remember({signature_key(each): NOBODY for each in unknown if each})
    return True
