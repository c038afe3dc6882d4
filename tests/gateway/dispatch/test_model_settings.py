"""What a model's settings add to a request toward Anthropic, translated or not."""

import json

import pytest

from tests.harness import strict
from tests.harness.agent import Agent
from tests.harness.configs import replicas
from tests.harness.dialects import PATHS, says

each_caller = pytest.mark.parametrize("caller", PATHS)


def sent_for(serve, upstream, caller, model, **fields):
    claude = upstream(says("Hello"), kind="anthropic")
    agent = Agent(caller, ["look"])
    gateway = serve(replicas(claude, model=model))
    for number in range(3):
        agent.say(f'Question {number} about "cache_control"')
        response = gateway.post(PATHS[caller], json=agent.request(model="chat", **fields))
        agent.hear(response.raise_for_status().json())
    assert not strict.problems("anthropic", claude.calls[-1].json)
    return claude.calls[-1].json


@each_caller
def test_cache_markers_go_after_the_system_text_and_the_last_turns(serve, upstream, caller):
    sent = sent_for(serve, upstream, caller, {"prompt_caching": "auto"})
    blocks = [sent["system"][-1], *(turn["content"][-1] for turn in sent["messages"])]
    assert ["cache_control" in block for block in blocks] == [True, False, False, True, False, True]


def test_a_clients_own_markers_are_the_only_ones(serve, upstream):
    system = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]
    sent = sent_for(serve, upstream, "messages", {"prompt_caching": "auto"}, system=system)
    assert json.dumps(sent).count('"cache_control"') == 1


@each_caller
def test_the_cap_makes_room_for_a_thinking_budget(serve, upstream, caller):
    model = {"set_params": {"thinking": {"type": "enabled", "budget_tokens": 10_000}}}
    cap = {"max_output_tokens" if caller == "responses" else "max_tokens": 500}
    assert sent_for(serve, upstream, caller, model, **cap)["max_tokens"] == 10_500
