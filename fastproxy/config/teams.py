"""Admin roles, and signing in with a company's identity. See docs/reference/access.md."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fastproxy.config.values import FilePath, Name, Section, Text, checked_url

AdminRole = Literal["viewer", "team-admin", "operator", "admin"]

Url = Annotated[str, AfterValidator(lambda url: checked_url(url, ("https", "http")))]


class AdminGrant(Section):
    role: AdminRole
    project: Name | None = None

    @model_validator(mode="after")
    def _project_fits_role(self) -> Self:
        if (self.role == "team-admin") != (self.project is not None):
            raise ValueError("`team-admin` needs a `project`, and no other role takes one")
        return self


def _as_grant(value: object) -> object:
    return value if isinstance(value, dict) else {"role": value}


class Oidc(Section):
    issuer: Url
    audience: Annotated[Text, Field(min_length=1)]
    jwks_url: Url | None = None
    ca_file: FilePath | None = None
    groups_claim: Name = "groups"
    user_claim: Name = "sub"
    groups: dict[Name, Name] = {}
    """For each group, its principal. The order counts, as it does in `admin_groups`."""
    admin_groups: dict[Name, Annotated[AdminGrant, BeforeValidator(_as_grant)]] = {}
