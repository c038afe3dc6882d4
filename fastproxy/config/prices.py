"""What a backend charges."""

from dataclasses import dataclass
from typing import Final

from fastproxy.config.schema import Backend, Model

PICOS_PER_USD: Final = 10**12
PICOS_PER_MICRO: Final = 10**6
NANOS_PER_USD: Final = 10**9
_DEAREST_REQUEST_NANOS: Final = 10**15


def to_nanos(picos: int) -> int:
    return (picos + 500) // 1000


@dataclass(frozen=True)
class Price:
    """A backend's prices, in trillionths of a dollar so that they are whole. None is unknown."""

    input: int | None
    output: int | None
    per_request: int
    cached_input: int
    cache_write: int
    is_known: bool
    is_free: bool

    @classmethod
    def of(cls, model: Model, backend: Backend) -> "Price":
        def picos(field: str, per: int) -> int | None:
            usd = getattr(backend, field)
            usd = getattr(model, field) if usd is None else usd
            return None if usd is None else round(usd * PICOS_PER_USD / per)

        input, output = picos("input_per_mtok", 10**6), picos("output_per_mtok", 10**6)
        per_request = picos("per_request_usd", 1)
        if input is None and output is None and per_request is not None:
            input = output = 0
        cached, written = (
            picos(f"{name}_per_mtok", 10**6) for name in ("cached_input", "cache_write")
        )
        return cls(
            input,
            output,
            per_request or 0,
            cached_input=(input or 0) if cached is None else cached,
            cache_write=(input or 0) if written is None else written,
            is_known=input is not None,
            is_free=input == 0 and output == 0 and not (per_request or cached or written),
        )

    def cost(self, prompt_tokens: int, output_tokens: int) -> int | None:
        if self.input is None or (self.output is None and output_tokens):
            return None
        return self.per_request + prompt_tokens * self.input + output_tokens * (self.output or 0)

    def bill(self, prompt_tokens: int, output_tokens: int, cached: int, written: int) -> int | None:
        """A request's cost in nano-dollars. `cached` and `written` are parts of the prompt."""
        cost = self.cost(prompt_tokens - cached - written, output_tokens)
        if cost is None:
            return None
        cost += cached * self.cached_input + written * self.cache_write
        return min(to_nanos(cost), _DEAREST_REQUEST_NANOS)  # Sums of costs must fit in 64 bits.


def prices_of(model: Model) -> list[Price]:
    return [Price.of(model, backend) for backend in model.backends]
