"""The endpoints that are relayed, and how they differ."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from fastproxy.dialects.answer.events import Grammar
from fastproxy.dialects.chat.dialect import CHAT_DIALECT
from fastproxy.dialects.chat.events import MEDIA_EVENTS, TEXT_EVENTS
from fastproxy.dialects.dialect import Dialect
from fastproxy.dialects.messages.dialect import MESSAGES_DIALECT
from fastproxy.dialects.messages.events import MESSAGES_EVENTS
from fastproxy.dialects.responses.dialect import RESPONSES_DIALECT
from fastproxy.dialects.responses.events import RESPONSES_EVENTS


@dataclass(frozen=True, eq=False)
class Endpoint:
    """An API path that is relayed upstream, and how its requests are treated."""

    path: str
    """The path below /v1 here, and below the provider's `base_url` upstream."""
    grammar: Grammar | None = None
    """The parser of its answers, if it can stream."""
    dialect: Dialect = CHAT_DIALECT
    """OpenAI's other endpoints have chat's errors and events."""
    method: str = "POST"
    generates_text: bool = False
    takes_forms: bool = False
    gives_audio: bool = False
    is_free: bool = False
    """Never billed, budgeted or cached."""


CHAT: Final = Endpoint("/chat/completions", TEXT_EVENTS, generates_text=True)
MESSAGES: Final = Endpoint("/messages", MESSAGES_EVENTS, MESSAGES_DIALECT, generates_text=True)
RESPONSES: Final = Endpoint("/responses", RESPONSES_EVENTS, RESPONSES_DIALECT, generates_text=True)
# A token count is routed as the message itself would be.
COUNT_TOKENS: Final = Endpoint(
    "/messages/count_tokens", None, MESSAGES_DIALECT, generates_text=True, is_free=True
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
ENDPOINTS: Final = {
    f"/v1{each.path}": each for each in (CHAT, MESSAGES, RESPONSES, COUNT_TOKENS, *_OPENAI_OTHERS)
}
"""The endpoints that take a POST, by the client's path."""

STORED_PREFIX: Final = "/v1/responses/"
STORED = {
    method: Endpoint("/responses/{id}", None, RESPONSES_DIALECT, method, is_free=True)
    for method in ("GET", "DELETE")
}

_BY_DIALECT: Final[dict[Dialect, tuple[Endpoint, ...]]] = {
    CHAT_DIALECT: (CHAT,),
    MESSAGES_DIALECT: (MESSAGES, COUNT_TOKENS),
    RESPONSES_DIALECT: (RESPONSES, *STORED.values()),
}
"""What a provider that speaks a dialect serves. The first endpoint is the one that generates."""
DIALECTS: Final[dict[str, Dialect]] = {dialect.name: dialect for dialect in _BY_DIALECT}
_TRANSLATED_FROM: Final = frozenset(endpoints[0] for endpoints in _BY_DIALECT.values())
_TRANSLATED_TO: Final = (CHAT, MESSAGES)
"""The endpoints that a request can be translated to, in order of preference."""


def native_endpoints(dialects: Iterable[str], with_others: bool) -> frozenset[Endpoint]:
    """`with_others` adds OpenAI's endpoints for completions, embeddings, images and audio."""
    spoken = (endpoint for name in dialects for endpoint in _BY_DIALECT[DIALECTS[name]])
    return frozenset(spoken).union(_OPENAI_OTHERS if with_others else ())


def stand_in(endpoint: Endpoint, natives: frozenset[Endpoint]) -> Endpoint | None:
    """What to translate a request to, for a backend that lacks its endpoint."""
    if endpoint not in _TRANSLATED_FROM:
        return None
    return next((other for other in _TRANSLATED_TO if other in natives), None)
