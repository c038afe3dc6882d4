"""Every field of the configuration, with its default. See docs/reference/configuration.md."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    field_validator,
    model_validator,
)

from fastproxy.config.rules import Rule, TimeZone
from fastproxy.config.selection import (
    Cache,
    Capability,
    Classification,
    Classifier,
    Embedder,
    PressureStep,
    Privacy,
    PromptClass,
    Routing,
    Tier,
)
from fastproxy.config.values import (
    BaseUrl,
    Count,
    FilePath,
    JsonValue,
    Name,
    Number,
    Positive,
    Secret,
    Section,
    Text,
    Usd,
    Variable,
    Weight,
    Whole,
    checked_url,
    secret_from,
)

Document = dict[str, Any]

MAX_PRIORITY = 1000

_FRAMING_HEADERS = {
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "transfer-encoding",
    "upgrade",
}
_CREDENTIAL_NAME = re.compile(r"(^|[-_])(authorization|(api)?key|token|secret|password)$", re.I)
_NEVER_STORED = "secrets are never stored; write {env: NAME} or {file: PATH}"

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


def shorthand_for(key: str) -> BeforeValidator:
    """Lets a bare name stand for `{key: name}`."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


class Timeouts(Section):
    connect_ms: Positive = 5000
    first_token_ms: Positive = 300_000
    idle_ms: Positive = 300_000
    total_ms: Positive = 3_600_000
    heartbeat_ms: Positive = 15_000

    def overridden_by(self, other: "Timeouts") -> "Timeouts":
        return self.model_copy(update=other.model_dump(exclude_unset=True))


Dialect = Literal["chat", "messages", "responses"]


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
    base_url: BaseUrl
    discover: Discover | None = None
    kind: Literal["openai", "azure", "anthropic"] = "openai"
    dialects: Annotated[list[Dialect], Field(min_length=1)] | None = None
    enabled: bool = True
    local: bool = False
    max_inflight: Positive | None = None
    api_key_env: Variable | None = None
    api_key_file: FilePath | None = None
    keys: list[ProviderKey] = Field(default=[], max_length=64)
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
            raise ValueError(_NEVER_STORED)
        return keys

    @field_validator("headers", "query")
    @classmethod
    def _no_literal_credentials(cls, values: dict[str, str | Secret]) -> dict[str, str | Secret]:
        for name, value in values.items():
            if isinstance(value, str) and _CREDENTIAL_NAME.search(name):
                raise ValueError(f"`{name}` holds a credential, and {_NEVER_STORED}")
        return values

    @field_validator("headers")
    @classmethod
    def _sendable_headers(cls, headers: dict[str, str | Secret]) -> dict[str, str | Secret]:
        for name in headers:
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise ValueError(f"`{name}` is not a valid header name")
            if name.lower() in _FRAMING_HEADERS:
                raise ValueError(f"`{name}` is set by the gateway")
        return headers

    @field_validator("proxy")
    @classmethod
    def _plain_proxy(cls, proxy: str | Secret | None) -> str | Secret | None:
        if isinstance(proxy, str) and "@" in checked_url(proxy, ("http",)):
            raise ValueError(f"holds a password, and {_NEVER_STORED}")
        return proxy

    @model_validator(mode="after")
    def _one_key_source(self) -> Self:
        if sum(map(bool, (self.api_key_env, self.api_key_file, self.keys))) > 1:
            raise ValueError("takes only one of `api_key_env`, `api_key_file` and `keys`")
        return self

    @model_validator(mode="after")
    def _discovers_directly(self) -> Self:
        if self.discover and self.proxy:
            raise ValueError("can't have both `discover` and `proxy`: the proxy picks the address")
        return self

    @property
    def spoken_dialects(self) -> list[Dialect]:
        return self.dialects or ["messages" if self.kind == "anthropic" else "chat"]

    @property
    def weighted_keys(self) -> list[tuple[Secret, float]]:
        single = secret_from(self.api_key_env, self.api_key_file)
        return [(single, 1)] if single else [(key, key.weight) for key in self.keys]


PoolPolicy = Literal["cache-affinity", "least-loaded", "lowest-latency", "round-robin", "weighted"]
Policy = Literal[PoolPolicy, "cheapest"]


class Priced(Section):
    input_per_mtok: Usd | None = None
    output_per_mtok: Usd | None = None
    cached_input_per_mtok: Usd | None = None
    cache_write_per_mtok: Usd | None = None
    per_request_usd: Usd | None = None


class Backend(Priced):
    provider: Name
    model: Name | None = None
    weight: Weight = 1


class Hedge(Section):
    after_ms: Positive | None = None
    max_share: Annotated[Number, Field(ge=0, le=1)] = 0.05


class Model(Priced):
    backends: list[Annotated[Backend, shorthand_for("provider")]] = Field(min_length=1)
    model: Name | None = None
    policy: Policy = "cache-affinity"
    hedge: Hedge | None = None
    tier: Tier | None = None
    capabilities: list[Capability] = []
    context: Positive | None = None
    strip_params: list[Param] = []
    set_params: dict[Param, JsonValue] = {}


class Member(Section):
    model: Name
    weight: Weight = 1


