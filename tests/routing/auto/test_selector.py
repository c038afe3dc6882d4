import functools
import random
from pathlib import Path

import pytest

from fastproxy.config.prices import NANOS_PER_USD
from fastproxy.config.validation import validate
from fastproxy.routing.compiler import compile_table
from fastproxy.routing.decide import apply_budget, decide
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import DRAINED, HEALTHY, UNHEALTHY
from fastproxy.routing.trace import Trace
from fastproxy.routing.view import View


def model(tier, price=None, provider="cloud", output=None, **fields):
    prices = {"input_per_mtok": price, "output_per_mtok": price if output is None else output}
    return {"backends": [provider], "tier": tier, **prices, **fields}


# Listed dearest first, so that no test passes by keeping the written order.
LADDER = {
    "t5": model(5, 50, capabilities=["tools", "vision", "json_schema"]),
    "t4": model(4, 10, "other", capabilities=["tools", "json_schema"]),
    "t3": model(3, 3, capabilities=["tools"], context=100_000),
    "t2": model(2, 2, "gpu", context=32_000),
    "t1": model(1, 1, "gpu", context=3000),
    "untiered": model(None, 0),
}
STEPS = [{"at": 0.5, "max_tier": 4}, {"at": 0.8, "max_tier": 2}, {"at": 0.95, "max_tier": 1}]


class Fleet(View):
    def __init__(self, models=LADDER, healths=(), latencies=(), session=None, **sections):
        providers = {
            name: {"base_url": "http://x/v1", "local": name == "gpu"}
            for name in ("gpu", "cloud", "other")
        }
        document = {
            "anonymous": "principals" not in sections,
            "providers": providers,
            "models": models,
            "budgets": {"pressure_downgrade": STEPS},
            "privacy": {"block_cloud_patterns": ["secret"]},
        }
        super().__init__(compile_table(validate(document | sections, Path()), providers))
        self.health = lambda backend: dict(healths).get(backend.provider, HEALTHY)
        self.median_latency = lambda backend: dict(latencies).get(backend.model)
        if session:
            earlier = self.table.entries[session].models[0].group.identity
            self.session_choice = lambda chooser, key: earlier

    def decide(self, task="simple_text", name="auto", trace=None, **given):
        caller = next(iter(self.table.callers.values()), self.table.anonymous)
        facts = Facts(caller, name, False, {}).assume(task_label=task, prompt_tokens=1000)
        decision = decide(facts.assume(**given), self, trace)
        apply_budget(decision, facts, trace)
        return decision

    def chain(self, *task, **given):
        return " ".join(each.name for each in self.decide(*task, **given).chain)


@pytest.mark.parametrize(
    ("task", "given", "chain"),
    [
        ("simple_text", {}, "t1 t2 t3 t4 t5"),
        ("summarize", {}, "t1 t2 t3 t4 t5"),
        ("code_review", {}, "t3 t4 t5"),
        ("architecture", {}, "t4 t5"),
        ("simple_text", {"project": "picky"}, "t2 t3 t4 t5"),
        ("code_review", {"project": "picky"}, "t3 t4 t5"),
        ("simple_text", {"capabilities": frozenset({"tools"})}, "t3 t4 t5"),
        ("simple_text", {"capabilities": frozenset({"tools", "json_schema"})}, "t4 t5"),
        ("simple_text", {"capabilities": frozenset({"vision"})}, "t5"),
        ("architecture", {"is_private": True}, "t1 t2"),
        ("simple_text", {"project": "closed"}, "t1 t2"),
        ("simple_text", {"project": "loyal"}, "t3 t5"),
        ("simple_text", {"project": "wary"}, "t1 t2 t4"),
        ("simple_text", {"prompt_tokens": 2000}, "t1 t2 t3 t4 t5"),
        ("simple_text", {"prompt_tokens": 2001}, "t2 t3 t4 t5"),
        ("simple_text", {"prompt_tokens": 2900, "max_tokens": 100}, "t1 t2 t3 t4 t5"),
        ("simple_text", {"prompt_tokens": 99_000}, "t4 t5"),
        ("simple_text", {"max_cost": 4_500_000}, "t1 t2 t3"),
        ("simple_text", {"max_cost": 4_499_999}, "t1 t2"),
        ("simple_text", {"no_fallback": True}, "t1"),
    ],
)
def test_the_floor_and_the_hard_filters(task, given, chain):
    projects = {
        "picky": {"min_tier": 2},
        "closed": {"local_only": True},
        "loyal": {"require_providers": ["cloud"]},
        "wary": {"forbid_providers": ["cloud"]},
    }
    assert Fleet(projects=projects).chain(task, **given) == chain


