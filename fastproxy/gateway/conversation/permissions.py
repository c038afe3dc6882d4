"""Keeping from a provider what its `allow_params` does not let a client ask of it."""

import re
from dataclasses import replace

from fastproxy.dialects.request.body import OUT_OF_SIGHT_FIELDS, Edits
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.references import tools_without
from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call, ConversationContext
from fastproxy.gateway.peers import Peer

names_an_account = re.compile(r"-id$").search
"""For headers such as `anthropic-workspace-id` and `anthropic-user-profile-id`."""


def note_offers(call: Call, context: ConversationContext, tools: dict[int, str]) -> None:
    """Notes what the request can do without, if a provider does not allow it."""
    context.guarded_tools = tools
    context.offered = [name for name, _ in context.dialect_headers if names_an_account(name)]
    context.offered += dict.fromkeys(tools.values())
    if call.body.has_any(OUT_OF_SIGHT_FIELDS):
        context.offered += (name for name in sorted(OUT_OF_SIGHT_FIELDS) if _is_set(call, name))


def _is_set(call: Call, name: str) -> bool:
    return call.body.size_of(name) > len("false") or bool(call.body.get(name))


def permitted_edits(call: Call, context: ConversationContext, peer: Peer) -> Edits:
    """The edits for a request that passes through. Raises `Refusal` if it would lose its sense."""
    edits = peer.edits
    for name in context.required:
        is_stripped = name in edits.removed and name in call.body.names()
        if not (name in peer.allowed or is_stripped):
            message = (
                f"`{name}` names a model or stored state that is not known to be yours, so the "
                f"provider `{peer.backend.provider}` must list it in `allow_params`"
            )
            raise Refusal(403, "param_not_allowed", message, param=name)
    places = {at for at, kind in context.guarded_tools.items() if kind not in peer.allowed}
    if not places or "tools" in edits.removed:
        return edits
    assert isinstance(call.body, JsonBody)
    if kept := tools_without(call.body, places):
        return replace(edits, added=edits.added | {"tools": kept})
    return replace(edits, removed=edits.removed | {"tools", "tool_choice"})