class Pool(Section):
    members: list[Annotated[Member, shorthand_for("model")]] = Field(min_length=1)
    policy: PoolPolicy = "weighted"
    split: Literal["conversation", "request"] = "conversation"

    @field_validator("policy", mode="before")
    @classmethod
    def _not_by_price(cls, policy: Any) -> Any:
        if policy == "cheapest":
            raise ValueError(
                "`cheapest` only chooses among one model's backends; to choose a model by price, "
                "target `auto`, or use the min_ and max_request_cost_micros conditions"
            )
        return policy

    @model_validator(mode="after")
    def _split_fits_policy(self) -> Self:
        if self.split == "request" and self.policy == "cache-affinity":
            raise ValueError("`split: request` needs another policy than `cache-affinity`")
        return self


class FrontendModel(Section):
    rules: list[Rule] = Field(default=[], max_length=1000)
    fallback: list[Name] = []

    def ordered_rules(self) -> list[tuple[int, Rule]]:
        """In the order they are tested, each with its place in `rules`."""
        return sorted(
            enumerate(self.rules),
            key=lambda item: item[0] if item[1].position is None else item[1].position,
        )


class Role(Section):
    models: list[Name] = []
    frontend_models: list[Name] | None = None
    direct: bool = True
    priority: Annotated[Whole, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] = 0


class Budget(Section):
    daily_max_usd: Usd | None = None
    monthly_max_usd: Usd | None = None

    @property
    def is_set(self) -> bool:
        return self.daily_max_usd is not None or self.monthly_max_usd is not None


class Budgets(Budget):
    timezone: TimeZone = "UTC"
    hold_output_tokens: Count = 4096
    pressure_downgrade: list[PressureStep] = []


class CallerLimits(Section):
    requests_per_minute: Count | None = None
    tokens_per_minute: Count | None = None
    concurrent: Count | None = None


class Project(Section):
    local_only: bool = False
    min_tier: Tier = 1
    require_providers: list[Name] = []
    forbid_providers: list[Name] = []
    limits: CallerLimits = CallerLimits()
    budget: Budget = Budget()


class Principal(Section):
    roles: list[Name] = []
    key_env: Variable | None = None
    key_file: FilePath | None = None
    project: Name | None = None
    limits: CallerLimits = CallerLimits()
    budget: Budget = Budget()

    @model_validator(mode="after")
    def _one_key_source(self) -> Self:
        if self.key_env and self.key_file:
            raise ValueError("takes only one of `key_env` and `key_file`")
        return self

    @property
    def key(self) -> Secret | None:
        return secret_from(self.key_env, self.key_file)


def _origin(origin: str) -> str:
    if origin != "*" and not re.fullmatch(r"[a-z][a-z0-9+.-]*://[!-.0-~]+/?", origin, re.I):
        raise ValueError('must be "*" or an origin such as https://app.example.com')
    return origin.rstrip("/").lower()


class Cors(Section):
    origins: list[Annotated[str, AfterValidator(_origin)]] = []


class Retry(Section):
    max_retries: Count = 1
    max_backends: Positive = 3
    backoff_initial_ms: Count = 100
    backoff_max_ms: Count = 2000
    on_context_overflow: bool = False


class Queue(Section):
    max_waiting: Count = 1000
    max_wait_ms: Count = 30_000
    fair_by: Literal["principal", "project", "none"] = "principal"


class Limits(Section):
    max_request_bytes: Positive = 64 * 2**20
    max_response_bytes: Positive = 128 * 2**20
    max_open_requests: Positive = 20_000
    max_lag_ms: Positive = 100
    max_buffered_bytes: Positive | None = None

    @property
    def buffered_bytes(self) -> int:
        """By default 1 GiB, or enough for the largest request and its answer."""
        largest = self.max_request_bytes + self.max_response_bytes
        return self.max_buffered_bytes or max(2**30, largest)


class Ledger(Section):
    retention_days: Annotated[float, Field(gt=0, le=100_000)] = 30
    max_bytes: Positive = 10 * 2**30


class Config(Section):
    anonymous: bool = False
    cors: Cors = Cors()
    default_model: Name | None = None
    providers: dict[Name, Provider] = {}
    models: dict[Name, Model] = {}
    pools: dict[Name, Pool] = {}
    frontend_models: dict[Name, FrontendModel] = {}
    aliases: dict[Name, Name] = {}
    roles: dict[Name, Role] = {}
    principals: dict[Name, Principal] = {}
    projects: dict[Name, Project] = {}
    budgets: Budgets = Budgets()
    classification: Classification = Classification()
    classifier: Classifier = Classifier()
    prompt_classes: dict[Name, PromptClass] = {}
    embedder: Embedder = Embedder()
    privacy: Privacy = Privacy()
    routing: Routing = Routing()
    cache: Cache = Cache()
    retry: Retry = Retry()
    timeouts: Timeouts = Timeouts()
    queue: Queue = Queue()
    limits: Limits = Limits()
    ledger: Ledger = Ledger()

    @property
    def needs_embedder(self) -> bool:
        return bool(self.prompt_classes) or (self.cache.enabled and self.cache.semantic.enabled)

    def rule_headers(self) -> dict[str, set[str]]:
        """The header values that rules name, which are the only ones that a row may hold."""
        named: dict[str, set[str]] = {}
        for frontend in self.frontend_models.values():
            for name, value in (item for rule in frontend.rules for item in rule.headers.items()):
                named.setdefault(name.lower(), set()).add(value)
        return named

    def document(self) -> Document:
        """What was written, as plain values: the form that is stored."""
        return self.model_dump(mode="json", exclude_unset=True)
