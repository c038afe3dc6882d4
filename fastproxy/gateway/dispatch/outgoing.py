"""A request made ready for one backend, where that takes more than changing the model's name."""

from dataclasses import dataclass
from urllib.parse import quote

import msgspec

from fastproxy.dialects.endpoints import Endpoint, stand_in
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.translation import Translation, translate
from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call
from fastproxy.gateway.conversation.signatures import body_for
from fastproxy.gateway.peers import Key, Peer


@dataclass(frozen=True, slots=True)
class Outgoing:
    peer: Peer
    endpoint: Endpoint
    """The endpoint that is called upstream."""
    body: bytes
    translation: Translation | None

    def head(self, call: Call, key: Key) -> bytes:
        peer, endpoint, conversation = self.peer, self.endpoint, call.conversation
        path, query, offered = endpoint.path, "", []
        if conversation is not None and self.translation is None:
            path = path.replace("{id}", quote(conversation.response_id, safe=""))
            query = conversation.query
        if conversation is not None and endpoint.dialect.header_prefix:
            offered = conversation.dialect_headers
        for name, value in endpoint.dialect.required_headers.items():
            if name not in dict(offered):
                offered = [*offered, (name, value)]
        if call.facts.wildcard_match or query or endpoint.method != "POST":
            head = peer.head(key, endpoint.method, path, query)
        else:
            head = key.heads.get(endpoint) or peer.make_head(key, endpoint)
        configured = peer.address.headers
        lines = (f"{n}: {v}\r\n" for n, v in offered if n not in configured or n.endswith("-beta"))
        return head + "".join(lines).encode()


def needs_preparing(call: Call, peer: Peer) -> bool:
    """False for most requests, whose body only needs the backend's own model name."""
    is_native = call.endpoint in peer.natives
    return not is_native or call.conversation is not None or call.facts.wildcard_match != ""


def prepare(call: Call, peer: Peer) -> Outgoing:
    """Raises `Refusal` if the backend's dialect can't express the request."""
    if call.facts.wildcard_match:
        peer = peer.for_wildcard(call.facts.wildcard_match)
    body = call.body if call.conversation is None else body_for(call, call.conversation, peer)
    endpoint, translation = call.endpoint, None
    if endpoint not in peer.natives:
        other = stand_in(endpoint, peer.natives)
        if other is None:
            message = f"the provider `{peer.backend.provider}` does not serve /v1{endpoint.path}"
            raise Refusal(400, "untranslatable", message)
        request = {name: body.get(name) for name in body.names() if name not in peer.stripped}
        try:
            translation = translate(
                request, endpoint.dialect, other.dialect, peer.target, not call.hides_usage
            )
            endpoint, body = other, JsonBody(msgspec.json.encode(translation.request))
        except RecursionError:
            raise Refusal(400, "invalid_json", "the body is nested too deeply") from None
        except Refusal as refusal:
            if refusal.code != "untranslatable":
                raise
            model, dialect = peer.backend.model, other.dialect.name
            message = f"`{model}` speaks {dialect}, which can't express {refusal}"
            raise Refusal(400, refusal.code, message, param=refusal.param) from None
    content = body.encode(peer.edits) if endpoint.method == "POST" else b""
    return Outgoing(peer, endpoint, content, translation)
