"""A provider's `auth`: a cloud's own credentials, in place of a key."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Self

from pydantic import Field, model_validator

from fastproxy.config.values import Section

Region = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,40}$")]


@dataclass(frozen=True)
class Cloud:
    name: str
    extra: str
    library: str
    modules: tuple[str, ...]

    @property
    def is_installed(self) -> bool:
        try:
            return all(map(find_spec, self.modules))
        except ImportError:  # A module's package is missing too.
            return False

    @property
    def how_to_install(self) -> str:
        return f"install `fastproxy[{self.extra}]`"


CLOUDS = {
    "aws": Cloud("AWS", "aws", "botocore", ("botocore",)),
    "google": Cloud("Google", "google", "google-auth", ("google.auth", "requests")),
    "azure": Cloud("Azure", "azure", "azure-identity", ("azure.identity",)),
}


class AwsAuth(Section):
    region: Region


class GoogleAuth(Section):
    pass


class AzureAuth(Section):
    pass


class Auth(Section):
    aws: AwsAuth | None = None
    google: GoogleAuth | None = None
    azure: AzureAuth | None = None

    @model_validator(mode="after")
    def _one_cloud(self) -> Self:
        if sum(getattr(self, cloud) is not None for cloud in CLOUDS) != 1:
            raise ValueError(
                "needs exactly one of `aws: {region: NAME}`, `google: {}` and `azure: {}`"
            )
        return self

    @property
    def cloud(self) -> str:
        return next(cloud for cloud in CLOUDS if getattr(self, cloud) is not None)
