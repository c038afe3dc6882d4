"""What routing may know about a request."""

import math
import sys
from collections.abc import Callable
from typing import Any, Final, Literal, Protocol, Self, final

from mypy_extensions import mypyc_attr
from xxhash import xxh3_64_intdigest

from fastproxy.config.prices import PICOS_PER_MICRO, Extras, Price
from fastproxy.config.schema import Config
from fastproxy.config.selection import SIMPLE
from fastproxy.routing.blocks import PromptBlocks
from fastproxy.routing.callers import Caller
from fastproxy.routing.content.policy import AllowList, ContentPolicy, Task

AwaitedFact = Literal["task_label", "prompt_class"]

_NO_POLICY: Final = ContentPolicy(Config.model_construct())
_CONVERSIONS: Final[dict[str, Callable[[Any], object]]] = {
    "capabilities": frozenset,
    **dict.fromkeys(("now", "budget_used_percent", "budget_pressure"), float),
    **dict.fromkeys(("prompt_tokens", "max_tokens", "max_cost", "budget_remaining"), math.ceil),
    **dict.fromkeys(("is_private", "has_answers", "no_fallback", "no_cache"), bool),
    **dict.fromkeys(("stream", "generates_text"), bool),
}
"""Compiled, a field takes only its own type."""


@final
class Unknown:
    """Stands for a lazy fact that nothing has asked for yet."""


UNKNOWN: Final = Unknown()


class Pending(Exception):
    """A fact that only a model can give. `decide` passes its name on."""

    def __init__(self, fact: AwaitedFact) -> None:
        self.fact = fact


class Headers(Protocol):
    def get(self, name: str, /) -> str | None:
        """`name` is in lower case."""

    def __contains__(self, name: str, /) -> bool: ...


