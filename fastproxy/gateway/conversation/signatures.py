"""Sending signed reasoning back only to the provider that made it."""

from fastproxy.dialects.answer.usage import MAX_SIGNATURES
from fastproxy.dialects.dialect import Dialect
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.signatures import (
    UNSIGNED,
    find_signatures,
    rejects_a_signature,
)
from fastproxy.gateway.call import Call, ConversationContext
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.peers import Peer
from fastproxy.routing.balancing.origins import share_a_provider
from fastproxy.services.inference.signatures import NOBODY, UNKNOWN, signature_key

Signatures = tuple[dict[str, int], dict[str, int], str | None]
"""All signatures as of unknown origin, the keys of the newest, and that of an open loop."""


async def find_origins(
    call: Call, context: ConversationContext, sessions: SessionStore, signatures: Signatures
) -> None:
    (origins, keys, in_loop), view = signatures, call.runtime.view
    if origins:
        await sessions.fetch([key for s, key in keys.items() if s and not view.choice(key)], view)
        known = {signature: view.choice(key) for signature, key in keys.items()}
        context.origins = origins | known
        # The signatures are still in use, so their time to live starts again.
        view.remember({keys[s]: origin for s, origin in known.items() if origin})
    if in_loop:
        call.facts.signed_by = context.origins[in_loop]


def read_signatures(body: JsonBody, dialect: Dialect) -> Signatures:
    signatures, in_loop = find_signatures(body, dialect)
    origins = dict.fromkeys(signatures, UNKNOWN)
    keys = {signature: signature_key(signature) for signature in list(origins)[-MAX_SIGNATURES:]}
    return origins, keys, in_loop


async def remember_origins(
    call: Call, peer: Peer, signatures: tuple[str, ...], sessions: SessionStore
) -> None:
    origins = dict.fromkeys(map(signature_key, signatures), peer.backend.origin)
    await sessions.keep(origins, call.runtime.view)


def foreign_signatures(context: ConversationContext, peer: Peer) -> set[str]:
    """The signatures of the reasoning that this backend would refuse."""
    own = peer.backend.origin
    foreign = {
        signature
        for signature, origin in context.origins.items()
        if origin != UNKNOWN and not share_a_provider(origin, own)
    }
    if UNSIGNED in context.origins and peer.checks_signatures:
        foreign.add(UNSIGNED)
    return foreign


def disown_signatures(call: Call, context: ConversationContext, error: bytes) -> bool:
    """True if the error is about signatures of unknown origin, which are left out from now on."""
    unknown = [signature for signature, origin in context.origins.items() if origin == UNKNOWN]
    if not (unknown and rejects_a_signature(error, 0, 4096)):
        return False
    context.origins |= dict.fromkeys(unknown, NOBODY)
    newest = unknown[-MAX_SIGNATURES:]
    call.runtime.view.remember({signature_key(each): NOBODY for each in newest if each})
    return True
