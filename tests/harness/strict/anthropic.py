"""Anthropic's Messages API. Unless a rule says otherwise, it is from the Python SDK's types."""

import json
import re

from .schemas import nodes, objects

SIGNATURE = "anthropic-signature-"
"""How the signatures begin that it takes for its own."""

_FIELDS = """model messages max_tokens system stream stop_sequences temperature top_p top_k tools
    tool_choice thinking output_config metadata cache_control context_management service_tier"""
_MEDIA_TYPES = {
    "image": ("image/jpeg", "image/png", "image/gif", "image/webp"),
    "document": ("application/pdf", "text/plain"),
}


def problems(request):
    yield from (f"{name}: Extra inputs" for name in request.keys() - _FIELDS.split())
    if request.get("thinking", {}).get("budget_tokens", 0) >= request["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`"
    # The API reference: an opaque id, and no name, e-mail address or phone number.
    if "@" in request.get("metadata", {}).get("user_id", ""):
        yield "user_id appears to contain an email address"
    if json.dumps(request).count('"cache_control"') > 4:  # The prompt caching guide.
        yield "A maximum of 4 blocks with cache_control may be provided"
    schemas = [tool["input_schema"] for tool in request.get("tools", ()) if tool.get("strict")]
    if form := request.get("output_config", {}).get("format"):
        schemas.append(form["schema"])
    for schema in schemas:  # The SDK's `transform_schema`.
        if any(each.get("additionalProperties") is not False for each in objects(schema)):
            yield "For 'object' type, 'additionalProperties' must be explicitly set to false"
        if any(
            each.keys() & {"minimum", "maximum", "maxLength", "oneOf"} for each in nodes(schema)
        ):
            yield "a property of the schema is not supported"
    names = [tool["name"] for tool in request.get("tools", ())]
    if len(set(names)) < len(names) or not all(
        re.fullmatch(r"[\w-]{1,128}", n, re.A) for n in names
    ):
        yield "tools.name: names must be unique, and match '^[a-zA-Z0-9_-]{1,128}$'"
    yield from _conversation(request["messages"])


def _conversation(messages):
    """From the tool use guide, and the errors that it quotes."""
    waiting, used = [], set()
    for message in messages:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        settings = {"output_config", "clear_at"} if message["role"] == "system" else set()
        if message.keys() - settings != {"role", "content"} or not blocks:
            yield "a message is a role and some content"
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        leading = [block.get("tool_use_id") for block in blocks[: len(results)]]
        if sorted(results) != sorted(waiting) or results != leading:
            yield "tool_use ids were found without tool_result blocks immediately after"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for call_id in waiting:
            if call_id in used or not re.fullmatch(r"[\w-]+", call_id, re.A):
                yield "tool_use ids must be unique, and match '^[a-zA-Z0-9_-]+$'"
            used.add(call_id)
        for block in blocks:
            yield from _block(block)


def _block(block):
    kind = block["type"]
    if kind == "text" and not block["text"].strip():
        yield "text content blocks must be non-empty"
    if kind == "thinking" and not block["signature"].startswith(SIGNATURE):
        yield "Invalid `signature` in `thinking` block"
    if kind == "tool_use" and not isinstance(block["input"], dict):
        yield "tool_use.input: Input should be a valid dictionary"
    media_type = block.get("source", {}).get("media_type") if kind in _MEDIA_TYPES else None
    if media_type and media_type not in _MEDIA_TYPES[kind]:
        yield f"source.media_type: Input should be one of {_MEDIA_TYPES[kind]}"
    if kind == "tool_result" and isinstance(block.get("content"), list):
        for inner in block["content"]:
            yield from _block(inner)
