"""The configuration's JSON Schema, for editors and for the admin API's own schema."""

from typing import Any

from fastproxy.config.schema import Config

_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}


def _with_bounds(node: Any) -> Any:
    """Renames `ge`, `le` and the like, which pydantic leaves as they are after a validator."""
    if isinstance(node, dict):
        later_bounds = {_BOUNDS[key]: value for key, value in node.items() if key in _BOUNDS}
        return {k: _with_bounds(v) for k, v in node.items() if k not in _BOUNDS} | later_bounds
    return list(map(_with_bounds, node)) if isinstance(node, list) else node


def json_schema(references: str = "#/$defs/{model}") -> dict[str, Any]:
    schema: dict[str, Any] = _with_bounds(Config.model_json_schema(ref_template=references))
    for name, field in (("Model", "backends"), ("Pool", "members")):
        entries = schema["$defs"][name]["properties"][field]
        entries["items"] = {"anyOf": [{"type": "string"}, entries["items"]]}
    groups = schema["$defs"]["Oidc"]["properties"]["admin_groups"]
    groups["additionalProperties"] = {"anyOf": [{"type": "string"}, groups["additionalProperties"]]}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return schema | {"$schema": dialect, "title": "fastproxy configuration"}
