"""Seeded rollouts, looked at again and again: chance must not decide, and real harm must."""

import numpy as np
import pytest

from fastproxy.services.rollout.statistics import Limits, judge
from fastproxy.state.sides import GROUPS

DEFAULTS = Limits(100, 0.02, 1.5, 1.5)
LOOKS = 12


def verdicts(
    seed, limits=DEFAULTS, failing=0.0, slower=1.0, dearer=1.0, outage=False, sizes=(400, 2000)
):
    """A verdict for each look. Conversations differ in length, speed, cost and luck."""
    chance = np.random.default_rng(seed)
    conversations = chance.choice(sizes)
    turns = np.minimum(chance.zipf(2.0, conversations), 300)
    own = np.repeat(np.arange(conversations), turns)
    side = (chance.random(conversations) < chance.choice([0.05, 0.25]))[own].astype(int)
    group = chance.integers(GROUPS, size=conversations)[own]
    when = (chance.random(conversations)[own] + 0.2 * chance.random(own.size)) % 1

    ttft = 300 * chance.lognormal(0, 0.7, conversations)[own] * (1 + chance.pareto(1.5, own.size))
    cost = 1e6 * chance.lognormal(0, 1, conversations)[own] * chance.lognormal(0, 0.5, own.size)
    risk = np.where(chance.random(conversations) < 0.02, 0.8, 0.005)[own] + failing * side
    if outage:
        is_down = (when > 0.3) & (when < 0.7)
        risk, ttft = np.where(is_down, 0.7, risk), np.where(is_down, 10 * ttft, ttft)
    fails = chance.random(own.size) < risk
    values = fails, np.log(ttft * slower**side), cost * dearer**side
    cells, looks = side * GROUPS + group, (when * LOOKS).astype(int)
    sides = np.zeros((LOOKS, 2 * GROUPS, 3, 2))
    for measure, value in enumerate(values):
        counts = ~fails if measure else np.ones(own.size)
        for at, weights in enumerate((counts, counts * value)):
            summed = np.bincount(looks * 2 * GROUPS + cells, weights, LOOKS * 2 * GROUPS)
            sides[:, :, measure, at] = summed.reshape(LOOKS, -1)
    return [judge(each.reshape(2, GROUPS, 3, 2), limits).verdict for each in sides.cumsum(axis=0)]


@pytest.mark.parametrize(
    ("runs", "setting"),
    [(1000, {}), (200, {"outage": True}), (300, {"limits": Limits(100, 0, 1, 1)})],
)
def test_equal_sides_are_seldom_rolled_back(runs, setting):
    rolled_back = sum("worse" in verdicts(seed, **setting) for seed in range(runs))
    print(rolled_back, "of", runs)
    assert rolled_back <= 0.02 * runs


@pytest.mark.parametrize("harm", [{"failing": 0.2}, {"slower": 3.0}, {"dearer": 3.0}])
def test_real_harm_is_found_in_enough_traffic_and_seldom_passed_in_little(harm):
    assert sum("worse" in verdicts(seed, sizes=[40_000], **harm) for seed in range(20)) >= 18
    assert sum(verdicts(seed, **harm)[-1] == "sound" for seed in range(100)) <= 5
