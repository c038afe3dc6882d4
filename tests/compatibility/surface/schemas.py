"""A JSON Schema as lines. Fields go by their paths, since the names of types may change."""

import json
from functools import reduce


def fields(subject, schema, document, path="", depth=20):
    name = f"{subject} {path}".rstrip()
    yield name
    if isinstance(default := schema.get("default"), str | int | float):
        yield f"{name} defaults to {_spelt(default)}"
    for form in _forms(schema, document):
        if choices := form.get("enum") or ("const" in form and [form["const"]]):
            yield from (f"{name} takes {_spelt(choice)}" for choice in choices)
        elif kinds := form.get("type"):
            kinds = [kinds] if isinstance(kinds, str) else kinds
            yield from (f"{name} takes {kind}" for kind in kinds)
        yield from (f"{name} requires {field}" for field in form.get("required", ()))
        inner = {f".{field}": each for field, each in form.get("properties", {}).items()}
        inner |= {".*": form.get("additionalProperties"), "[]": form.get("items")}
        for step, each in inner.items():
            if depth and isinstance(each, dict):
                yield from fields(subject, each, document, (path + step).lstrip("."), depth - 1)


def _forms(schema, document):
    if "$ref" in schema:
        yield from _forms(reduce(dict.get, schema["$ref"].split("/")[1:], document), document)
    for word in ("anyOf", "oneOf", "allOf"):
        for each in schema.get(word, ()):
            yield from _forms(each, document)
    yield schema


def _spelt(value):
    return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)
