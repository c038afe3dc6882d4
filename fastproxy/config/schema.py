"""Every field of the configuration, with its default. See docs/reference/configuration.md."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from fastproxy.config.hooks import MAX_HOOKS, HookUse
from fastproxy.config.pricing import CatalogName, Priced, Prices
from fastproxy.config.providers import Discover as Discover
from fastproxy.config.providers import Param as Param
from fastproxy.config.providers import Provider as Provider
from fastproxy.config.providers import ProviderKey as ProviderKey
from fastproxy.config.providers import TextOrSecret
from fastproxy.config.providers import Timeouts as Timeouts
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
from fastproxy.config.teams import Oidc
from fastproxy.config.values import (
    Count,
    FilePath,
    JsonValue,
    Name,
    Number,
    Positive,
    Secret,
    Section,
    Usd,
    Variable,
    Weight,
    Whole,
    checked_url,
    secret_from,
)
from fastproxy.config.vendors.vendor import Dialect as Dialect

Document = dict[str, Any]

MAX_PRIORITY = 1000


def shorthand_for(key: str) -> BeforeValidator:
    """Lets a bare name stand for `{key: name}`."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


PoolPolicy = Literal["cache-affinity", "least-loaded", "lowest-latency", "round-robin", "weighted"]
Policy = Literal[PoolPolicy, "cheapest"]


class Backend(Priced):
    provider: Name
    model: Name | None = None
    weight: Weight = 1
    price_from: CatalogName | None = None


class Hedge(Section):
    after_ms: Positive | None = None
    max_share: Annotated[Number, Field(ge=0, le=1)] = 0.05


class Model(Priced):
    backends: list[Annotated[Backend, shorthand_for("provider")]] = Field(min_length=1)
    model: Name | None = None
    policy: Policy = "cache-affinity"
    hedge: Hedge | None = None
    prompt_caching: Literal["auto", "off"] = "off"
    tier: Tier | None = None
    capabilities: list[Capability] = []
    context: Positive | None = None
    strip_params: list[Param] = []
    set_params: dict[Param, JsonValue] = {}
    price_from: CatalogName | None = None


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


class Shadow(Section):
    target: Name
    percent: Annotated[Number, Field(ge=0, le=100)] = 100


class FrontendModel(Section):
    rules: list[Rule] = Field(default=[], max_length=1000)
    fallback: list[Name] = []
    shadow: Shadow | None = None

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


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("is not a valid header name")
    if name.lower() in ("authorization", "proxy-authorization", "x-api-key", "api-key", "cookie"):
        raise ValueError("holds a credential, which must not reach the ledger")
    return name


class EndUsers(Section):
    """What applies to each of the people behind one principal."""

    header: Annotated[Name, AfterValidator(_header_name)] | None = None
    required: bool = False
    budget: Budget = Budget()
    limits: CallerLimits = CallerLimits()


class Principal(Section):
    roles: list[Name] = []
    key_env: Variable | None = None
    key_file: FilePath | None = None
    project: Name | None = None
    limits: CallerLimits = CallerLimits()
    budget: Budget = Budget()
    end_users: EndUsers | None = None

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


class Streams(Section):
    interval_ms: Annotated[Count, Field(le=1000)] = 0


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


class Responses(Section):
    store: bool = False
    ttl_seconds: Positive = 86_400
    max_bytes: Positive = 2**30


class Alerts(Section):
    webhook: TextOrSecret | None = None
    budget_at: list[Annotated[Number, Field(gt=0, le=1)]] = Field(default=[0.8, 1], max_length=20)

    @field_validator("webhook")
    @classmethod
    def _an_address(cls, webhook: str | Secret | None) -> str | Secret | None:
        is_literal = isinstance(webhook, str)
        if is_literal and "@" in urlsplit(checked_url(str(webhook), ("http", "https"))).netloc:
            raise ValueError("holds a password; write {env: NAME} or {file: PATH}")
        return webhook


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
    responses: Responses = Responses()
    hooks: list[HookUse] = Field(default=[], max_length=MAX_HOOKS)
    retry: Retry = Retry()
    timeouts: Timeouts = Timeouts()
    streams: Streams = Streams()
    queue: Queue = Queue()
    limits: Limits = Limits()
    ledger: Ledger = Ledger()
    alerts: Alerts | None = None
    prices: Prices = Prices()
    oidc: Oidc | None = None

    @property
    def needs_embedder(self) -> bool:
        is_semantic = self.cache.enabled and self.cache.semantic.enabled
        return bool(self.prompt_classes) or is_semantic or self.classifier.embedding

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


def as_written(document: Document) -> Document:
    """A stored configuration without the prices that publishing took from the catalog."""
    if not (isinstance(prices := document.get("prices"), dict) and "fixed" in prices):
        return document
    prices = {name: value for name, value in prices.items() if name != "fixed"}
    others = {name: section for name, section in document.items() if name != "prices"}
    return others | {"prices": prices} if prices else others
