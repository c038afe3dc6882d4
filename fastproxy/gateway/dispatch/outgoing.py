"""A request made ready for one backend, where that takes more than changing the model's name."""

from dataclasses import dataclass
from urllib.parse import quote

from fastproxy.dialects.chat import adapting as chat_adapting
from fastproxy.dialects.endpoints import CHAT, MESSAGES, Endpoint, stand_in
from fastproxy.dialects.messages import adapting as messages_adapting
from fastproxy.dialects.request.amendment import Amendment
from fastproxy.dialects.request.body import Body, Buffer
from fastproxy.dialects.request.fields import Target
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.signatures import without_signatures
from fastproxy.dialects.stepwise import encode_json
from fastproxy.dialects.translation import Translation, translate
from fastproxy.dialects.vertex import vertex_edits, vertex_path
from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call
from fastproxy.gateway.conversation.permissions import names_an_account, permitted_edits
from fastproxy.gateway.conversation.signatures import foreign_signatures
from fastproxy.gateway.conversation.stored import take_state, with_state
from fastproxy.gateway.dispatch.amending import amendment_for, as_the_client_knows
from fastproxy.gateway.peers import Key, Peer
from fastproxy.services.inference.threads import read_off_loop

_Rewritten = tuple[JsonBody, Translation | None] | Refusal


@dataclass
class _Rewrite:
    """All that decides how a body is rewritten. A model's backends usually share it."""

    foreign: set[str] | None
    """The signatures of the reasoning to leave out."""
    endpoint: Endpoint | None
    """What to translate to."""
    target: Target
    stripped: frozenset[str]
    adds_markers: bool
    thinking_budget: int


@dataclass(frozen=True, slots=True)
class Outgoing:
    peer: Peer
    endpoint: Endpoint
    """The endpoint that is called upstream."""
    body: list[Buffer]
    translation: Translation | None
    amendment: Amendment | None
    dropped: list[str] | None
    """The fields that were left out or changed."""

    def head(self, call: Call, key: Key) -> bytes:
        peer, endpoint, conversation = self.peer, self.endpoint, call.conversation
        path, query, offered = endpoint.path, "", []
        if conversation is not None and self.translation is None:
            path = path.replace("{id}", quote(conversation.response_id, safe=""))
            query = conversation.query
        if conversation is not None and endpoint.dialect.header_prefix:
            offered = conversation.dialect_headers
            if conversation.offered:
                offered = [h for h in offered if h[0] in peer.allowed or not names_an_account(h[0])]
        for name, value in endpoint.dialect.required_headers.items():
            if name not in dict(offered):
                offered = [*offered, (name, value)]
        if peer.address.api.is_vertex:
            head = peer.head(key, "POST", vertex_path(endpoint, peer.edits.model, call.streams))
            offered = [header for header in offered if header[0] != "anthropic-version"]
        elif call.facts.wildcard_match or query or endpoint.method != "POST":
            head = peer.head(key, endpoint.method, path, query)
        else:
            head = key.heads.get(endpoint) or peer.make_head(key, endpoint)
        configured = peer.address.headers
        lines = (f"{n}: {v}\r\n" for n, v in offered if n not in configured or n.endswith("-beta"))
        return head + "".join(lines).encode()


def needs_preparing(call: Call, peer: Peer) -> bool:
    """False for most requests, whose body only needs the backend's own model name."""
    is_as_sent = call.endpoint in peer.unchanged
    return not is_as_sent or call.conversation is not None or call.facts.wildcard_match != ""


def may_be_refused(call: Call, peer: Peer) -> bool:
    """Whether `prepare` might find that this backend can't take the request."""
    context = call.conversation
    return call.endpoint not in peer.natives or (context is not None and bool(context.required))


def prepare(call: Call, peer: Peer) -> Outgoing:
    """Raises `Refusal` if the backend's dialect can't express the request."""
    peer, endpoint, body, translation = in_its_dialect(call, peer)
    edits, dropped = peer.edits, None if translation is None else translation.dropped
    context = call.conversation
    if translation is None and context is not None and (context.required or context.offered):
        edits = permitted_edits(call, context, peer)
    if (amendment := amendment_for(call, peer)) is not None:
        edits, changed = amendment.apply(body, edits)
        dropped = list(dict.fromkeys([*(dropped or ()), *as_the_client_knows(changed, call.body)]))
    if peer.address.api.is_vertex:
        offered = dict(context.dialect_headers) if context else {}
        edits = vertex_edits(edits, endpoint, offered | peer.address.headers)
    content = body.encode_in_slices(edits) if endpoint.method == "POST" else []
    return Outgoing(peer, endpoint, content, translation, amendment, dropped)


