"""Reasoning that only its own provider accepts back: signed thinking and encrypted items.

A block is recognised by its signature. For a reasoning item, its id serves as the signature.
"""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from fastproxy.dialects.dialect import Dialect
from fastproxy.dialects.reasoning import DETAILS_PREFIX
from fastproxy.dialects.request.body import wrong_type
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prompt import string_at
from fastproxy.dialects.request.vocabulary import REASONING_TYPES
from fastproxy.dialects.stepwise import encode_json

# How a thinking block travels in a bridged reasoning item's `encrypted_content`.
SIGNED_PREFIX = "fastproxy-signed:"
REDACTED_PREFIX = "fastproxy-redacted:"

UNSIGNED = ""
"""Stands for the signature of reasoning that a chat engine made, which has none."""

_SIGNATURE_FIELDS = {"thinking": "signature", "redacted_thinking": "data"}

rejects_a_signature = re.compile(
    rb"invalid\W+(signature|data)\W+in\W+(redacted_)?thinking|invalid_encrypted_content"
    rb"|item with id\W+rs_",
    re.I,
).search


def signature_of(block: Any) -> str | None:
    """A reasoning block's signature. None for any other block."""
    if type(block) is not dict:
        return None
    kind = block.get("type")
    if kind == "reasoning":
        encrypted = string_at(block, "encrypted_content")
        thought, name = thought_in(encrypted, ""), string_at(block, "id") or encrypted or UNSIGNED
        return signature_of(thought) if thought else UNSIGNED if "_bridged_" in name else name
    field = _SIGNATURE_FIELDS.get(kind) if type(kind) is str else None
    signature = field and string_at(block, field)
    return UNSIGNED if signature and signature.startswith(DETAILS_PREFIX) else signature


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


def signatures_among(blocks: Any) -> list[str]:
    signatures = map(signature_of, blocks if type(blocks) is list else ())
    return [signature for signature in signatures if signature is not None]


def find_signatures(body: JsonBody, dialect: Dialect) -> tuple[list[str], str | None]:
    """Every signature in a request, and the newest one if a tool loop is open."""
    if not body.may_mention(dialect.turns_field, REASONING_TYPES):
        return [], None
    turns, field = body.skeleton(dialect.turns_field), dialect.reasoning_field
    signatures: list[str] = []
    in_loop = None
    for turn in turns if type(turns) is list else ():
        if type(turn) is not dict:
            continue
        if turn.get("role") == "user" and not _holds_a_result(turn):
            in_loop = None
        for signature in signatures_among([turn] if field is None else turn.get(field)):
            signatures.append(signature)
            in_loop = signature or in_loop or UNSIGNED
    return signatures, in_loop


def without_signatures(
    body: JsonBody, dialect: Dialect, is_removed: Callable[[str], bool]
) -> JsonBody:
    """A copy of a request less some of its reasoning. Its other turns stay byte for byte."""
    try:
        return _without_signatures(body, dialect, is_removed)
    except RecursionError:
        raise wrong_type(dialect.turns_field, "less deeply nested") from None


def _without_signatures(
    body: JsonBody, dialect: Dialect, is_removed: Callable[[str], bool]
) -> JsonBody:
    def is_kept(block: Any) -> bool:
        return (signature := signature_of(block)) is None or not is_removed(signature)

    name, field = dialect.turns_field, dialect.reasoning_field
    sent = msgspec.json.decode(body.fields[name], type=list[msgspec.Raw])
    kept: list[Any] = []
    in_loop = find_signatures(body, dialect)[1]
    for raw, turn in zip(sent, body.get(name), strict=True):
        blocks = turn.get(field) if type(turn) is dict else None
        if type(blocks) is not list or all(map(is_kept, blocks)):
            kept += [raw] if is_kept(turn) else []
        elif remaining := list(filter(is_kept, blocks)):
            kept.append(turn | {field: remaining})
        elif field != "content":  # A turn with no content left is dropped whole.
            kept.append({key: value for key, value in turn.items() if value is not blocks})
    fields = body.fields | {name: kept}
    thinking = body.get("thinking")
    # With a thinking budget, Anthropic wants an open loop's turn to begin with its own thinking.
    has_budget = type(thinking) is dict and thinking.get("type") == "enabled"
    if has_budget and in_loop is not None and is_removed(in_loop):
        del fields["thinking"]
    return JsonBody(encode_json(fields), is_rewritten=True)


def _holds_a_result(turn: dict[str, Any]) -> bool:
    content = turn.get("content")
    blocks = content if type(content) is list else ()
    return any(type(block) is dict and block.get("type") == "tool_result" for block in blocks)
