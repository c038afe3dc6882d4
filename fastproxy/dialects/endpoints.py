"""The endpoints that are relayed, and how they differ."""

from dataclasses import dataclass
from typing import Final

from fastproxy.config.schema import Dialect
from fastproxy.dialects.events import (
    MEDIA_EVENTS,
    MESSAGES_EVENTS,
    RESPONSES_EVENTS,
    TEXT_EVENTS,
    Grammar,
)


@dataclass(frozen=True, eq=False)
class Endpoint:
    path: str
    """Below /v1 here, and below the provider's `base_url` upstream."""
    grammar: Grammar | None = None
    """How its answers read, if it can stream."""
    dialect: Dialect = "chat"
    """OpenAI's other endpoints have chat's errors and events."""
    method: str = "POST"
    generates_text: bool = False
    takes_forms: bool = False
    gives_audio: bool = False
    is_free: bool = False
    """Never billed, budgeted or cached."""


CHAT = Endpoint("/chat/completions", TEXT_EVENTS, generates_text=True)
MESSAGES = Endpoint("/messages", MESSAGES_EVENTS, "messages", generates_text=True)
RESPONSES = Endpoint("/responses", RESPONSES_EVENTS, "responses", generates_text=True)
# It is routed as the message that it counts would be.
COUNT_TOKENS = Endpoint(
    "/messages/count_tokens", None, "messages", generates_text=True, is_free=True
)

_OPENAI_OTHERS: Final = (
    Endpoint("/completions", TEXT_EVENTS, generates_text=True),
    Endpoint("/embeddings"),
    Endpoint("/rerank"),
    Endpoint("/score"),
    Endpoint("/moderations"),
    Endpoint("/images/generations", MEDIA_EVENTS),
    Endpoint("/images/edits", MEDIA_EVENTS, takes_forms=True),
    Endpoint("/images/variations", takes_forms=True),
    Endpoint("/audio/speech", MEDIA_EVENTS, gives_audio=True),
    Endpoint("/audio/transcriptions", MEDIA_EVENTS, takes_forms=True),
    Endpoint("/audio/translations", MEDIA_EVENTS, takes_forms=True),
)
ENDPOINTS = {
    f"/v1{each.path}": each for each in (CHAT, MESSAGES, RESPONSES, COUNT_TOKENS, *_OPENAI_OTHERS)
}
"""Those that take a POST, by the client's path."""

STORED_PREFIX: Final = "/v1/responses/"
STORED = {
    method: Endpoint("/responses/{id}", None, "responses", method, is_free=True)
    for method in ("GET", "DELETE")
}

_BY_DIALECT: dict[Dialect, tuple[Endpoint, ...]] = {
    "chat": (CHAT,),
    "messages": (MESSAGES, COUNT_TOKENS),
    "responses": (RESPONSES, *STORED.values()),
}


def native_endpoints(dialects: list[Dialect], is_anthropic: bool) -> frozenset[Endpoint]:
    spoken = (endpoint for dialect in dialects for endpoint in _BY_DIALECT[dialect])
    return frozenset(spoken).union(() if is_anthropic else _OPENAI_OTHERS)


def stand_in(endpoint: Endpoint, natives: frozenset[Endpoint]) -> Endpoint | None:
    """What to translate a request to, for a backend that lacks its endpoint."""
    if endpoint not in (CHAT, MESSAGES, RESPONSES):
        return None
    return CHAT if CHAT in natives else MESSAGES if MESSAGES in natives else None