def in_its_dialect(call: Call, peer: Peer) -> tuple[Peer, Endpoint, Body, Translation | None]:
    """The request as the backend speaks it, before its fields are edited."""
    if call.facts.wildcard_match:
        peer = peer.for_wildcard(call.facts.wildcard_match)
    body, endpoint, translation = call.body, call.endpoint, None
    if endpoint not in peer.natives:
        other = stand_in(endpoint, peer.natives)
        if other is None:
            message = f"the provider `{peer.backend.provider}` does not serve /v1{endpoint.path}"
            raise Refusal(400, "untranslatable", message)
        endpoint = other
    if (rewrite := _rewrite_for(call, peer)) is not None:
        result = _kept(call, rewrite) or _rewritten(call, rewrite)
        if isinstance(result, Refusal):
            message = result.message
            if result.code == "untranslatable":
                model, dialect = peer.backend.model, endpoint.dialect.name
                message = f"`{model}` speaks {dialect}, which can't express {message}"
            raise Refusal(result.status, result.code, message, param=result.param)
        body, translation = result
    return peer, endpoint, body, translation


def is_slow_to_prepare(call: Call, peer: Peer) -> bool:
    """Whether `prepare` would rewrite a large body, unless `prepare_ahead` is awaited first."""
    rewrite = _rewrite_for(call, peer) if call.body.is_large else None
    return rewrite is not None and _kept(call, rewrite) is None


async def prepare_ahead(call: Call, peer: Peer) -> None:
    """Rewrites a large body in a thread, and keeps the result for `prepare`."""
    body, rewrite = call.body, _rewrite_for(call, peer)
    if rewrite is not None and is_slow_to_prepare(call, peer):
        assert isinstance(body, JsonBody)
        body.rewritten = None
        body.rewritten = rewrite, await read_off_loop(body, _rewritten, call, rewrite)


def _rewrite_for(call: Call, peer: Peer) -> _Rewrite | None:
    context = call.conversation
    foreign = foreign_signatures(context, peer) if context is not None and context.origins else None
    other = None if call.endpoint in peer.natives else stand_in(call.endpoint, peer.natives)
    if other is None and not foreign and call.endpoint not in peer.adapted:
        return None
    markers, budget = peer.adds_markers, peer.thinking_budget
    return _Rewrite(foreign, other, peer.target, peer.stripped, markers, budget)


def _kept(call: Call, rewrite: _Rewrite) -> _Rewritten | None:
    body = call.body
    if isinstance(body, JsonBody) and body.rewritten is not None and body.rewritten[0] == rewrite:
        result: _Rewritten = body.rewritten[1]
        return result
    return None


def _rewritten(call: Call, rewrite: _Rewrite) -> _Rewritten:
    body, dialect = call.body, call.endpoint.dialect
    assert isinstance(body, JsonBody)
    try:
        if rewrite.foreign:
            body = without_signatures(body, dialect, rewrite.foreign.__contains__)
        if rewrite.endpoint is None:
            return _adapted(body, call.endpoint, rewrite), None
        request = {name: body.get(name) for name in body.names() if name not in rewrite.stripped}
        state = take_state(call, request)
        translation = translate(
            request, dialect, rewrite.endpoint.dialect, rewrite.target, not call.hides_usage
        )
        body = JsonBody(encode_json(translation.request), is_rewritten=True)
        translation.request.clear()  # It would hold a decoded copy for as long as the answer takes.
        if rewrite.endpoint is MESSAGES:
            body = _adapted(body, MESSAGES, rewrite)
        return body, with_state(translation, state) if state else translation
    except RecursionError:
        return Refusal(400, "invalid_json", "the body is nested too deeply")
    except Refusal as refusal:
        return Refusal(refusal.status, refusal.code, refusal.message, param=refusal.param)


def _adapted(body: JsonBody, endpoint: Endpoint, rewrite: _Rewrite) -> JsonBody:
    if endpoint is MESSAGES:
        return messages_adapting.adapted(body, rewrite.adds_markers, rewrite.thinking_budget)
    if endpoint is CHAT and chat_adapting.may_need_adapting(rewrite.target):
        return chat_adapting.adapted(body, rewrite.target)
    return body
