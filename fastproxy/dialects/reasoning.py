"""A chat model's earlier reasoning, in the form in which each provider takes it back."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import msgspec
from xxhash import xxh32_hexdigest

from fastproxy.dialects.request.fields import Json, Target, text_part
from fastproxy.dialects.values import has_too_many_values

DETAILS_PREFIX = "fastproxy-details:"
"""Begins a thinking block's signature that carries OpenRouter's `reasoning_details`."""

FIELDS = ("reasoning_content", "reasoning")
_CAME_IN = "fastproxy.field"
_STREAMED_TEXTS = {"reasoning.text": "text", "reasoning.summary": "summary"}
_LONGEST_SIGNATURE = 2**23
_decode_details = msgspec.json.Decoder(list[dict[str, Any]]).decode


def with_reasoning(message: Json, reasoning: str, target: Target) -> Json:
    field = target.habits.reasoning_field
    if not reasoning or field is None:
        return message
    if field != "content":
        return {field: reasoning} | message
    said = message.get("content") or []
    said = [text_part(said)] if type(said) is str else said if type(said) is list else []
    return message | {"content": [{"type": "thinking", "thinking": [text_part(reasoning)]}, *said]}


def with_details(message: Json, reasoning: str, details: list[Json], target: Target) -> Json:
    """As `with_reasoning`, for a turn whose signatures carried `details`."""
    if own := joined(each for each in details if each.get("type") != _CAME_IN):
        return message | {"reasoning_details": own}
    field = details[0].get("name") if details and target.habits.gets_own_reasoning else None
    if reasoning and field in FIELDS:
        return {str(field): reasoning} | message
    return with_reasoning(message, reasoning, target)


def came_in(field: str) -> Json:
    """A detail of our own, by which a provider of no known vendor gets its reasoning back."""
    return {"type": _CAME_IN, "name": field}


def details_as_signature(details: list[Json], provider: str) -> str:
    packed = b64encode(msgspec.json.encode(joined(details))).decode()
    return f"{_opening(provider)}{packed}"


def details_in(signature: str, target: Target) -> list[Json]:
    """What a signature carries, if it goes to its maker or to a provider known to take it."""
    opening = DETAILS_PREFIX if target.habits.takes_reasoning_details else _opening(target.provider)
    if not signature.startswith(opening) or len(signature) > _LONGEST_SIGNATURE:
        return []
    try:
        document = b64decode(signature.rpartition(":")[2])
        return [] if has_too_many_values(document) else _decode_details(document)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return []


def joined(details: Iterable[Json]) -> list[Json]:
    """Puts a stream's pieces together, as a plain answer would have had them."""
    whole: list[Json] = []
    for (kind, _), run in groupby(details, lambda each: (each.get("type"), each.get("index"))):
        pieces = list(run)
        if (field := _STREAMED_TEXTS.get(kind) if type(kind) is str else None) is None:
            whole += pieces
            continue
        texts = [text for piece in pieces if type(text := piece.get(field)) is str]
        given = {name: value for piece in pieces for name, value in piece.items() if value}
        whole.append(pieces[0] | given | {field: "".join(texts)})
    return whole


def _opening(provider: str) -> str:
    return f"{DETAILS_PREFIX}{xxh32_hexdigest(provider.encode())}:"
