"""The configuration's JSON Schema, for editors and for the admin API's own schema."""

from typing import Any

from fastproxy.config.schema import Config


def json_schema(references: str = "#/$defs/{model}") -> dict[str, Any]:
    schema = Config.model_json_schema(ref_template=references)
    for name, field in (("Model", "backends"), ("Pool", "members")):
        entries = schema["$defs"][name]["properties"][field]
        entries["items"] = {"anyOf": [{"type": "string"}, entries["items"]]}
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return schema | {"$schema": dialect, "title": "fastproxy configuration"}
