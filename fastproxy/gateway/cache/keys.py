"""Making a request's cache key."""

from hashlib import sha256
from typing import Any

import msgspec

from fastproxy.dialects.request.prompt import turns_of
from fastproxy.dialects.request.texts import offers_tools
from fastproxy.dialects.stepwise import encode_json
from fastproxy.gateway.call import CacheKey, Call
from fastproxy.services.inference.embeddings import MAX_TEXT_CHARACTERS

_NOT_IN_THE_KEY = frozenset({"model", "user", "metadata"})
_NOT_IN_THE_PARTITION = frozenset({"model", "metadata"})

_pack = msgspec.msgpack.Encoder().encode


def key_of(call: Call) -> CacheKey | None:
    """A request's cache key. None if its conversation is too long to be cached."""
    settings = call.runtime.config.cache
    if len(turns_of(call.body) or ()) > settings.max_conversation_messages:
        return None
    return CacheKey(_digest(call, settings.scope == "shared", _NOT_IN_THE_KEY, None))


def add_question(key: CacheKey, call: Call) -> bool:
    """Readies the key for the semantic cache. False if the request does not suit it."""
    field = call.endpoint.dialect.turns_field
    messages = call.body.get(field)
    if field == "input" and type(messages) is str:
        messages = [{"role": "user", "content": messages}]
    if call.body.stream or not messages or type(messages) is not list:
        return False
    *earlier, last = messages
    if type(last) is not dict or last.get("role") != "user" or offers_tools(call.body):
        return False
    content = last.get("content")
    if type(content) is list and len(content) == 1 and type(content[0]) is dict:
        content = content[0].get("text")
    if type(content) is not str or len(content) > MAX_TEXT_CHARACTERS:
        return False
    context = encode_json([earlier, last | {"content": None}])
    key.partition = _digest(call, False, _NOT_IN_THE_PARTITION | {field}, context)
    key.question = content
    return True


def _digest(call: Call, is_shared: bool, without: frozenset[str], context: Any) -> bytes:
    owner = None if is_shared else call.caller.name
    beta: Any = None if call.is_ordinary else call.facts.headers.get("openai-beta")
    if call.conversation is not None:
        beta = [beta, call.conversation.dialect_headers, call.conversation.query]
    facts, path = call.facts, call.endpoint.path
    digest = sha256(
        _pack((owner, facts.project, facts.wildcard_match, path, beta, call.hides_usage, context))
    )
    for piece in call.body.canonical(without):
        digest.update(piece)
    return digest.digest()