def test_a_task_can_demand_capabilities_or_a_local_model():
    fleet = Fleet(
        classification={
            "summarize": {"local_only": True},
            "code_review": {"require_capabilities": ["json_schema"]},
        }
    )
    assert fleet.chain("summarize") == "t1 t2"
    assert fleet.chain("code_review") == "t4 t5"
    assert fleet.chain("summarize", name="t4") == ""


@pytest.mark.parametrize(
    ("task", "percent", "chain", "degraded"),
    [
        ("simple_text", 49.999, "t1 t2 t3 t4 t5", False),
        ("simple_text", 50, "t1 t2 t3 t4", False),
        ("simple_text", 79.999, "t1 t2 t3 t4", False),
        ("simple_text", 80, "t1 t2", False),
        ("simple_text", 94.999, "t1 t2", False),
        ("simple_text", 95, "t1", False),
        ("architecture", 50, "t4", False),
        ("architecture", 80, "t1 t2", True),
        ("code_review", 95, "t1", True),
    ],
)
def test_budget_pressure_caps_the_tier(task, percent, chain, degraded):
    fleet = Fleet()
    assert fleet.chain(task, budget_pressure=percent) == chain
    assert fleet.decide(task, budget_pressure=percent).degraded is degraded


def test_a_cap_that_would_leave_no_model_rises_to_the_lowest_tier_that_has_one():
    assert Fleet().chain(budget_pressure=99, capabilities=frozenset({"tools"})) == "t3"


def test_the_lowest_cap_wins_in_whatever_order_the_steps_are_written():
    fleet = Fleet(budgets={"pressure_downgrade": [{"at": 0.2, "max_tier": 2}, STEPS[0]]})
    assert fleet.chain(budget_pressure=60) == "t1 t2"


@pytest.mark.parametrize(
    ("task", "given", "chain"),
    [
        ("summarize", {}, "reader writer"),
        ("architecture", {}, "writer reader"),
        ("architecture", {"max_tokens": 10}, "reader writer"),
        ("architecture", {"generates_text": False}, "reader writer"),
    ],
)
def test_expected_output_decides_between_cheap_input_and_cheap_output(task, given, chain):
    models = {"reader": model(5, 1, output=10), "writer": model(5, 5, output=1)}
    assert Fleet(models).chain(task, **given) == chain


def test_a_fee_per_request_matters_for_short_prompts_only():
    fleet = Fleet({"fee": model(1, 1, per_request_usd=0.01), "plain": model(1, 2)})
    assert fleet.chain() == "plain fee"
    assert fleet.chain(prompt_tokens=100_000) == "fee plain"


def test_unpriced_is_last_and_never_free():
    models = {"unpriced": model(1), "one": model(1, 1), "zero": model(1, 0)}
    assert Fleet(models).chain() == "zero one unpriced"


@pytest.mark.parametrize(
    ("local_first", "chain"), [(False, "high low own"), (True, "own high low")]
)
def test_ties_go_to_local_if_asked_and_then_to_the_higher_tier(local_first, chain):
    models = {"own": model(1, 1, "gpu"), "low": model(2, 1), "high": model(3, 1)}
    assert Fleet(models, privacy={"local_first": local_first}).chain() == chain


def test_interactive_orders_by_latency_then_cost_with_unmeasured_last():
    latencies = {"t5": 0.2, "t4": 0.2, "t2": 0.9}
    assert Fleet(latencies=latencies).chain(profile="interactive") == "t4 t5 t2 t1 t3"
    by_default = Fleet(latencies=latencies, routing={"default_profile": "interactive"})
    assert by_default.chain() == "t4 t5 t2 t1 t3"
    assert by_default.chain(profile="balanced") == "t1 t2 t3 t4 t5"


