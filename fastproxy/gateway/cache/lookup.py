"""Answering from the cache, and filling it."""

from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.endpoints import RESPONSES
from fastproxy.gateway.cache.keys import add_question, key_of
from fastproxy.gateway.call import CacheKey, Call
from fastproxy.gateway.peers import served_model_header
from fastproxy.gateway.response.validation import is_empty, is_valid_stream
from fastproxy.gateway.response.writer import EVENT_STREAM
from fastproxy.routing.catalog import Model
from fastproxy.routing.content.policy import providers_within
from fastproxy.routing.decide import Decision
from fastproxy.services.inference.embeddings import EmbedderClient
from fastproxy.services.inference.threads import read_off_loop
from fastproxy.state.cache import MAX_ANSWER_BYTES, AnswerCache


class ResponseCache:
    """The cache as requests use it: exact matches first, then similar questions."""

    def __init__(self, cache: AnswerCache, embedder: EmbedderClient) -> None:
        self._cache = cache
        self._embedder = embedder

    async def serve(self, call: Call, decision: Decision) -> bool:
        """Looks up the chain's first model and its pool. Later models are looked up when tried."""
        settings, facts, body = call.runtime.config.cache, call.facts, call.body
        is_first_look = call.cache_key is None
        if call.cache_key is None:
            if facts.no_cache or facts.is_private or _has_state(call):
                return False
            call.cache_key = (
                await read_off_loop(body, key_of, call) if body.is_large else key_of(call)
            )
            if call.cache_key is None:
                return False
        cache_key, models = call.cache_key, decision.chain[:1]
        if (pools := decision.pool_choices) and (pool := pools.get(models[0])):
            models = [m for m in decision.chain if m in pools and pools[m][0] is pool[0]]
        for model in models:
            if self.serve_under(call, model, cache_key.digest):
                return True
        if not (is_first_look and settings.semantic.enabled):
            return False
        if body.is_large:
            has_question = await read_off_loop(body, add_question, cache_key, call)
        else:
            has_question = add_question(cache_key, call)
        if not has_question:
            return False
        similar = await self._embedder.find_similar(
            call.runtime.version,
            cache_key.partition,
            cache_key.question,
            providers_within(facts.allow_list),
            call.runtime.config.embedder.timeout_ms / 1000,
        )
        return any(self.serve_under(call, m, key, "semantic") for key in similar for m in models)

    def serve_under(self, call: Call, model: Model, digest: bytes, kind: str = "hit") -> bool:
        runtime = call.runtime
        key = digest + runtime.fingerprints[model.name]
        found = self._cache.get(key, runtime.config.cache.ttl_seconds)
        if found is None:
            return False
        call.response.content_type, call.response.last_bytes = found
        call.cache, call.cached_model = kind, model
        call.peer = None
        call.response.headers += [
            ("x-fastproxy-cache", kind),
            ("x-llmux-cache", "hit"),
            served_model_header(model.name, call.facts.wildcard_match),
        ]
        if call.streams:
            call.response.headers += EVENT_STREAM[1:]
        return True

    def store(self, call: Call, cache_key: CacheKey, usage: Usage) -> None:
        """Caches the answer, before its last bytes leave so that an immediate repeat is a hit."""
        response, recorder = call.response, call.recorder
        if response.error is not None or call.peer is None or usage.stop_reason == "error":
            return
        if recorder is not None and recorder.streamed is not None:
            content_type = recorder.content_type
            answer = bytes(recorder.streamed + response.last_bytes)
            grammar = call.endpoint.grammar
            if grammar and "event-stream" in content_type and not is_valid_stream(answer, grammar):
                return
        elif (
            response.send is None
            and len(response.last_bytes) <= MAX_ANSWER_BYTES
            and _is_whole(call)
        ):
            content_type, answer = response.content_type, response.last_bytes
        else:
            return
        if call.endpoint.generates_text and is_empty(call.endpoint, answer):
            return
        runtime, allow_list = call.runtime, call.facts.allow_list
        key = cache_key.digest + runtime.fingerprints[call.peer.backend.model]
        if self._cache.put(key, content_type, answer, runtime.config.cache) and cache_key.partition:
            self._embedder.remember(
                runtime.version,
                cache_key.partition,
                cache_key.question,
                providers_within(allow_list),
                cache_key.digest,
            )


def _has_state(call: Call) -> bool:
    if call.endpoint is RESPONSES:
        return call.body.get("store") is not False or call.facts.location is not None
    return call.endpoint.is_free


def _is_whole(call: Call) -> bool:
    """Whether the body looks complete. One that ends with its connection has no other sign."""
    if call.endpoint.generates_text or "json" in call.response.content_type:
        return not call.streams and call.response.last_bytes.rstrip().endswith((b"}", b"]"))
    return bool(call.response.last_bytes)
