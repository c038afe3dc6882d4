"""The less usual things that an answer says it is charged for."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from fastproxy.dialects.answer.reported import MAX_COST_USD, UNREADABLE, Reported, Tokens

MAX_ITERATIONS = 1000
_TICKS_PER_USD = 10**10

_Usd = Annotated[float, Meta(ge=0, le=MAX_COST_USD)]
_Seconds = Annotated[float, Meta(ge=0, le=10**7)]


class _Counts(Struct, gc=False):
    ephemeral_1h_input_tokens: Tokens = None
    web_search_requests: Tokens = None
    upstream_inference_cost: _Usd | None = None


class Iteration(Reported, gc=False):
    """One of the samplings behind one of Anthropic's answers."""

    type: str = "message"
    model: str | None = None


class _Item(Struct, gc=False):
    pass


class Skimmed(Struct, gc=False):
    """What a plain answer says of its charge outside its `usage`."""

    service_tier: Raw = Raw()
    duration: Raw = Raw()
    data: Annotated[list[_Item], Meta(max_length=10_000)] | None = None


def _reader(kind: Any) -> Callable[[Raw | bytes], Any]:
    """A decoder that gives None for what is missing or has another form."""
    decode = msgspec.json.Decoder(kind, strict=False).decode

    def read(raw: Raw | bytes) -> Any:
        try:
            return decode(raw) if raw else None
        except UNREADABLE:
            return None

    return read


read_name, read_seconds, skim = _reader(str | None), _reader(_Seconds), _reader(Skimmed)
_read_usd, _read_flag, _read_counts = _reader(_Usd), _reader(bool), _reader(_Counts | None)
_read_ticks = _reader(Annotated[int, Meta(ge=0, le=MAX_COST_USD * _TICKS_PER_USD)])
_read_iterations = _reader(Annotated[list[Iteration], Meta(max_length=MAX_ITERATIONS)] | None)


def reported_cost(reported: Reported) -> float | None:
    """In dollars, as OpenRouter and xAI give it."""
    if (ticks := _read_ticks(reported.cost_in_usd_ticks)) is not None:
        return float(ticks / _TICKS_PER_USD)
    cost: float | None = _read_usd(reported.cost)
    if cost is None or not _read_flag(reported.is_byok):
        return cost
    # With one's own key, `cost` is only OpenRouter's fee, and the key's provider bills the rest.
    details = _read_counts(reported.cost_details)
    upstream = details and details.upstream_inference_cost
    return None if upstream is None else float(min(cost + upstream, MAX_COST_USD))


def hour_long_writes(reported: Reported) -> int:
    counts = _read_counts(reported.cache_creation)
    return (counts and counts.ephemeral_1h_input_tokens) or 0


def web_searches(reported: Reported) -> int:
    counts = _read_counts(reported.server_tool_use)
    return (counts and counts.web_search_requests) or 0


def other_iterations(reported: Reported) -> list[Iteration]:
    """Those that the answer's own counts leave out, such as a compaction."""
    iterations: list[Iteration] = _read_iterations(reported.iterations) or []
    # After a fallback, those counts are the last model's alone.
    has_fallback = any(each.type == "fallback_message" for each in iterations)
    counted = "fallback_message" if has_fallback else "message"
    return [each for each in iterations if each.type != counted]
