"""`auto`: the cheapest model that can do the job. docs/reference/auto.md has the steps."""

import math
from bisect import bisect_left
from typing import Final

from fastproxy.config.selection import TOP_TIER
from fastproxy.routing.auto.shortlist import RequestKind, Shortlist
from fastproxy.routing.catalog import Model
from fastproxy.routing.costs import expected_cost, expected_output, why_unaffordable
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import Fleet, FleetState
from fastproxy.routing.trace import Trace

_SHORTLISTS_KEPT: Final = 4096


def select(facts: Facts, fleet: Fleet, trace: Trace | None) -> tuple[list[Model], Shortlist]:
    """The models to try, in a new list. If it is empty, the shortlist has the refusal."""
    auto, task = fleet.auto, facts.task
    floor = task.min_tier
    if facts.project is not None:
        floor = max(floor, facts.content_policy.project_floors.get(facts.project, 1))
    cap = TOP_TIER
    for percent, max_tier in auto.pressure_steps:
        if max_tier < cap and percent <= (facts.budget_pressure or 0):
            cap = max_tier
    # At least 1, or an empty prompt would cost the same everywhere, and get the highest tier.
    prompt, output = facts.prompt_tokens or 1, expected_output(facts)

    state = fleet.state() if trace is None else FleetState(fleet)
    outgrown = state.windows[bisect_left(state.windows, prompt + output, 1) - 1]
    grants, generates = facts.caller.grants, facts.generates_text
    # A plain tuple, which is equal to its `RequestKind` and a fifth of the cost.
    kind = task, floor, cap, facts.capabilities, facts.allow_list, grants, outgrown, generates
    shortlist: Shortlist | None = state.shortlists.get(kind)
    if shortlist is None:
        if trace is not None:
            trace.selecting(task.name, floor, cap, facts.budget_pressure)
        if len(state.shortlists) >= _SHORTLISTS_KEPT:
            state.shortlists.clear()
        shortlist = state.shortlists[kind] = Shortlist(RequestKind(*kind), fleet, trace)

    orders = shortlist.orders
    extras = facts.extras if orders.has_extras else None
    if is_linear := extras is None and prompt <= orders.threshold:
        models = orders.cheapest_first(prompt, output)
    else:
        models = orders.by_whole_cost(prompt, output, extras)
    if (facts.profile or auto.default_profile) == "interactive":
        models.sort(key=state.median_latencies(fleet).__getitem__)
    if facts.session is not None:
        lead_with_session(models, auto.identity, facts, fleet)
    if shortlist.unhealthy:
        models.sort(key=shortlist.unhealthy.__contains__)
    if (remaining := facts.budget_remaining) is not None:
        a, b, fee = orders.dearest or (0, 0, math.inf)
        if not is_linear or prompt * a + output * b + fee >= (remaining - 1) * 1000:
            models = _affordable(models, shortlist, facts, remaining, trace)
    if trace is not None:
        for model in models:
            costs = (expected_cost(backend, facts) for backend in shortlist.backends(model))
            trace.candidate(model, min((c for c in costs if c is not None), default=None))
    return models, shortlist


def lead_with_session(models: list[Model], chooser: int, facts: Facts, fleet: Fleet) -> None:
    if earlier := fleet.session_choice(chooser, facts.session_key):
        models.sort(key=lambda model: model.group.identity != earlier)


def _affordable(
    models: list[Model], shortlist: Shortlist, facts: Facts, remaining: int, trace: Trace | None
) -> list[Model]:
    """Drops unaffordable models. If all are, all stay: a cache hit is free, a miss gets 402."""
    dropped = {}
    for model in models:
        reasons = [why_unaffordable(b, facts, remaining) for b in shortlist.backends(model)]
        if all(reasons):
            dropped[model] = str(reasons[0])
    if len(dropped) == len(models):
        return models
    if trace is not None:
        for model, reason in dropped.items():
            trace.dropped(model, reason, "budget")
    return [model for model in models if model not in dropped]
