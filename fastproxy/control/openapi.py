"""The admin port's OpenAPI schema: FastAPI's, and what FastAPI can't see."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from fastproxy.config.jsonschema import json_schema

_TEXT, _OPTIONAL_TEXT = {"type": "string"}, {"type": ["string", "null"]}
_ERROR_FIELDS = {"message": _TEXT, "type": _TEXT, "code": _TEXT, "param": _OPTIONAL_TEXT}
_ERROR = {
    "type": "object",
    "properties": {"error": {"type": "object", "properties": _ERROR_FIELDS}},
    "required": ["error"],
}
_REFUSAL = {
    "description": "Refused. The message names the cause.",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}},
}


def describe_api(app: FastAPI) -> dict[str, Any]:
    api = get_openapi(title=app.title, version=app.version, routes=app.routes)
    config = json_schema("#/components/schemas/{model}")
    del config["$schema"]
    schemas = api["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas |= config.pop("$defs") | {"Config": config, "Error": _ERROR}
    api["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    api["security"] = [{"token": []}]
    for operations in api["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"] |= {"4XX": _REFUSAL, "503": _REFUSAL}
    return api