@mypyc_attr(allow_interpreted_subclasses=True)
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
    content_policy: ContentPolicy = _NO_POLICY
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

    # The lazy facts. Each has a property, which calls its `find_` method the first time.
    known_prompt_tokens: int | Unknown | None = UNKNOWN
    known_max_tokens: int | Unknown | None = UNKNOWN
    known_extras: Extras | Unknown | None = UNKNOWN
    known_conversation: int | Unknown | None = UNKNOWN
    known_has_answers: bool | Unknown = UNKNOWN
    known_blocks: PromptBlocks | Unknown | None = UNKNOWN
    known_session_key: int | Unknown = UNKNOWN
    known_now: float | Unknown = UNKNOWN
    known_budget_used_percent: float | Unknown | None = UNKNOWN
    known_budget_pressure: float | Unknown | None = UNKNOWN
    known_budget_remaining: int | Unknown | None = UNKNOWN
    known_capabilities: frozenset[str] | Unknown = UNKNOWN
    known_is_private: bool | Unknown = UNKNOWN
    known_task_label: str | Unknown = UNKNOWN
    known_prompt_class: str | Unknown | None = UNKNOWN
    known_task: Task | Unknown = UNKNOWN
    known_request_cost_micros: int | Unknown | None = UNKNOWN

    def __init__(self, caller: Caller, model: str | None, stream: object, headers: Headers) -> None:
        self.caller = caller
        self.model = model
        self.stream = bool(stream)
        self.headers = headers

    def assume(self, **facts: Any) -> Self:
        """A name that is no fact is ignored."""
        for name, value in facts.items():
            known = sys.intern(f"known_{name}")  # Or the type's cache would keep each new string.
            field = known if hasattr(self, known) else name
            if hasattr(self, field):
                convert = _CONVERSIONS.get(name)
                if convert is not None and (value is not None or convert is bool):
                    value = convert(value)
                setattr(self, field, value)
        return self

    @property
    def prompt_tokens(self) -> int | None:
        if isinstance(self.known_prompt_tokens, Unknown):
            self.known_prompt_tokens = self.find_prompt_tokens()
        return self.known_prompt_tokens

    @property
    def max_tokens(self) -> int | None:
        if isinstance(self.known_max_tokens, Unknown):
            self.known_max_tokens = self.find_max_tokens()
        return self.known_max_tokens

    @property
    def extras(self) -> Extras | None:
        """What it asks for that is charged apart from tokens: a service tier, images, seconds."""
        if isinstance(self.known_extras, Unknown):
            self.known_extras = self.find_extras()
        return self.known_extras

    @property
    def conversation(self) -> int | None:
        """A 62-bit hash that stays the same as a conversation grows."""
        if isinstance(self.known_conversation, Unknown):
            self.known_conversation = self.find_conversation()
        return self.known_conversation

    @property
    def has_answers(self) -> bool:
        """Whether the request goes on from earlier turns."""
        if isinstance(self.known_has_answers, Unknown):
            self.known_has_answers = self.find_has_answers()
        return self.known_has_answers

    @property
    def blocks(self) -> PromptBlocks | None:
        """None for a request that generates no text."""
        if isinstance(self.known_blocks, Unknown):
            self.known_blocks = self.find_blocks()
        return self.known_blocks

    @property
    def session_key(self) -> int:
        if isinstance(self.known_session_key, Unknown):
            self.known_session_key = self.find_session_key()
        return self.known_session_key

    @property
    def now(self) -> float:
        """Unix time."""
        if isinstance(self.known_now, Unknown):
            self.known_now = self.find_now()
        return self.known_now

    @property
    def budget_used_percent(self) -> float | None:
        """Of the fullest of the caller's own budgets and its project's."""
        if isinstance(self.known_budget_used_percent, Unknown):
            self.known_budget_used_percent = self.find_budget_used_percent()
        return self.known_budget_used_percent

    @property
    def budget_pressure(self) -> float | None:
        """As `budget_used_percent`, with the gateway's budgets too."""
        if isinstance(self.known_budget_pressure, Unknown):
            self.known_budget_pressure = self.find_budget_pressure()
        return self.known_budget_pressure

    @property
    def budget_remaining(self) -> int | None:
        """In nano-dollars, of the emptiest."""
        if isinstance(self.known_budget_remaining, Unknown):
            self.known_budget_remaining = self.find_budget_remaining()
        return self.known_budget_remaining

    @property
    def capabilities(self) -> frozenset[str]:
        """What a model needs in order to serve the request."""
        if isinstance(self.known_capabilities, Unknown):
            self.known_capabilities = self.find_capabilities()
        return self.known_capabilities

    @property
    def is_private(self) -> bool:
        if isinstance(self.known_is_private, Unknown):
            self.known_is_private = self.find_is_private()
        return self.known_is_private

    @property
    def task_label(self) -> str:
        """The classifier's verdict."""
        if isinstance(self.known_task_label, Unknown):
            self.known_task_label = self.find_task_label()
        return self.known_task_label

    @property
    def prompt_class(self) -> str | None:
        if isinstance(self.known_prompt_class, Unknown):
            self.known_prompt_class = self.find_prompt_class()
        return self.known_prompt_class

    @property
    def task(self) -> Task:
        if isinstance(self.known_task, Unknown):
            self.known_task = self.find_task()
        return self.known_task

    @property
    def request_cost_micros(self) -> int | None:
        if isinstance(self.known_request_cost_micros, Unknown):
            self.known_request_cost_micros = self.find_request_cost_micros()
        return self.known_request_cost_micros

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

    # What a subclass works out from a real request.

    def find_prompt_tokens(self) -> int | None:
        return None

    def find_max_tokens(self) -> int | None:
        return None

    def find_extras(self) -> Extras | None:
        return None

    def find_conversation(self) -> int | None:
        return None

    def find_has_answers(self) -> bool:
        return False

    def find_blocks(self) -> PromptBlocks | None:
        return None

    def find_session_key(self) -> int:
        return xxh3_64_intdigest(f"{self.caller.name}\n{self.session}".encode()) >> 1

    def find_now(self) -> float:
        return 0.0

    def find_budget_used_percent(self) -> float | None:
        return None

    def find_budget_pressure(self) -> float | None:
        return None

    def find_budget_remaining(self) -> int | None:
        return None

    def find_capabilities(self) -> frozenset[str]:
        return frozenset()

    def find_is_private(self) -> bool:
        return False

    def find_task_label(self) -> str:
        return SIMPLE

    def find_prompt_class(self) -> str | None:
        return None

    def find_task(self) -> Task:
        content_policy = self.content_policy
        task = content_policy.private if self.is_private else content_policy.tasks[self.task_label]
        self.classified = task
        return task

    def find_request_cost_micros(self) -> int | None:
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
