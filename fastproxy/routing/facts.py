"""What routing may know about a request."""

import math
from collections.abc import Callable
from typing import Any, Generic, Literal, Protocol, Self, TypeVar, overload

from xxhash import xxh3_64_intdigest

from fastproxy.config.prices import PICOS_PER_MICRO, Extras, Price
from fastproxy.config.schema import Config
from fastproxy.config.selection import SIMPLE
from fastproxy.routing.blocks import PromptBlocks
from fastproxy.routing.callers import Caller
from fastproxy.routing.content.policy import AllowList, ContentPolicy, Task

Value = TypeVar("Value")
AwaitedFact = Literal["task_label", "prompt_class"]


class lazy(Generic[Value]):
    """`functools.cached_property` without its lock, which costs 0.5 µs on Python 3.11."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self._name = compute.__name__

    @overload
    def __get__(self, owner: None, kind: type) -> Self: ...
    @overload
    def __get__(self, owner: object, kind: type) -> Value: ...
    def __get__(self, owner: object, kind: type) -> Self | Value:
        if owner is None:
            return self
        value = self._compute(owner)
        setattr(owner, self._name, value)
        return value


class Pending(Exception):
    """A fact that only a model can give. `decide` passes its name on."""

    def __init__(self, fact: AwaitedFact) -> None:
        self.fact = fact


class Headers(Protocol):
    def get(self, name: str, /) -> str | None:
        """`name` is in lower case."""

    def __contains__(self, name: str, /) -> bool: ...


class Facts:
    """A subclass works each lazy fact out from a real request, at most once and only if asked.

    Any fact can also be given, with `assume`.
    """

    pin: str | None = None
    no_fallback = False
    no_cache = False
    profile: str | None = None
    max_cost: int | None = None
    """In nano-dollars."""
    project: str | None = None
    end_user: str | None = None
    session: str | None = None
    tool: str | None = None
    generates_text = True
    spilled: tuple[object, ...] = ()
    """The targets of rules whose room, dispatch has found, this request can't use."""
    signed_by = 0
    """The origin of the signed thinking in an open tool loop, if it is known."""
    location: tuple[str, str] | None = None
    """The model and the provider that hold the stored response which the request names."""
    location_endpoint: str | None = None
    """The discovered endpoint that holds it."""
    location_param = "previous_response_id"
    """The field that names it."""
    accesses_stored_response = False
    """The request reads or deletes that response, so it has no prompt for rules to test."""

    # `decide` sets these.
    content_policy = ContentPolicy(Config.model_construct())
    prices: tuple[Price, ...] = ()
    """Those within reach of the name that was asked for."""
    wildcard_match = ""
    """What stands for the `*`, if the model is a wildcard."""
    allow_list: AllowList | None = None
    is_restricted = False
    """By `allow_list` or by `max_cost`."""
    classified: Task | None = None
    """`task`, if anything has asked for it."""
    demand: tuple[int, int, int] | None = None
    """A block, and what to record as its `Fleet.demand_for` if the request is sent."""

    def __init__(self, caller: Caller, model: str | None, stream: bool, headers: Headers) -> None:
        self.caller = caller
        self.model = model
        self.stream = stream
        self.headers = headers

    def assume(self, **facts: Any) -> Self:
        for name, value in facts.items():
            setattr(self, name, value)
        return self

    @lazy
    def prompt_tokens(self) -> int | None:
        return None

    @lazy
    def max_tokens(self) -> int | None:
        return None

    @lazy
    def extras(self) -> Extras | None:
        """What it asks for that is charged apart from tokens: a service tier, images, seconds."""
        return None

    @lazy
    def conversation(self) -> int | None:
        """A 62-bit hash that stays the same as a conversation grows."""
        return None

    @lazy
    def has_answers(self) -> bool:
        """Whether the request goes on from earlier turns."""
        return False

    @lazy
    def blocks(self) -> PromptBlocks | None:
        """None for a request that generates no text."""
        return None

    @lazy
    def session_key(self) -> int:
        return xxh3_64_intdigest(f"{self.caller.name}\n{self.session}".encode()) >> 1

    @lazy
    def now(self) -> float:
        """Unix time."""
        return 0.0

    @lazy
    def budget_used_percent(self) -> float | None:
        """Of the fullest of the caller's own budgets and its project's."""
        return None

    @lazy
    def budget_pressure(self) -> float | None:
        """As `budget_used_percent`, with the gateway's budgets too."""
        return None

    @lazy
    def budget_remaining(self) -> int | None:
        """In nano-dollars, of the emptiest."""
        return None

    @lazy
    def capabilities(self) -> frozenset[str]:
        """What a model needs in order to serve the request."""
        return frozenset()

    @lazy
    def is_private(self) -> bool:
        return False

    @lazy
    def task_label(self) -> str:
        """The classifier's verdict."""
        return SIMPLE

    @lazy
    def prompt_class(self) -> str | None:
        return None

    @lazy
    def task(self) -> Task:
        content_policy = self.content_policy
        task = content_policy.private if self.is_private else content_policy.tasks[self.task_label]
        self.classified = task
        return task

    @lazy
    def request_cost_micros(self) -> int | None:
        prompt_tokens = self.prompt_tokens
        if prompt_tokens is None or not self.prices:
            return None
        output_tokens = self.max_tokens if self.generates_text else 0
        if output_tokens is None:
            output_tokens = math.ceil(prompt_tokens * self.task.output_ratio)
        least = None
        for price in self.prices:
            cost = price.cost(
                prompt_tokens, output_tokens, self.extras if price.has_extras else None
            )
            if cost is not None and (least is None or cost < least):
                least = cost
        return None if least is None else min(-(-least // PICOS_PER_MICRO), 2**60)

    def cost_at(self, price: Price) -> int | None:
        """The prompt plus the output cap, or the expected output if there is no cap."""
        prompt_tokens = self.prompt_tokens
        if prompt_tokens is None:
            return None
        output_tokens = self.max_tokens if self.generates_text else 0
        if output_tokens is None:
            task = self.classified or self.content_policy.simple
            output_tokens = math.ceil(prompt_tokens * task.output_ratio)
        return price.cost(prompt_tokens, output_tokens, self.extras if price.has_extras else None)
