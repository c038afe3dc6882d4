"""A provider's fields."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    Tag,
    field_validator,
    model_validator,
)

from fastproxy.config.auth import Auth
from fastproxy.config.values import (
    BaseUrl,
    FilePath,
    Name,
    Number,
    Positive,
    Secret,
    Section,
    Text,
    Variable,
    Weight,
    checked_url,
    secret_from,
)
from fastproxy.config.vendors.table import VENDORS, vendor_at
from fastproxy.config.vendors.vendor import Dialect, Kind, Vendor

FRAMING_HEADERS = {
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "transfer-encoding",
    "upgrade",
}
CREDENTIAL_NAME = re.compile(r"(^|[-_])(authorization|(api)?key|token|secret|password)$", re.I)
NEVER_STORED = "secrets are never stored; write {env: NAME} or {file: PATH}"

# Tags in angle brackets are left out of the paths in error messages.
TextOrSecret = Annotated[
    Annotated[Text, Tag("<text>")] | Annotated[Secret, Tag("<secret>")],
    Discriminator(lambda value: "<secret>" if isinstance(value, dict | Secret) else "<text>"),
]


def _editable_param(name: str) -> str:
    if name.casefold() in ("model", "stream"):
        raise ValueError(f"`{name}` is the gateway's to decide")
    return name


Param = Annotated[Name, AfterValidator(_editable_param)]


class Timeouts(Section):
    connect_ms: Positive = 5000
    first_token_ms: Positive = 300_000
    idle_ms: Positive = 300_000
    total_ms: Positive = 3_600_000
    heartbeat_ms: Positive = 15_000

    def overridden_by(self, other: "Timeouts") -> "Timeouts":
        return self.model_copy(update=other.model_dump(exclude_unset=True))


class ProviderKey(Secret):
    weight: Weight = 1


class Discover(Section):
    dns: bool = False
    file: FilePath | None = None
    interval_seconds: Annotated[Number, Field(ge=0.05, le=86_400)] = 5

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.dns == (self.file is not None):
            raise ValueError("needs exactly one of `dns: true` and `file`")
        return self


class Provider(Section):
    base_url: BaseUrl = ""
    vendor: Name | None = None
    discover: Discover | None = None
    kind: Kind = "openai"
    dialects: Annotated[list[Dialect], Field(min_length=1)] | None = None
    enabled: bool = True
    local: bool = False
    max_inflight: Positive | None = None
    api_key_env: Variable | None = None
    api_key_file: FilePath | None = None
    keys: list[ProviderKey] = Field(default=[], max_length=64)
    auth: Auth | None = None
    headers: dict[Name, TextOrSecret] = {}
    query: dict[Name, TextOrSecret] = {}
    ca_file: FilePath | None = None
    proxy: TextOrSecret | None = None
    timeouts: Timeouts = Timeouts()
    strip_params: list[Param] = []
    allow_params: list[Param] = []

    @field_validator("keys", mode="before")
    @classmethod
    def _no_literal_keys(cls, keys: Any) -> Any:
        if isinstance(keys, list) and any(isinstance(key, str) for key in keys):
            raise ValueError(NEVER_STORED)
        return keys

    @field_validator("headers", "query")
    @classmethod
    def _no_literal_credentials(cls, values: dict[str, str | Secret]) -> dict[str, str | Secret]:
        for name, value in values.items():
            if isinstance(value, str) and CREDENTIAL_NAME.search(name):
                raise ValueError(f"`{name}` holds a credential, and {NEVER_STORED}")
        return values

    @field_validator("headers")
    @classmethod
    def _sendable_headers(cls, headers: dict[str, str | Secret]) -> dict[str, str | Secret]:
        for name in headers:
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise ValueError(f"`{name}` is not a valid header name")
            if name.lower() in FRAMING_HEADERS:
                raise ValueError(f"`{name}` is set by the gateway")
        return headers

    @field_validator("proxy")
    @classmethod
    def _plain_proxy(cls, proxy: str | Secret | None) -> str | Secret | None:
        if isinstance(proxy, str) and "@" in checked_url(proxy, ("http",)):
            raise ValueError(f"holds a password, and {NEVER_STORED}")
        return proxy

    @field_validator("vendor")
    @classmethod
    def _known_vendor(cls, name: str) -> str:
        if name not in VENDORS:
            raise ValueError(f"must be one of {', '.join(VENDORS)}")
        return name

    @model_validator(mode="after")
    def _fill_in_from_vendor(self) -> Self:
        """Not as set fields, so that a snapshot holds only what was written."""
        if self.vendor is not None:
            vendor = VENDORS[self.vendor]
            object.__setattr__(self, "base_url", self.base_url or vendor.base_url)
            if "kind" not in self.model_fields_set:
                object.__setattr__(self, "kind", vendor.kind)
        if not self.base_url:
            raise ValueError("needs a `base_url`, or a `vendor` that has one address")
        return self

    @model_validator(mode="after")
    def _one_key_source(self) -> Self:
        if sum(map(bool, (self.api_key_env, self.api_key_file, self.keys))) > 1:
            raise ValueError("takes only one of `api_key_env`, `api_key_file` and `keys`")
        if self.auth and (self.weighted_keys or "authorization" in map(str.lower, self.headers)):
            raise ValueError("takes either `auth` or a key, not both")
        return self

    @model_validator(mode="after")
    def _vertex_speaks_messages(self) -> Self:
        if self.kind == "vertex-anthropic" and self.spoken_dialects != ["messages"]:
            raise ValueError("a provider of `kind: vertex-anthropic` speaks only `messages`")
        return self

    @model_validator(mode="after")
    def _discovers_directly(self) -> Self:
        if self.discover and self.proxy:
            raise ValueError("can't have both `discover` and `proxy`: the proxy picks the address")
        return self

    @property
    def spoken_dialects(self) -> list[Dialect]:
        """An address alone implies no dialect, since a configuration may rely on translation."""
        if not self.dialects and self.vendor and self.kind == VENDORS[self.vendor].kind:
            return list(VENDORS[self.vendor].dialects)
        return self.dialects or ["messages" if self.kind.endswith("anthropic") else "chat"]

    @property
    def seller(self) -> Vendor:
        """Its row of the vendor table: as named, or else by its address or its kind."""
        if self.vendor:
            return VENDORS[self.vendor]
        return vendor_at(self.base_url, "vertex" if self.kind == "vertex-anthropic" else self.kind)

    @property
    def quirks(self) -> Vendor:
        row = self.seller
        # A cloud's row is about its OpenAI API. Claude there takes what it takes at Anthropic.
        is_cloud = any(row is VENDORS[name] for name in ("azure", "bedrock", "vertex"))
        is_claude = self.kind == "vertex-anthropic" or (is_cloud and self.kind == "anthropic")
        return VENDORS["anthropic"] if is_claude else row

    @property
    def weighted_keys(self) -> list[tuple[Secret, float]]:
        single = secret_from(self.api_key_env, self.api_key_file)
        return [(single, 1)] if single else [(key, key.weight) for key in self.keys]
