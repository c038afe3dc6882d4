"""The ledger's record of one request. It never holds text from a prompt or an answer."""

import re

import msgspec

FailedAttempt = tuple[str, str, int, str | None]
"""Model, provider, the status (0 if there was none), and why it failed."""

RefusalCause = tuple[str | None, str | None]
"""The gateway's sentence, and the parameter at fault."""

UpstreamCause = tuple[str | None, str | None]
"""The upstream's own code, and the parameter at fault."""

OtherCharge = tuple[str, str, int, int, int, int, int | None]
"""For an attempt that did not answer: model, provider, the four counts of tokens, and the cost."""

HookOutcome = tuple[str, str, str]
"""The hook, its method, and how the call ended, if it refused or failed."""

Original = tuple[str, str | None, bool, float, float | None, int, int, int | None]
"""Of a shadowed request: id, model, whether it failed, latency, TTFT, both tokens, and cost."""
SHADOW = "shadow"
"""A shadow request's route and tag."""

_TRACEPARENT = re.compile(
    r"(?!ff|00.{53}-)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(?=-|\Z)"
)


class Row(msgspec.Struct, array_like=True, gc=False):
    """Stored by position: a new field goes at the end and has a default, so old rows still read."""

    id: str
    time: float
    """When the request ended."""
    day: int
    """That time's date in `budgets.timezone`, as an ordinal."""
    snapshot_version: int
    endpoint: str
    principal: str | None
    key_id: str | None
    project: str | None
    status: int
    result: str
    error: str | None
    latency_ms: float

    requested_model: str | None = None
    route: str | None = None
    tag: str | None = None
    session: str | None = None
    tool: str | None = None
    task_type: str | None = None

    model: str | None = None
    provider: str | None = None
    tier: int | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    usage_estimated: bool = False
    estimated_cost: int | None = None
    """Nano-dollars, as is `cost`. None is unpriced."""
    cost: int | None = 0
    project_pays: bool = False
    """False if a header named the project, which does not open that project's budget."""
    ttft_ms: float | None = None
    stop_reason: str | None = None
    attempts: int = 0
    failed_attempts: tuple[FailedAttempt, ...] = ()

    # What routing knew, for replay. A lazy fact is None if no rule asked for it.
    stream: bool = False
    max_tokens: int | None = None
    prompt_estimate: int | None = None
    budget_used_percent: float | None = None
    pin: str | None = None
    no_fallback: bool = False
    matched_headers: dict[str, str] | None = None
    """Only values that some rule spells out, since any other might be a secret."""

    cache: str | None = None
    """`hit` or `semantic`. A pinned request's result is `forced` even then."""
    is_private: bool | None = None
    prompt_class: str | None = None
    """Empty if it was found to have none."""
    capabilities: tuple[str, ...] | None = None
    budget_pressure: float | None = None
    profile: str | None = None
    max_cost: int | None = None
    traceparent: str | None = None
    endpoint_address: str | None = None
    hedged: bool = False
    hedge_cost: int = 0
    """The part of `cost` that is for the prompt of the attempt that was cut."""
    other_charges: tuple[OtherCharge, ...] = ()
    """Their costs are part of `cost`. Their tokens are not part of the row's."""
    end_user: str | None = None
    lacks_a_price: bool = False
    """Whether `cost` is known for some of its attempts and not for others."""
    hooks: tuple[HookOutcome, ...] = ()
    original: Original | None = None
    refusal: RefusalCause | None = None
    upstream_causes: tuple[UpstreamCause, ...] = ()
    """One for each of `failed_attempts`, unless an older release wrote the row."""

    @property
    def is_retried(self) -> bool:
        """Whether it had several attempts, and one failed otherwise than by losing a hedge."""
        return self.attempts > 1 and any(each[3] != "hedge_lost" for each in self.failed_attempts)


def valid_traceparent(header: str | None) -> str | None:
    """W3C Trace Context's four fields. A later version may have more, which are left out."""
    found = header and _TRACEPARENT.match(header)
    return found[0] if found else None


encode = msgspec.msgpack.Encoder().encode
decode_row = msgspec.msgpack.Decoder(Row).decode
decode_rows = msgspec.msgpack.Decoder(list[Row]).decode