@pytest.mark.parametrize(
    ("task", "given", "chain"),
    [
        ("simple_text", {}, "t3 t1 t2 t4 t5"),
        ("architecture", {}, "t4 t5"),
        ("simple_text", {"is_private": True}, "t1 t2"),
        ("simple_text", {"budget_pressure": 80}, "t1 t2"),
    ],
)
def test_a_sessions_model_leads_while_it_stays_valid(task, given, chain):
    assert Fleet(session="t3").chain(task, session="s", **given) == chain


def test_unhealthy_models_go_last_and_drained_ones_go():
    assert Fleet(healths={"gpu": UNHEALTHY, "other": DRAINED}).chain() == "t3 t5 t1 t2"


@pytest.mark.parametrize(
    ("usd", "chain"),
    [(1, "t1 t2 t3 t4 t5"), (0.0045, "t1 t2 t3"), (0.004499, "t1 t2"), (0.0015, "t1")],
)
def test_what_the_budget_cannot_cover_drops_out(usd, chain):
    assert Fleet().chain(budget_remaining=round(usd * NANOS_PER_USD)) == chain


def test_402_only_when_even_the_cheapest_does_not_fit():
    assert Fleet().decide(budget_remaining=1_499_999).refusal.status == 402
    assert Fleet(LADDER | {"free": model(1, 0)}).chain(budget_remaining=0) == "free"


@pytest.mark.parametrize(
    ("models", "given", "status", "named"),
    [
        ({"t1": LADDER["t1"]}, {"task": "architecture"}, 400, "floor"),
        ({"t1": LADDER["t1"]}, {"capabilities": frozenset({"vision"})}, 400, "vision"),
        ({"t1": LADDER["t1"]}, {"prompt_tokens": 10**6}, 400, "window"),
        ({"t5": LADDER["t5"]}, {"is_private": True}, 403, "privacy"),
        ({"t5": LADDER["t5"]}, {"max_cost": 1}, 402, "max-cost"),
        ({"untiered": LADDER["untiered"]}, {}, 400, "tier"),
    ],
)
def test_the_filter_that_left_nothing_is_named(models, given, status, named):
    refusal = Fleet(models).decide(**given).refusal
    assert refusal.status == status
    assert named in refusal.message


def test_grants_bind_auto():
    fleet = Fleet(roles={"r": {"models": ["t2", "t3"]}}, principals={"p": {"roles": ["r"]}})
    assert fleet.chain() == "t2 t3"
    refusal = fleet.decide("architecture").refusal
    assert (refusal.status, refusal.code) == (403, "model_not_granted")


def test_auto_expands_in_place_among_other_targets():
    fleet = Fleet(frontend_models={"chat": {"fallback": ["t4", "auto", "untiered"]}})
    assert fleet.chain("code_review", name="chat") == "t4 t3 t5 untiered"
    assert not fleet.decide("code_review", name="chat", budget_pressure=99).degraded


def test_the_trace_has_each_models_cost_or_the_step_that_dropped_it():
    Fleet().decide("code_review", trace=(trace := Trace()), budget_pressure=50)
    fates = {
        step["model"]: step.get("filter") or step["expected_cost_usd"]
        for step in trace.steps
        if "model" in step
    }
    assert fates == {"t1": "floor", "t2": "floor", "t3": 0.006, "t4": 0.02, "t5": "tier cap"}


def test_kept_orders_equal_a_fresh_sort():
    rng = random.Random(5)
    for _ in range(30):
        rates = {f"m{n}": (rng.randint(1, 3), rng.randrange(5), rng.randrange(5)) for n in range(8)}
        models = {name: model(tier, a, output=b) for name, (tier, a, b) in rates.items()}
        fleet = Fleet(models, classification={"simple_text": {"expected_output_ratio": 1}})
        fleet.state = functools.cache(fleet.state)
        for _ in range(60):
            prompt, cap = rng.randrange(13), rng.randrange(13)
            costs = {  # An empty prompt counts as a token, or every model would tie.
                name: (max(prompt, 1) * a + min(cap, prompt) * b, -tier)
                for name, (tier, a, b) in rates.items()
            }
            found = fleet.chain(prompt_tokens=prompt, max_tokens=cap)
            assert found.split() == sorted(costs, key=costs.get)
