"""`cache-affinity` among engines: its one pass, and what it achieves in the simulator."""

import random
from collections import Counter
from pathlib import Path

import pytest

from bench.fleet.engine import Engine
from bench.fleet.figures import Figures
from bench.fleet.policies import POLICIES, CacheAffinity
from bench.fleet.simulator import simulate
from bench.fleet.traffic import KINDS
from fastproxy.config.validation import validate
from fastproxy.routing.balancing import status
from fastproxy.routing.balancing.affinity import cost_of
from fastproxy.routing.balancing.backends import leading_backend, order_backends
from fastproxy.routing.blocks import PromptBlocks
from fastproxy.routing.compiler import compile_table
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import HEALTHY, UNHEALTHY
from fastproxy.routing.view import View


class RandomFleet(View):
    def __init__(self, chance, prompt):
        names = [f"e{number}" for number in range(chance.randrange(2, 30))]
        backends = [{"provider": name, "weight": chance.choice([0, 1, 1, 3])} for name in names]
        providers = {name: {"base_url": "http://x/v1", "local": True} for name in names}
        document = {"providers": providers, "models": {"m": {"backends": backends}}}
        super().__init__(compile_table(validate(document | {"anonymous": True}, Path()), names))
        statuses = [
            status.pack_status(
                True, chance.choice([1, 1, 2.5]), chance.randrange(40), chance.randrange(30_000)
            )
            for _ in names
        ]
        held = [prompt.hashes[: chance.randrange(len(prompt.hashes) + 1)] for _ in names]
        health = chance.choices([HEALTHY, UNHEALTHY], [4, 1], k=len(names))
        self.status = lambda backend: statuses[backend.index]
        self.holds = lambda backend, block: block in held[backend.index]
        self.health = lambda backend: health[backend.index]
        self.demand_for = lambda block: (-(10**12), 0)  # No prefix is worth copying.


@pytest.mark.parametrize("seed", range(60))
def test_the_one_pass_finds_the_cheapest_backend(seed):
    chance = random.Random(seed)
    prompt = PromptBlocks(chance.randbytes(chance.choice([0, 100, 3000, 90_000])), 0)
    fleet = RandomFleet(chance, prompt)
    model = fleet.table.entries["m"].models[0]
    facts = Facts(fleet.table.anonymous, "m", True, {}).assume(blocks=prompt)
    fit = [o for o in model.group.options if o.weight and fleet.health(o.choice) == HEALTHY]
    costs = {option: cost_of(model.group, option, prompt, fleet) for option in fit}

    leader = leading_backend(model, facts, fleet)

    assert (leader is None) == (not fit)
    if leader is not None:
        assert costs[leader] == pytest.approx(min(costs.values()))
        assert costs[order_backends(model, (), facts, fleet)[0]] == pytest.approx(costs[leader])


def test_a_status_holds_its_parts_and_caps_what_does_not_fit():
    def parts(packed):
        readers = status.has_metrics, status.slowness_of, status.load_of, status.waiting_tokens_of
        return tuple(read(packed) for read in readers)

    assert parts(0) == (False, 1, 0, 0)
    assert parts(status.pack_status(True, 2.5, 17, 123_456)) == (True, 2.5, 17, 123_456)
    largest = status.pack_status(False, 1e9, 10**9, 10**12)
    assert largest < 2**62
    assert parts(largest) == (False, pytest.approx(512, abs=1), 2**17 - 1, 2**30 - 1)


@pytest.mark.parametrize("name", KINDS)
def test_no_other_policy_is_clearly_better_on_any_kind_of_traffic(name):
    requests, fleet = KINDS[name].make(4, 1, 800), KINDS[name].fleet(4)
    ours, *others = (
        Figures.of(simulate(requests, [Engine(each) for each in fleet], policy(4)))
        for policy in POLICIES.values()
    )
    mean, _, whole = ours.over_best_of(others)
    assert max(mean, whole) < 1.05


def test_a_hot_prefix_is_copied_to_every_engine():
    served = simulate(
        KINDS["hot-prefix"].make(8, 0.5, 1500), [Engine() for _ in range(8)], CacheAffinity(8)
    )
    hits = Counter(each.engine for each in served[-500:] if each.cached_tokens)
    assert min(hits[engine] for engine in range(8)) > 25


@pytest.mark.parametrize("name", ["conversations", "long-outputs", "plain-calls"])
def test_a_slow_engine_loses_its_work_and_wins_it_back(name):
    requests, engines = KINDS[name].make(4, 0.5, 2400), [Engine() for _ in range(4)]

    def slow_for_a_while(now):
        engines[0].slowdown = 3 if requests[400].seconds < now < requests[1200].seconds else 1

    served = simulate(requests, engines, CacheAffinity(4), slow_for_a_while)

    def share(start, end):
        return sum(each.engine == 0 for each in served[start:end]) / (end - start)

    assert share(600, 1200) < 0.1
    assert share(1800, 2400) > 0.18


def test_a_cache_that_is_smaller_than_thought_is_learnt_from_the_usage():
    policy = CacheAffinity(2)
    engines = [Engine(cache_tokens=100_000) for _ in range(2)]
    simulate(KINDS["documents"].make(2, 0.2, 1000), engines, policy)
    for engine in policy.view.engines.values():
        assert 40_000 < engine.cache.size() < 250_000
        reported, predicted = engine.cache.shares()
        assert predicted == pytest.approx(reported, abs=0.15)
