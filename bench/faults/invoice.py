"""What the mock provider charges, by its own price list and with none of the gateway's code."""

from dataclasses import dataclass
from typing import NamedTuple


class Tariff(NamedTuple):
    """In nano-dollars."""

    prompt_token: int = 0
    output_token: int = 0
    request: int = 0


PRICE_LIST = {
    "chat-cheap": Tariff(400, 1600),
    "chat-dear": Tariff(1400, 1600),
    "narrow-cheap": Tariff(400, 1600),
    "narrow-dear": Tariff(1400, 1600),
    # A few answers of millions of tokens would outweigh all the rest, so their output is free.
    "bulk-cheap": Tariff(400),
    "bulk-dear": Tariff(1400),
    "probe": Tariff(request=1000),
}
OWN_ERRORS = frozenset({"reset at once", "not HTTP", "a web page", "status 500", "status 429"})
"""The faults in which the provider generates nothing. They are free."""


@dataclass
class InvoiceLine:
    """One request that reached the provider."""

    token: str
    model: str
    fault: str | None
    prompt_tokens: int
    output_tokens: int
    was_cut: bool = False
    """Whether its caller hung up before it ended."""

    def cut_after(self, output_tokens: int) -> None:
        self.was_cut, self.output_tokens = True, min(output_tokens, self.output_tokens)

    @property
    def nanos(self) -> int:
        if self.fault in OWN_ERRORS and not self.was_cut:
            return 0
        tariff = PRICE_LIST[self.model]
        tokens = self.prompt_tokens * tariff.prompt_token + self.output_tokens * tariff.output_token
        return tariff.request + tokens
