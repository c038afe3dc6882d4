"""Answering from the cache, and filling it."""

from fastproxy.dialects.endpoints import RESPONSES
from fastproxy.dialects.prompt import turns_of
from fastproxy.gateway.call import EVENT_STREAM, Call
from fastproxy.gateway.links import served_model_header
from fastproxy.gateway.soundness import is_sound_stream
from fastproxy.gateway.tickets import Ticket
from fastproxy.routing.catalog import Model
from fastproxy.routing.decide import Decision
from fastproxy.routing.screen import providers_within
from fastproxy.services.embeddings import EmbedderClient
from fastproxy.state.cache import AnswerCache


class Cacher:
    def __init__(self, cache: AnswerCache, embedder: EmbedderClient) -> None:
        self.cache = cache
        self._embedder = embedder

    async def serve(self, call: Call, decision: Decision) -> bool:
        """Looks under the chain's first model and its pool. Later models are seen in turn."""
        settings, facts = call.runtime.config.cache, call.facts
        is_first_look = call.ticket is None
        if call.ticket is None:
            if facts.no_cache or facts.is_private or _has_state(call):
                return False
            if len(turns_of(call.body) or ()) > settings.max_conversation_messages:
                return False
            call.ticket = Ticket(call, settings.scope == "shared")
        ticket, models = call.ticket, decision.chain[:1]
        if (pools := decision.pool_choices) and (pool := pools.get(models[0])):
            models = [m for m in decision.chain if m in pools and pools[m][0] is pool[0]]
        for model in models:
            if self.serve_under(call, model, ticket.digest):
                return True
        if not (is_first_look and settings.semantic.enabled and ticket.prepare_semantic(call)):
            return False
        similar = await self._embedder.find_similar(
            call.runtime.version,
            ticket.partition,
            ticket.question,
            providers_within(facts.fence),
            call.runtime.config.embedder.timeout_ms / 1000,
        )
        return any(self.serve_under(call, m, key, "semantic") for key in similar for m in models)

    def serve_under(self, call: Call, model: Model, digest: bytes, kind: str = "hit") -> bool:
        runtime = call.runtime
        key = digest + runtime.fingerprints[model.name]
        found = self.cache.get(key, runtime.config.cache.ttl_seconds)
        if found is None:
            return False
        call.content_type, call.last_bytes = found
        call.cache, call.cached_model = kind, model
        call.link = call.usage = call.outgoing = None
        call.headers += [
            ("x-fastproxy-cache", kind),
            ("x-llmux-cache", "hit"),
            served_model_header(model.name, call.facts.filling),
        ]
        if call.streams:
            call.headers += EVENT_STREAM[1:]
        return True

    def store(self, call: Call, ticket: Ticket) -> None:
        """Before the answer's last bytes leave, so that a repeat sent after them is a hit."""
        if call.error is not None or call.link is None or call.usage is None:
            return
        if call.usage.stop_reason == "error":
            return
        if ticket.streamed is not None:
            content_type, answer = ticket.content_type, bytes(ticket.streamed + call.last_bytes)
            grammar = call.endpoint.grammar
            if grammar and "event-stream" in content_type and not is_sound_stream(answer, grammar):
                return
        elif call.send is None and _is_whole(call):
            content_type, answer = call.content_type, call.last_bytes
        else:
            return
        runtime, fence = call.runtime, call.facts.fence
        key = ticket.digest + runtime.fingerprints[call.link.backend.model]
        if self.cache.put(key, content_type, answer, runtime.config.cache) and ticket.partition:
            self._embedder.remember(
                runtime.version,
                ticket.partition,
                ticket.question,
                providers_within(fence),
                ticket.digest,
            )


def _has_state(call: Call) -> bool:
    if call.endpoint is RESPONSES:
        return call.body.get("store") is not False or call.facts.home is not None
    return call.endpoint.is_free


def _is_whole(call: Call) -> bool:
    """A body that ends with its connection can be cut off without any sign but this."""
    if call.endpoint.generates_text or "json" in call.content_type:
        return not call.streams and call.last_bytes.rstrip().endswith((b"}", b"]"))
    return bool(call.last_bytes)
