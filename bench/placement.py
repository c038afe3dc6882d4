"""The CPU time of placing one request among engines, with the gateway's own code on a real board.

It covers hashing the prompt, choosing the leader, counting the request and learning from its
answer. Decoding the body is timed apart, since budgets and rules need that too.
"""

import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import monotonic, perf_counter
from typing import Annotated, Any

import orjson
import typer

from bench import command
from fastproxy.config.schema import Config
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.routing.balancing import backends
from fastproxy.routing.compiler import anonymous_caller, compile_table
from fastproxy.services.budgets.payers import Payers
from fastproxy.services.inference.facts import RequestFacts
from fastproxy.services.placement.placer import Placement, Placer
from fastproxy.services.snapshot.live import LiveView
from fastproxy.state.board import Board

_BATCH = 20
_OPEN_FOR_EACH_ENGINE = 4
_STAGES = ("hash", "choose", "count", "learn")


def _prompt(chance: random.Random, size: int, messages: int) -> bytes:
    """All share the first quarter, as a system prompt. Half repeat one of fifty conversations."""
    seed = chance.randrange(50) if chance.random() < 0.5 else chance.random()
    text = random.Random(seed).randbytes(size * 3 // 8).hex()
    step = -(-len(text) // (messages - 1))
    turns = [{"role": "system", "content": "s" * (size // 4)}] + [
        {"role": ("user", "assistant")[at // step % 2], "content": text[at : at + step]}
        for at in range(0, len(text), step)
    ]
    return orjson.dumps({"model": "m", "messages": turns})


def measure(engines: int, size: int, messages: int, batches: int) -> dict[str, float]:
    """Median microseconds a request, by stage."""
    providers: dict[str, Any] = {
        str(number): {"base_url": "http://x/v1", "local": True} for number in range(engines)
    }
    models = {"m": {"backends": list(providers)}}
    config = Config.model_validate({"anonymous": True, "providers": providers, "models": models})
    with tempfile.TemporaryDirectory() as folder:
        board = Board.create(Path(folder, "board"), 2)
        view = LiveView(compile_table(config, providers), config, 1, board, set())
        payer = Payers(config, 1, board)[None]
    caller, model = anonymous_caller(config), view.table.entries["m"].models[0]
    placer, chance, usage = Placer(0, None), random.Random(1), Usage(size // 4, 100, size // 8)
    open_ones: list[tuple[Placement, memoryview[int]]] = []
    spent = dict.fromkeys(("decode", *_STAGES), 0.0)
    times: dict[str, list[float]] = {stage: [] for stage in spent}
    clock: Callable[[], float] = perf_counter
    overhead = median(-clock() + clock() for _ in range(1000))

    for _ in range(batches):
        for _ in range(_BATCH):
            body = JsonBody(_prompt(chance, size, messages))
            facts, now = RequestFacts(caller, body, {}, True, payer), monotonic()
            start = clock()
            body.get("messages")
            decoded = clock()
            _ = facts.blocks
            hashed = clock()
            leader = backends.leading_backend(model, facts, view)
            chosen = clock()
            assert leader is not None
            inflight = view.engine(leader.choice).server.inflight
            inflight[0] += 1
            admitted = clock()
            placement = placer.place(view, leader.choice, facts, True, now)
            counted = clock()
            open_ones.append((placement, inflight))
            oldest = None
            if len(open_ones) > _OPEN_FOR_EACH_ENGINE * engines:
                oldest, inflight = open_ones.pop(chance.randrange(len(open_ones) - 1))
                inflight[0] -= 1
            answered = clock()
            placement.note_first_output(now + 0.1)
            if oldest is not None:
                oldest.end(usage, True, now + 1)
            ended = clock()
            spans = (start, decoded), (decoded, hashed), (hashed, chosen)
            for stage, (begin, end) in zip(
                spent, (*spans, (admitted, counted), (answered, ended)), strict=True
            ):
                spent[stage] += end - begin - overhead
        for stage, seconds in spent.items():
            times[stage].append(seconds / _BATCH * 1e6)
            spent[stage] = 0.0
    return {stage: median(each[batches // 2 :]) for stage, each in times.items()}


def main(batches: Annotated[int, typer.Option(min=2, help="Of 20 requests each.")] = 300) -> None:
    """Time placement, in the fastproxy that this interpreter imports."""
    is_compiled = not backends.__file__.endswith(".py")
    command.results.print(f"µs a request, {'compiled' if is_compiled else 'as Python'}")
    for engines, size, messages in ((2, 1000, 2), (64, 1000, 2), (8, 200_000, 2), (8, 200_000, 80)):
        times = measure(engines, size, messages, batches)
        stages = ", ".join(f"{stage} {times[stage]:.1f}" for stage in _STAGES)
        total = sum(times[stage] for stage in _STAGES)
        command.results.print(
            f"{engines} engines, {size // 1000} KB in {messages} messages: "
            f"{total:.1f} ({stages}); decoding {times['decode']:.1f}"
        )


if __name__ == "__main__":
    command.run(main)
