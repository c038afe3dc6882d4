"""The endpoints that are relayed, and how they differ."""

from dataclasses import dataclass

from fastproxy.dialects.events import MEDIA_EVENTS, TEXT_EVENTS, Grammar


@dataclass(frozen=True, slots=True, eq=False)
class Endpoint:
    path: str
    """Below /v1 here, and below the provider's `base_url` upstream."""
    grammar: Grammar | None = None
    """How its event stream reads, if it can stream."""
    generates_text: bool = False
    takes_forms: bool = False
    gives_audio: bool = False


CHAT = Endpoint("/chat/completions", TEXT_EVENTS, generates_text=True)

ENDPOINTS = {
    f"/v1{endpoint.path}": endpoint
    for endpoint in (
        CHAT,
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
}
