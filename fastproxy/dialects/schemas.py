"""JSON schemas for structured output, of which each provider takes a different subset."""

from collections.abc import Iterator
from typing import Any

from fastproxy.dialects.request.fields import Json
from fastproxy.dialects.stepwise import encode_json

_HOLD_ONE = ("items",)
_HOLD_A_LIST = ("anyOf", "oneOf", "allOf")
_HOLD_BY_NAME = ("properties", "$defs", "definitions")
# As anthropic-sdk-python's lib/_parse/_transform.py has them, and the API's documentation.
_ANTHROPIC_KEYWORDS = frozenset(
    ("type", "enum", "const", "required", "title", "description", "default", "pattern", "$ref")
)
_ANTHROPIC_FORMATS = (
    *("date-time", "time", "date", "duration", "email"),
    *("hostname", "uri", "ipv4", "ipv6", "uuid"),
)
_ANNOTATIONS = ("$schema", "$id", "additionalProperties")


def fits_strict_mode(schema: Json) -> bool:
    """OpenAI's: an object at the top, every object closed, and every property required."""
    for node in _nodes(schema):
        if "oneOf" in node or "allOf" in node:
            return False
        if _is_object(node):
            names, required = node.get("properties") or {}, node.get("required") or []
            if node.get("additionalProperties") is not False or type(required) is not list:
                return False
            if type(names) is not dict or names.keys() - {r for r in required if type(r) is str}:
                return False
    return schema.get("type") == "object"


def can_be_closed(schema: Json) -> bool:
    """False if it has a free-form object, which would have to stay empty."""
    return not any(
        type(node.get("additionalProperties")) is dict
        or not (node.get("properties") or node.get("additionalProperties") is False)
        for node in _nodes(schema)
        if _is_object(node)
    )


def closed(schema: Any) -> Any:
    """For Anthropic: its objects closed, and the bounds that it can't enforce put into words."""
    if type(schema) is not dict:
        return schema
    kept: Json = {}
    in_words: Json = {}
    for name, value in schema.items():
        if name in _HOLD_ONE:
            kept[name] = closed(value)
        elif name in _HOLD_A_LIST and type(value) is list:
            kept["anyOf" if name == "oneOf" else name] = list(map(closed, value))
        elif name in _HOLD_BY_NAME and type(value) is dict:
            kept[name] = {key: closed(inner) for key, inner in value.items()}
        elif _is_enforced(name, value):
            kept[name] = value
        elif name not in _ANNOTATIONS:
            in_words[name] = value
    if _is_object(schema):
        kept["additionalProperties"] = False
    if in_words:
        before = kept.get("description")
        opening = f"{before}\n\n" if type(before) is str else ""
        kept["description"] = opening + encode_json(in_words).decode()
    return kept


def _is_enforced(name: str, value: Any) -> bool:
    if name == "format":
        return value in _ANTHROPIC_FORMATS
    return value in (0, 1) if name == "minItems" else name in _ANTHROPIC_KEYWORDS


def _is_object(node: Json) -> bool:
    kind = node.get("type")
    return kind == "object" or "properties" in node or (type(kind) is list and "object" in kind)


def _nodes(schema: Json) -> Iterator[Json]:
    pending: list[Any] = [schema]
    while pending:
        if type(node := pending.pop()) is not dict:
            continue
        yield node
        for name, value in node.items():
            if name in _HOLD_ONE:
                pending.append(value)
            elif name in _HOLD_A_LIST and type(value) is list:
                pending += value
            elif name in _HOLD_BY_NAME and type(value) is dict:
                pending += value.values()
