"""Seeded traffic of several kinds, sized for a fleet and a load."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count, cycle, islice

from bench.fleet.engine import BLOCK_TOKENS
from bench.fleet.traces import Request

LOADS = {"light": 0.3, "heavy": 1.0}
"""Shares of a kind's `heavy_rate`."""


class _Maker:
    def __init__(self, seed: int, engines: int) -> None:
        self.random = random.Random(seed)
        self.engines = engines
        self._ids = count()

    def length(self, median: int, spread: float) -> int:
        """Log-normal, cut off at eight times the median."""
        return min(math.ceil(median * self.random.lognormvariate(0, spread)), 8 * median)

    def prefix(self, tokens: int) -> list[int]:
        return list(islice(self._ids, math.ceil(tokens / BLOCK_TOKENS)))

    def request(self, prefix: Sequence[int], new_tokens: int, output_tokens: int) -> Request:
        tokens = len(prefix) * BLOCK_TOKENS + new_tokens
        return Request(0, tokens, output_tokens, [*prefix, *self.prefix(new_tokens)])

    def conversation(
        self, system: Sequence[int], opening: int, turn: int, output: int, turns: int
    ) -> Iterator[Request]:
        """The sizes are medians."""
        request = self.request(system, self.length(opening, 1) + BLOCK_TOKENS, 0)
        answers_at: list[int] = []
        for _ in range(self.length(turns, 0.7)):
            # The partial last block is a turn of its own, since the next request replaces it.
            kept, part = divmod(request.prompt_tokens, BLOCK_TOKENS)
            answers_at = sorted({*answers_at, kept})
            request = replace(request, output_tokens=self.length(output, 0.8))
            yield replace(request, answers_at=answers_at)
            new_tokens = part + request.output_tokens + self.length(turn, 1) + 32
            request = self.request(request.blocks[:kept], new_tokens, 0)

    def interleaved(self, begin: Callable[[], Iterator[Request]], each: int) -> Iterator[Request]:
        """Keeps `each` conversations open for every engine, and lets a random one speak."""
        open_ones = [begin() for _ in range(each * self.engines)]
        while True:
            at = self.random.randrange(len(open_ones))
            while (request := next(open_ones[at], None)) is None:
                open_ones[at] = begin()
            yield request


def _conversations(maker: _Maker) -> Iterator[Request]:
    system = maker.prefix(BLOCK_TOKENS)
    return maker.interleaved(lambda: maker.conversation(system, 3000, 400, 250, 4), 15)


def _documents(maker: _Maker) -> Iterator[Request]:
    documents = [maker.prefix(maker.length(12_000, 0.6)) for _ in range(20 * maker.engines)]
    popularity = list(accumulate(1 / (rank + 5) for rank in range(len(documents))))
    while True:
        [document] = maker.random.choices(documents, cum_weights=popularity)
        yield maker.request(document, maker.length(80, 0.7), maker.length(120, 0.8))


def _agents(maker: _Maker) -> Iterator[Request]:
    system = maker.prefix(16_000)
    return maker.interleaved(lambda: maker.conversation(system, 500, 800, 100, 10), 8)


def _long_outputs(maker: _Maker) -> Iterator[Request]:
    while True:
        yield maker.request((), maker.length(200, 0.8), maker.length(800, 0.7))


def _hot_prefix(maker: _Maker) -> Iterator[Request]:
    hot = maker.prefix(10_000)
    while True:
        if maker.random.random() < 0.9:
            yield maker.request(hot, maker.length(200, 0.8), maker.length(150, 0.8))
        else:
            yield maker.request((), maker.length(4000, 0.8), maker.length(150, 0.8))


def _plain_calls(maker: _Maker) -> Iterator[Request]:
    return (replace(request, streams=False) for request in _conversations(maker))


@dataclass(frozen=True)
class Kind:
    description: str
    requests: Callable[[_Maker], Iterator[Request]]
    heavy_rate: float
    """Requests a second for each engine: near the most that a well-placed fleet keeps up with."""
    slowdowns: Sequence[float] = (1,)

    def fleet(self, engines: int) -> list[float]:
        """Each engine's slowdown."""
        return list(islice(cycle(self.slowdowns), engines))

    def make(self, engines: int, load: float, size: int, seed: int = 1) -> list[Request]:
        """`size` requests that arrive at random, at `load` times the heavy rate."""
        arrivals, rate = random.Random(-seed - 1), self.heavy_rate * engines * load
        times = accumulate(arrivals.expovariate(rate) for _ in range(size))
        requests = self.requests(_Maker(seed, engines))
        return [replace(each, seconds=at) for at, each in zip(times, requests, strict=False)]


KINDS = {
    "conversations": Kind("Conversations", _conversations, 3.2),
    "documents": Kind("Questions on shared documents", _documents, 3.2),
    "agents": Kind("Agents with one long system prompt", _agents, 2.8),
    "long-outputs": Kind("Short prompts with long outputs", _long_outputs, 6),
    "hot-prefix": Kind("One very hot prefix", _hot_prefix, 6),
    "plain-calls": Kind("Conversations without streaming", _plain_calls, 3.2),
    "unequal": Kind(
        "Conversations, with half the engines 2.5x slower", _conversations, 2, (1, 2.5)
    ),
}
