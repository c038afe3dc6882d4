"""The ledger against a llama.cpp engine's own counters."""

import random
import re

import httpx
import pytest

from tests.engine.test_real_engine import engine, pytestmark  # noqa: F401
from tests.harness.money import bill_of, statuses
from tests.harness.waiting import in_parallel

AT_ONCE = 8  # The engine computes its slots in one batch, for little more than one would cost.


@pytest.mark.parametrize("engine", [AT_ONCE], indirect=True)
def test_token_totals_equal_the_engines_own(engine, launch):  # noqa: F811
    config = {
        "anonymous": True,
        "providers": {"gpu": {"base_url": f"{engine.origin}/v1"}},
        "models": {"chat": {"backends": ["gpu"], "model": "smol"}},
    }
    gateway = launch(config, workers=4)

    def ask(number):
        chance = random.Random(number)
        fields = {"max_tokens": chance.randint(1, 2), "stream": chance.random() < 0.5}
        if fields["stream"] and chance.random() < 0.5:
            fields["stream_options"] = {"include_usage": True}
        # Similar prompts are adjacent, so that the engine's prompt cache saves most of the work.
        text = "Count" + " on" * (number % 100 // 50)
        if number < 100:
            # Without a system turn, the model's template adds a long one.
            turns = [{"role": "system", "content": "Go"}, {"role": "user", "content": text}]
            return gateway.chat(messages=turns, **fields)
        return gateway.post("/v1/completions", json={"model": "chat", "prompt": text, **fields})

    assert statuses(in_parallel(ask, range(200), threads=AT_ONCE)) == {200: 200}

    page = httpx.get(f"{engine.origin}/metrics", trust_env=False, verify=False).text
    own = {name: float(value) for name, value in re.findall(r"(?m)^llamacpp:(\w+) (\S+)$", page)}
    bill = bill_of(gateway)
    assert (bill["requests"], bill["estimated_requests"]) == (200, 0)
    assert bill["completion_tokens"] == own["tokens_predicted_total"]
    # The engine counts only the prompt tokens that it had to compute.
    assert bill["prompt_tokens"] - bill["cached_tokens"] == own["prompt_tokens_total"]
    assert bill["cached_tokens"] > 0
