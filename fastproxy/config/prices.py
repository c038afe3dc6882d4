"""What a backend charges."""

from dataclasses import dataclass

from fastproxy.config.schema import Backend, Model

PICOS_PER_USD = 10**12
PICOS_PER_MICRO = 10**6


@dataclass(frozen=True, slots=True)
class Price:
    """In trillionths of a dollar, so that a price per token is a whole number. None is unknown."""

    input: int | None
    output: int | None
    per_request: int

    @classmethod
    def of(cls, model: Model, backend: Backend) -> "Price":
        def picos(field: str, per: int) -> int | None:
            usd = getattr(backend, field)
            usd = getattr(model, field) if usd is None else usd
            return None if usd is None else round(usd * PICOS_PER_USD / per)

        input, output = picos("input_per_mtok", 10**6), picos("output_per_mtok", 10**6)
        per_request = picos("per_request_usd", 1)
        if input is None and output is None and per_request is not None:
            return cls(0, 0, per_request)
        return cls(input, output, per_request or 0)

    def cost(self, prompt_tokens: int, output_tokens: int) -> int | None:
        if self.input is None or (self.output is None and output_tokens):
            return None
        return self.per_request + prompt_tokens * self.input + output_tokens * (self.output or 0)

    @property
    def is_known(self) -> bool:
        return self.input is not None

    @property
    def is_free(self) -> bool:
        return self.cost(1, 1) == 0


def prices_of(model: Model) -> list[Price]:
    return [Price.of(model, backend) for backend in model.backends]
