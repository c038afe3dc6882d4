"""What routing may know about a request."""

import math
from collections.abc import Callable
from typing import Any, Generic, Protocol, Self, TypeVar, overload

from fastproxy.config.prices import PICOS_PER_MICRO, Price
from fastproxy.routing.catalog import Caller

Value = TypeVar("Value")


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


class Headers(Protocol):
    def get(self, name: str, /) -> str | None:
        """`name` is in lower case."""


class Facts:
    """A subclass works each lazy fact out from a real request, at most once and only if asked.

    Any fact can also be given, with `assume`.
    """

    pin: str | None = None
    no_fallback = False
    project: str | None = None
    session: str | None = None
    tool: str | None = None
    generates_text = True
    expected_output_ratio = 0.5
    prices: tuple[Price, ...] = ()
    """Those within reach of the name that was asked for. `decide` sets this."""

    def __init__(self, caller: Caller, model: str | None, stream: bool, headers: Headers) -> None:
        self.caller = caller
        self.model = model
        self.stream = stream
        self.headers = headers

    def assume(self, **facts: Any) -> Self:
        vars(self).update(facts)
        return self

    @lazy
    def prompt_tokens(self) -> int | None:
        return None

    @lazy
    def max_tokens(self) -> int | None:
        return None

    @lazy
    def conversation(self) -> int | None:
        """A 63-bit hash that stays the same as a conversation grows."""
        return None

    @lazy
    def now(self) -> float:
        """Unix time."""
        return 0.0

    @lazy
    def budget_used_percent(self) -> float | None:
        """Of the fullest of the caller's own budgets and its project's."""
        return None

    @lazy
    def request_cost_micros(self) -> int | None:
        costs = [cost for price in self.prices if (cost := self.cost_at(price)) is not None]
        return -(-min(costs) // PICOS_PER_MICRO) if costs else None

    def cost_at(self, price: Price) -> int | None:
        """The prompt plus the output cap, or the expected output if there is no cap."""
        prompt_tokens = self.prompt_tokens
        if prompt_tokens is None:
            return None
        output_tokens = self.max_tokens if self.generates_text else 0
        if output_tokens is None:
            output_tokens = math.ceil(prompt_tokens * self.expected_output_ratio)
        return price.cost(prompt_tokens, output_tokens)
