"""The kinds of value that a configuration is made of."""

import json
import os
import re
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

import orjson
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

MAX_NAME_LENGTH = 200
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


class Section(BaseModel):
    """A mapping with fixed keys. A key left empty means the same as one left out."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, value: Any) -> Any:
        if value is None:
            return {}
        if isinstance(value, dict) and None in value.values():
            known = {field.alias or name for name, field in cls.model_fields.items()}
            return {k: v for k, v in value.items() if v is not None or k not in known}
        return value


def field_errors(faults: dict[str, str]) -> ValidationError:
    """The error for a cross-field check to raise, so that each fault is reported at its field."""
    return ValidationError.from_exception_data(
        "Section",
        [
            {"type": "value_error", "loc": (field,), "input": None, "ctx": {"error": message}}
            for field, message in faults.items()
        ],
    )


class WrittenInt(int):
    """A number from a file that remembers its spelling, so that `007` can still be a name."""

    text: str


class WrittenFloat(float):
    """As `WrittenInt`, for `3.10`."""

    text: str


def _as_written(value: Any) -> Any:
    if isinstance(value, WrittenInt | WrittenFloat):
        return value.text
    if isinstance(value, int | float):
        return str(value).lower()
    return value


def _one_line(value: str) -> str:
    if _CONTROL_CHARACTER.search(value):
        raise ValueError("must be one line, without control characters")
    return value


def _not_a_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _variable_name(name: str) -> str:
    # The value is never repeated: it may be a secret pasted in the wrong place.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, not its value")
    if name.upper().startswith("FASTPROXY_"):
        raise ValueError("FASTPROXY_* variables belong to the gateway and can't be named")
    return name


def _beside_the_file(path: str, info: ValidationInfo) -> str:
    folder = (info.context or {}).get("folder", "")
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def checked_url(url: str, schemes: tuple[str, ...]) -> str:
    """Returns `url` if it is an address that a connection can be made to."""
    parts = urlsplit(url)
    if parts.scheme not in schemes or not parts.hostname:
        starts = " or ".join(f"{scheme}://" for scheme in schemes)
        raise ValueError(f"must be an address that starts with {starts}")
    if re.search(r"[^!-~]", url):
        raise ValueError("must be ASCII, without spaces")
    try:
        parts.hostname.encode("idna")
        _ = parts.port
    except ValueError:
        raise ValueError("has an invalid host name or port") from None
    return url


def _base_url(url: str) -> str:
    parts = urlsplit(checked_url(url, ("http", "https")))
    if "@" in parts.netloc:
        raise ValueError("must not hold credentials; use api_key_env or headers")
    if parts.query or parts.fragment:
        raise ValueError("must not have a query or a fragment; use `query`")
    return url.rstrip("/")


def _json_value(value: Any) -> Any:
    try:
        # orjson refuses a `WrittenFloat`, and would turn infinity into null.
        return orjson.loads(orjson.dumps(json.loads(json.dumps(value, allow_nan=False))))
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"must be a JSON value ({error})") from None


# The bound makes pydantic read the text, and so refuse half a surrogate pair.
Unicode = Annotated[str, Field(max_length=2**24)]
Text = Annotated[str, BeforeValidator(_as_written), AfterValidator(_one_line)]
Name = Annotated[
    str,
    Field(min_length=1, max_length=MAX_NAME_LENGTH),
    BeforeValidator(_as_written),
    AfterValidator(_one_line),
]
Whole = Annotated[int, Field(ge=-(2**53), le=2**53), BeforeValidator(_not_a_boolean)]
Count = Annotated[int, Field(ge=0, le=2**53), BeforeValidator(_not_a_boolean)]
Positive = Annotated[int, Field(ge=1, le=2**53), BeforeValidator(_not_a_boolean)]
Number = Annotated[float, BeforeValidator(_not_a_boolean)]
Weight = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_not_a_boolean)]
Usd = Annotated[float, Field(ge=0, le=1e9), BeforeValidator(_not_a_boolean)]
Variable = Annotated[str, AfterValidator(_variable_name)]
FilePath = Annotated[Text, AfterValidator(_beside_the_file)]
BaseUrl = Annotated[str, AfterValidator(_base_url)]
JsonValue = Annotated[Any, AfterValidator(_json_value)]


class Secret(Section):
    """Where a secret is read from. The secret itself is never stored."""

    env: Variable | None = None
    file: FilePath | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.env is None) == (self.file is None):
            raise ValueError("needs exactly one of `env` and `file`")
        return self


def secret_from(env: str | None, file: str | None) -> Secret | None:
    """The secret that a `*_env` field or its `*_file` twin names."""
    return Secret.model_construct(env=env, file=file) if env or file else None
