"""What `auto` and the privacy scan add to a request.

Both sides parse the same body and decide, with a worker's own code and live view. One asks for a
model by name, with no scan. The other asks for `auto` among 50 models, behind 20 patterns that the
text does not hold, so that all of it is read. Their batches alternate.
"""

import random
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from bench import chat, command
from bench.command import BenchError
from bench.stats import spread
from fastproxy.config.validation import validate
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.routing.compiler import anonymous_caller, compile_table
from fastproxy.routing.decide import Decision, decide
from fastproxy.services.budgets.payers import Payers
from fastproxy.services.inference.facts import RequestFacts
from fastproxy.services.snapshot.live import LiveView
from fastproxy.state.board import Board

MODELS = 50
PATTERNS = """
    confidential, internal use only, do not distribute, project bluebird, project nightjar, payroll,
    social security, passport number, patient record, attorney-client, trade secret, salary band,
    board minutes, merger, corp.example.com, customer id, date of birth, iban, vertraulich, kennwort
"""
_BATCH = 20


class Side:
    def __init__(self, model: str, privacy: dict[str, Any], folder: Path) -> None:
        rng = random.Random(1)
        models = {
            f"model-{n}": {
                "backends": [f"provider-{n % 10}"],
                "tier": n % 5 + 1,
                "context": rng.choice([32_768, 131_072, 1_000_000]),
                "input_per_mtok": rng.uniform(0.1, 5),
                "output_per_mtok": rng.uniform(0.4, 20),
            }
            for n in range(MODELS)
        }
        # Nothing is ever sent to these.
        providers = {f"provider-{n}": {"base_url": f"http://127.0.0.1/{n}/v1"} for n in range(10)}
        document = {"anonymous": True, "providers": providers, "models": models, "privacy": privacy}
        config = validate(document, folder)
        board = Board.create(folder / model, workers=4)
        self.model = model
        self._view = LiveView(compile_table(config, providers), config, 1, board, drained=set())
        self._caller = anonymous_caller(config)
        self._payer = Payers(config, 1, board)[None]

    def decide(self, data: bytes) -> Decision:
        return decide(RequestFacts(self._caller, JsonBody(data), {}, True, self._payer), self._view)

    def microseconds(self, bodies: list[bytes]) -> float:
        start = time.perf_counter_ns()
        for data in bodies:
            self.decide(data)
        return (time.perf_counter_ns() - start) / _BATCH / 1000


def main(batches: Annotated[int, typer.Option(min=1, help=f"Of {_BATCH} requests.")] = 500) -> None:
    """Time `auto` with a privacy scan against naming a model."""
    patterns = [pattern.strip() for pattern in PATTERNS.split(",")]
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        named = Side("model-0", {}, Path(scratch))
        auto = Side("auto", {"block_cloud_patterns": patterns}, Path(scratch))
        for kilobytes in (1, 64):
            sizes = [kilobytes * 1024 + 8 * (n - _BATCH // 2) for n in range(_BATCH)]
            bodies = {
                side: [chat.request_body(size, model=side.model) for size in sizes]
                for side in (named, auto)
            }
            if (found := len(auto.decide(bodies[auto][0]).chain)) != MODELS:
                raise BenchError(f"auto ordered {found} models, not {MODELS}")
            added = spread(
                [
                    auto.microseconds(bodies[auto]) - named.microseconds(bodies[named])
                    for _ in range(batches)
                ]
            )
            command.results.print(
                f"{kilobytes:>2} KB: {MODELS} models and {len(patterns)} patterns add "
                f"{added.median:.1f} µs (quartiles {added.low:.1f}-{added.high:.1f})"
            )


if __name__ == "__main__":
    command.run(main)
