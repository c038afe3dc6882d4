"""Reasoning that only its maker takes back: signed thinking blocks, and encrypted reasoning items.

A block's seal is the text by which it is known again: its signature, or an item's id.
"""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from fastproxy.config.schema import Dialect
from fastproxy.dialects.body import wrong_type
from fastproxy.dialects.jsonbody import JsonBody
from fastproxy.dialects.prompt import string_at

# How a thinking block travels in a bridged reasoning item's `encrypted_content`.
SIGNED_PREFIX = "fastproxy-signed:"
REDACTED_PREFIX = "fastproxy-redacted:"

UNSIGNED = ""
"""The seal of reasoning that a chat engine made."""

_TURNS: dict[Dialect, str] = {"chat": "messages", "messages": "messages", "responses": "input"}
_BLOCKS: dict[Dialect, str] = {"chat": "thinking_blocks", "messages": "content"}
_SEAL_FIELDS = {"thinking": "signature", "redacted_thinking": "data"}

rejects_a_seal = re.compile(
    rb"invalid\W+(signature|data)\W+in\W+(redacted_)?thinking|invalid_encrypted_content"
    rb"|item with id\W+rs_",
    re.I,
).search


def seal_of(block: Any) -> str | None:
    """None for anything but reasoning."""
    if type(block) is not dict:
        return None
    kind = block.get("type")
    if kind == "reasoning":
        encrypted = string_at(block, "encrypted_content")
        thought, name = thought_in(encrypted, ""), string_at(block, "id") or encrypted or UNSIGNED
        return seal_of(thought) if thought else UNSIGNED if "_bridged_" in name else name
    field = _SEAL_FIELDS.get(kind) if type(kind) is str else None
    return field and (string_at(block, field) or UNSIGNED)


def thought_in(encrypted_content: str, text: str) -> dict[str, Any] | None:
    if encrypted_content.startswith(SIGNED_PREFIX):
        signature = encrypted_content.removeprefix(SIGNED_PREFIX)
        return {"type": "thinking", "thinking": text, "signature": signature}
    if encrypted_content.startswith(REDACTED_PREFIX):
        return {
            "type": "redacted_thinking",
            "data": encrypted_content.removeprefix(REDACTED_PREFIX),
        }
    return None


def seals_among(blocks: Any) -> list[str]:
    seals = map(seal_of, blocks if type(blocks) is list else ())
    return [seal for seal in seals if seal is not None]


def find_seals(body: JsonBody, dialect: Dialect) -> tuple[list[str], str | None]:
    """All of a request's, and the newest if a tool loop is open."""
    turns = body.get(_TURNS[dialect])
    seals: list[str] = []
    in_loop = None
    for turn in turns if type(turns) is list else ():
        if type(turn) is not dict:
            continue
        if turn.get("role") == "user" and not _holds_a_result(turn):
            in_loop = None
        for seal in seals_among([turn] if dialect == "responses" else turn.get(_BLOCKS[dialect])):
            seals.append(seal)
            in_loop = seal or in_loop or UNSIGNED
    return seals, in_loop


def without_seals(body: JsonBody, dialect: Dialect, goes: Callable[[str], bool]) -> JsonBody:
    """A copy of a request less some of its reasoning. Its other turns stay byte for byte."""
    try:
        return _without_seals(body, dialect, goes)
    except RecursionError:
        raise wrong_type(_TURNS[dialect], "less deeply nested") from None


def _without_seals(body: JsonBody, dialect: Dialect, goes: Callable[[str], bool]) -> JsonBody:
    def is_kept(block: Any) -> bool:
        return (seal := seal_of(block)) is None or not goes(seal)

    name = _TURNS[dialect]
    sent = msgspec.json.decode(body.fields[name], type=list[msgspec.Raw])
    kept: list[Any] = []
    in_loop = find_seals(body, dialect)[1]
    for raw, turn in zip(sent, body.get(name), strict=True):
        blocks = turn.get(_BLOCKS.get(dialect)) if type(turn) is dict else None
        if type(blocks) is not list or all(map(is_kept, blocks)):
            kept += [raw] if is_kept(turn) else []
        elif remaining := list(filter(is_kept, blocks)):
            kept.append(turn | {_BLOCKS[dialect]: remaining})
        elif dialect == "chat":
            kept.append({field: value for field, value in turn.items() if value is not blocks})
    fields = body.fields | {name: kept}
    thinking = body.get("thinking")
    # With a thinking budget, Anthropic wants an open loop's turn to begin with its own thinking.
    has_budget = type(thinking) is dict and thinking.get("type") == "enabled"
    if has_budget and in_loop is not None and goes(in_loop):
        del fields["thinking"]
    return JsonBody(msgspec.json.encode(fields))


def _holds_a_result(turn: dict[str, Any]) -> bool:
    content = turn.get("content")
    blocks = content if type(content) is list else ()
    return any(type(block) is dict and block.get("type") == "tool_result" for block in blocks)
