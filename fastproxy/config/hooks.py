"""A configuration's choice of a hook. See docs/reference/hooks.md."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidationInfo, field_validator

from fastproxy.config.providers import CREDENTIAL_NAME, NEVER_STORED
from fastproxy.config.values import JsonValue, Name, Secret, Section, Whole

MAX_HOOKS = 64


class HookUse(Section):
    use: Name
    with_: dict[Name, JsonValue] = Field(default={}, alias="with")
    projects: Annotated[list[Name], Field(min_length=1)] | None = None
    timeout_ms: Annotated[Whole, Field(ge=1, le=600_000)] = 1000
    on_error: Literal["refuse", "skip"] = "refuse"

    @field_validator("with_")
    @classmethod
    def _secrets_by_name(cls, settings: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        def checked(name: str, written: dict[str, Any]) -> dict[str, Any]:
            try:
                secret = Secret.model_validate(written, context=info.context)
            except ValidationError as failure:
                cause = failure.errors()[0]["msg"].removeprefix("Value error, ")
                raise ValueError(f"`{name}`: {cause}") from None
            return secret.model_dump(exclude_none=True)

        return replace_secrets(settings, checked)

    def covers(self, project: str | None) -> bool:
        return self.projects is None or project in self.projects


def replace_secrets(
    settings: dict[str, Any], replacement: Callable[[str, dict[str, Any]], Any]
) -> dict[str, Any]:
    """A copy with each `{env: NAME}` and `{file: PATH}` replaced, however deep it lies."""

    def copied(name: str, value: Any) -> Any:
        if isinstance(value, dict) and list(value) in (["env"], ["file"]):
            return replacement(name, value)
        if isinstance(value, dict):
            return replace_secrets(value, replacement)
        if isinstance(value, list):
            return [copied(name, each) for each in value]
        if isinstance(value, str) and CREDENTIAL_NAME.search(name):
            raise ValueError(f"`{name}` holds a credential, and {NEVER_STORED}")
        return value

    return {name: copied(name, value) for name, value in settings.items()}
