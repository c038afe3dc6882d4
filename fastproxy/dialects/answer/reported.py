"""The usage that an answer reports, as its provider wrote it."""

from typing import Annotated

import msgspec
from msgspec import Raw

MAX_TOKENS = 10**10
MAX_COST_USD = 10**6
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

Tokens = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKENS)] | None


class _Details(msgspec.Struct, gc=False):
    cached_tokens: Tokens = None
    cache_write_tokens: Tokens = None
    reasoning_tokens: Tokens = None
    thinking_tokens: Tokens = None
    audio_tokens: Tokens = None
    image_tokens: Tokens = None


class Reported(msgspec.Struct, gc=False):
    """An answer's `usage` object, with the field names of every dialect."""

    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None
    input_tokens: Tokens = None
    output_tokens: Tokens = None
    total_tokens: Tokens = None
    prompt_tokens_details: _Details | None = None
    input_tokens_details: _Details | None = None
    input_token_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None
    cache_read_input_tokens: Tokens = None
    cache_creation_input_tokens: Tokens = None
    # Some vendors' own names for `prompt_tokens_details.cached_tokens`.
    cached_tokens: Tokens = None
    prompt_cache_hit_tokens: Tokens = None
    num_cached_tokens: Tokens = None
    # Decoded apart, so that one in an unknown form does not cost the token counts.
    cost: Raw = Raw()
    cost_details: Raw = Raw()
    is_byok: Raw = Raw()
    cost_in_usd_ticks: Raw = Raw()
    cache_creation: Raw = Raw()
    server_tool_use: Raw = Raw()
    iterations: Raw = Raw()
    service_tier: Raw = Raw()
    speed: Raw = Raw()
    seconds: Raw = Raw()
    prompt_audio_seconds: Raw = Raw()


class Tail(msgspec.Struct, gc=False):
    usage: Reported | None = None
    service_tier: Raw = Raw()
