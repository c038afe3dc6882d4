"""Plain values to a `Config`, or to all of their errors at once."""

import copy
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fastproxy.config import catalog
from fastproxy.config.fixing import LookUp, with_fixed_prices
from fastproxy.config.problems import InvalidConfig, Location, Problem, suggestion
from fastproxy.config.references import find_broken_references
from fastproxy.config.schema import Config, Document

_OWN_STEPS = ("[key]", "<text>", "<secret>", "<multiple>", "<prices>")
_PLAIN_WORDS = {
    "missing": "is required",
    "model_type": "must be a mapping",
    "dict_type": "must be a mapping",
    "list_type": "must be a list",
    "string_type": "must be text",
    "string_too_short": "must not be empty",
    "too_short": "must not be empty",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "int_from_float": "must be a whole number",
    "float_parsing": "must be a number",
    "float_type": "must be a number",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
}


def validate(
    document: Any, folder: Path, stored: Document | None = None, look_up: LookUp = catalog.look_up
) -> Config:
    """`stored` is the configuration that this one would replace."""
    if not isinstance(document, dict):
        raise InvalidConfig([Problem((), "must be a mapping of sections, such as `providers:`")])
    context = {"folder": str(folder)}
    problems = []
    try:
        config = Config.model_validate(document, context=context)
    except ValidationError as failure:
        problems = [explain(error) for error in failure.errors()]
        config = Config.model_validate(_valid_part(document, failure.errors()), context=context)
    problems += find_broken_references(config, document, stored or {})
    if problems:
        raise InvalidConfig(problems)
    return with_fixed_prices(config, look_up)


def explain(error: ErrorDetails) -> Problem:
    location = _location(error)
    if error["type"] == "extra_forbidden":
        return Problem(location, _unknown_key(location))
    if error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace("'", "")
        nearest = suggestion(str(error["input"]), choices.replace(" or ", ", ").split(", "))
        return Problem(location, f"must be {choices}{nearest}")
    return Problem(location, in_plain_words(error["type"], error["msg"]))


def in_plain_words(kind: str, message: str) -> str:
    """Rewords a pydantic error, given its type and message."""
    message = message.removeprefix("Value error, ")
    for subject in ("Input", "String", "List"):
        message = message.replace(f"{subject} should", "must")
    return _PLAIN_WORDS.get(kind, message)


def _location(error: ErrorDetails) -> Location:
    """An error's path without pydantic's own steps, which are never first, second or unknown."""
    steps = error["loc"]
    unknown = len(steps) - 1 if error["type"] == "extra_forbidden" else None
    return tuple(
        step for at, step in enumerate(steps) if at in (0, 1, unknown) or step not in _OWN_STEPS
    )


def _unknown_key(location: Location) -> str:
    key = str(location[-1])
    valid = _keys_at(location[:-1])
    if f"{key}_env" in valid:
        return f"secrets are never stored; use `{key}_env` or `{key}_file`"
    return "unknown key" + (suggestion(key, valid) or f"; the keys here are {', '.join(valid)}")


def _keys_at(location: Location) -> list[str]:
    node = _schema()
    for step in location:
        node = _container(node)
        node = (
            node.get("properties", {}).get(step)
            or node.get("items")
            or node["additionalProperties"]
        )
    return list(_container(node).get("properties", ()))


def _container(node: dict[str, Any]) -> dict[str, Any]:
    """Follows references and unions to the choice that is a mapping or a list."""
    for choice in node.get("anyOf") or node.get("oneOf") or [node]:
        if "$ref" in choice:
            return _container(_schema()["$defs"][choice["$ref"].rpartition("/")[2]])
        if choice.get("type") in ("object", "array"):
            found: dict[str, Any] = choice
            return found
        if "oneOf" in choice:
            return _container(choice)
    return {}


@cache
def _schema() -> dict[str, Any]:
    return Config.model_json_schema()


def _valid_part(document: dict[str, Any], errors: list[ErrorDetails]) -> dict[str, Any]:
    """The document less its faulty entries, so that the names in the rest can still be checked."""
    valid = copy.deepcopy(document)
    while errors:
        for error in errors:
            location = _location(error)
            # A section that lacks a field of its own can only go as a whole.
            depth = 1 if error["type"] == "missing" and len(location) == 2 else 2
            *parents, last = location if error["type"] == "extra_forbidden" else location[:depth]
            if location[0] == "hooks":  # Taking one out of the list would renumber the others.
                parents, last = [], "hooks"
            try:
                holder: Any = valid
                for step in parents:
                    holder = holder[step]
                del holder[last]
            except KeyError:
                continue  # An earlier error has already taken it away.
        try:
            Config.model_validate(valid)
            errors = []
        except ValidationError as failure:
            errors = failure.errors()
    return valid
