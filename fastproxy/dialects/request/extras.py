"""What a request asks for that is charged apart from its tokens."""

import wave
from io import BytesIO

from fastproxy.config.pricelist import TIER_PARAMS
from fastproxy.config.prices import STANDARD_TIERS, Extras
from fastproxy.dialects.request.body import Body
from fastproxy.dialects.request.formbody import FormBody
from fastproxy.errors import Refusal
from fastproxy.offload import LARGE_BYTES

_COMPRESSED_BYTES_A_SECOND = 16_000
_CHARACTERS_A_SECOND = 15
_MOST_IMAGES = 10**6
_WAVE_HEADER_BYTES = 4096


def asked_extras(body: Body, generates_text: bool) -> Extras | None:
    """Whatever the endpoint: a backend's prices say which of these it charges for."""
    if generates_text and (body.has_only_messages or not body.has_any(TIER_PARAMS)):
        return None
    extras = Extras()
    tiers = (_short(body, param) for param in TIER_PARAMS)
    named = (tier for tier in tiers if isinstance(tier, str) and tier not in STANDARD_TIERS)
    extras.service_tier = next(named, None)
    if not generates_text:
        count, text = _short(body, "n"), _short(body, "input")
        extras.images = min(max(count, 1), _MOST_IMAGES) if type(count) is int else 1
        extras.characters = len(text) if isinstance(text, str) else body.size_of("input")
        extras.seconds = _seconds_of_audio(body) or extras.characters / _CHARACTERS_A_SECOND
    return extras


def _short(body: Body, field: str) -> object:
    try:
        return body.get(field) if body.size_of(field) <= LARGE_BYTES else None
    except Refusal:
        return None  # That is for the upstream to refuse.


def _seconds_of_audio(body: Body) -> float:
    """An estimate from the upload's size."""
    parts = body.parts if isinstance(body, FormBody) else ()
    audio = next((part.data for part in parts if part.name == "file"), b"")
    try:
        with wave.open(BytesIO(audio[:_WAVE_HEADER_BYTES])) as sound:
            rate = sound.getframerate() * sound.getsampwidth() * sound.getnchannels()
    except (wave.Error, EOFError, RuntimeError):
        rate = 0
    return len(audio) / (rate or _COMPRESSED_BYTES_A_SECOND)
