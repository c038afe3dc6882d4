from collections import Counter
from pathlib import Path

import pytest

from fastproxy.config.schema import Config
from fastproxy.config.validation import validate
from fastproxy.routing.balancing.backends import order_backends
from fastproxy.routing.compiler import compile_table
from fastproxy.routing.decide import decide
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import HEALTHY, UNHEALTHY
from fastproxy.routing.view import View

PROVIDERS = {name: {"base_url": "http://x/v1"} for name in "abc"}


class Fleet(View):
    def __init__(self, policy, *backends, loads=(), latencies=(), sick=""):
        model = {"policy": policy, "backends": list(backends or "abc")}
        document = {"anonymous": True, "providers": PROVIDERS, "models": {"m": model}}
        super().__init__(compile_table(validate(document, Path()), "abc"))
        self.loads, self.turns, self.served = Counter(dict(loads)), 0, {}
        self.latency = lambda backend: dict(latencies).get(backend.provider)
        self.health = lambda backend: UNHEALTHY if backend.provider in sick else HEALTHY

    def load(self, backend):
        return self.loads[backend.provider]

    def turn(self, group):
        return self.turns

    def last_choice(self, group, conversation):
        return self.served.get(conversation, 0)

    def order(self, conversation=None, **given):
        facts = Facts(self.table.anonymous, "m", False, {}).assume(
            conversation=conversation, **given
        )
        options = order_backends(self.table.entries["m"].models[0], (), facts, self)
        self.turns += 1
        self.served[conversation] = options[0].identity
        return "".join(option.choice.provider for option in options)


def weighing(**weights):
    return [{"provider": name, "weight": weight} for name, weight in weights.items()]


def test_round_robin_takes_each_in_turn():
    fleet = Fleet("round-robin")
    assert [fleet.order() for _ in range(4)] == ["abc", "bca", "cab", "abc"]


def test_least_loaded_divides_by_weight_and_spreads_ties():
    assert Fleet("least-loaded", *weighing(a=1, b=4), loads={"a": 1, "b": 3}).order() == "ba"
    fleet = Fleet("least-loaded", loads={"b": 1})
    assert [fleet.order() for _ in range(3)] == ["acb", "cab", "acb"]


def test_lowest_latency_sends_one_request_to_measure_a_newcomer():
    latencies = {"a": 0.5, "b": 0.1}
    assert Fleet("lowest-latency", latencies=latencies).order() == "cba"
    assert Fleet("lowest-latency", latencies=latencies, loads={"c": 1}).order() == "bac"


@pytest.mark.parametrize("conversations", [range(4000), [None] * 4000], ids=["chat", "other"])
def test_weighted_splits_by_weight(conversations):
    fleet = Fleet("weighted", *weighing(a=1, b=3, c=4))
    leads = Counter(fleet.order(conversation)[0] for conversation in conversations)
    assert leads == pytest.approx({"a": 500, "b": 1500, "c": 2000}, abs=80)


@pytest.mark.parametrize("policy", ["weighted", "least-loaded", "round-robin", "cache-affinity"])
def test_weight_zero_is_for_failover_only(policy):
    fleet = Fleet(policy, *weighing(a=0, b=1, c=1), loads={"b": 50, "c": 50})
    assert {fleet.order(conversation)[-1] for conversation in range(50)} == {"a"}
    assert Fleet(policy, *weighing(a=0, b=1), sick="b").order(1) == "a"


def test_cheapest_prices_this_request_and_puts_the_unpriced_last():
    fleet = Fleet(
        "cheapest",
        "a",
        {"provider": "b", "input_per_mtok": 1, "output_per_mtok": 9},
        {"provider": "c", "input_per_mtok": 3, "output_per_mtok": 3},
    )
    assert fleet.order(prompt_tokens=1000, max_tokens=10) == "bca"
    assert fleet.order(prompt_tokens=10, max_tokens=1000) == "cba"


def test_a_conversation_moves_only_from_a_clearly_busier_backend_and_then_stays():
    fleet = Fleet("cache-affinity", "a", "b")
    location, other = fleet.order(7)
    assert Fleet("cache-affinity", "a", "b").order(7)[0] == location, "another worker must agree"
    fleet.loads[location] = 2
    assert fleet.order(7)[0] == location
    fleet.loads.update({location: 108, other: 100})
    assert fleet.order(7)[0] == location
    fleet.loads[other] = 0
    assert fleet.order(7)[0] == other
    fleet.loads.clear()
    assert fleet.order(7)[0] == other


def test_workers_stop_after_eight_jumps_whatever_the_snapshot_says():
    loop = {"rules": [{"action": "jump", "jump_to": "again"}]}
    config = Config.model_validate({"anonymous": True, "frontend_models": {"again": loop}})
    table = compile_table(config, ())
    decision = decide(Facts(table.anonymous, "again", False, {}), View(table))
    assert (decision.refusal.status, decision.route.count("jump:")) == (503, 8)


def test_room_that_comes_and_goes_during_a_decision_is_no_refusal():
    rule = {"max_inflight_per_backend": 1, "targets": ["a"]}
    config = Config.model_validate(
        {
            "anonymous": True,
            "providers": {"p": {"base_url": "http://127.0.0.1:1/v1"}},
            "models": {"a": {"backends": ["p"]}, "b": {"backends": ["p"]}},
            "frontend_models": {"chat": {"rules": [rule], "fallback": ["b"]}},
        }
    )
    table, loads = compile_table(config, {"p"}), iter([0, 1])

    class Moving(View):
        def load(self, backend):
            return next(loads, 0)

    assert decide(Facts(table.anonymous, "chat", False, {}), Moving(table)).refusal is None
