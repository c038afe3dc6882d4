"""A request made ready for one backend, where that takes more than changing the model's name."""

from dataclasses import dataclass
from urllib.parse import quote

import msgspec

from fastproxy.dialects.endpoints import COUNT_TOKENS, Endpoint, stand_in
from fastproxy.dialects.jsonbody import JsonBody
from fastproxy.dialects.translation import Translation, translate
from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call
from fastproxy.gateway.links import Key, Link
from fastproxy.routing.decide import Decision
from fastproxy.routing.fences import open_backends
from fastproxy.services.providers import ANTHROPIC_VERSION


@dataclass(frozen=True, slots=True)
class Outgoing:
    link: Link
    endpoint: Endpoint
    """The upstream's."""
    body: bytes
    translation: Translation | None

    def head(self, call: Call, key: Key) -> bytes:
        link, endpoint, dialogue = self.link, self.endpoint, call.dialogue
        path, query, offered = endpoint.path, "", []
        if dialogue is not None and self.translation is None:
            path = path.replace("{id}", quote(dialogue.response_id, safe=""))
            query = dialogue.query
        if dialogue is not None and endpoint.dialect == "messages":
            offered = dialogue.anthropic_headers
        if endpoint.dialect == "messages" and "anthropic-version" not in dict(offered):
            offered = [*offered, ("anthropic-version", ANTHROPIC_VERSION)]
        if call.facts.filling or query or endpoint.method != "POST":
            head = link.head(key, endpoint.method, path, query)
        else:
            head = key.heads.get(endpoint) or link.make_head(key, endpoint)
        configured = link.address.headers
        lines = (f"{n}: {v}\r\n" for n, v in offered if n not in configured or n.endswith("-beta"))
        return head + "".join(lines).encode()


def prepare(call: Call, link: Link) -> Outgoing:
    """Raises `Refusal` if the backend's dialect can't express the request."""
    if call.outgoing is not None and call.outgoing.link.backend is link.backend:
        return call.outgoing
    if call.facts.filling:
        link = link.filled_with(call.facts.filling)
    body = call.body if call.dialogue is None else call.dialogue.body_for(call, link)
    endpoint, translation = call.endpoint, None
    if endpoint not in link.natives:
        other = stand_in(endpoint, link.natives)
        if other is None:
            message = f"the provider `{link.backend.provider}` does not serve /v1{endpoint.path}"
            raise Refusal(400, "untranslatable", message)
        request = {name: body.get(name) for name in body.names() if name not in link.stripped}
        try:
            translation = translate(
                request, endpoint.dialect, other.dialect, link.target, not call.hides_usage
            )
            endpoint, body = other, JsonBody(msgspec.json.encode(translation.request))
        except RecursionError:
            raise Refusal(400, "invalid_json", "the body is nested too deeply") from None
        except Refusal as refusal:
            if refusal.code != "untranslatable":
                raise
            message = (
                f"`{link.backend.model}` speaks {other.dialect}, which can't express {refusal}"
            )
            raise Refusal(400, refusal.code, message, param=refusal.param) from None
    content = body.encode(link.edits) if endpoint.method == "POST" else b""
    call.outgoing = Outgoing(link, endpoint, content, translation)
    return call.outgoing


def count_locally(call: Call, decision: Decision) -> bool:
    """Answers `count_tokens` with the estimate, unless the leading model can count for itself."""
    backends = open_backends(decision.chain[0], call.facts)
    links = [call.runtime.links[backend.index] for backend in backends]
    if any(COUNT_TOKENS in link.natives for link in links):
        return False
    answer_with_estimate(call, links[0])
    return True


def answer_with_estimate(call: Call, link: Link) -> None:
    call.link = link
    call.headers.append(("x-fastproxy-estimated", "true"))
    call.last_bytes = msgspec.json.encode({"input_tokens": call.facts.prompt_tokens or 0})
