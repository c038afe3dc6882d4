"""From a rule's targets to the models that one request may try, in order."""

import math
from collections.abc import Container, Sequence

from fastproxy.errors import Refusal
from fastproxy.routing.catalog import Backend, Model, Option, Pool, Rule, models_in
from fastproxy.routing.conditions import has_room
from fastproxy.routing.facts import Facts
from fastproxy.routing.policies import order
from fastproxy.routing.trace import Trace
from fastproxy.routing.view import DRAINED, HEALTHY, UNHEALTHY, View

PoolChoices = dict[Model, tuple[Pool, Option[Model], bool]]
"""For each model that a pool put in a chain: the pool, its option, and whether it leads."""

_FIT, _SICK, _TOO_SMALL, _DROPPED = range(4)


def build_chain(
    rule: Rule, facts: Facts, view: View, trace: Trace | None
) -> tuple[list[Model], PoolChoices | None]:
    targets = rule.targets
    if len(targets) == 1 and isinstance(only := targets[0], Model):
        # With nothing to reorder, the prompt need not be measured.
        return ([] if _rank(only, rule, facts, view, trace) == _DROPPED else [only]), None

    ranks: dict[Model, int] = {}
    pool_choices: PoolChoices | None = None
    for target in targets:
        if isinstance(target, Model):
            if target not in ranks:
                ranks[target] = _rank_with_window(target, rule, facts, view, trace)
            continue
        members = {
            option: _rank_with_window(option.choice, rule, facts, view, trace)
            for option in target.options
            if option.choice not in ranks
        }
        fit = order(target, [o for o, rank in members.items() if rank == _FIT], facts, view)
        if fit and trace is not None:
            trace.pool_chose(target.name, target.policy, fit[0].choice)
        pool_choices = pool_choices or {}
        for option in (*fit, *members):
            ranks.setdefault(option.choice, members[option])
            pool_choices[option.choice] = target, option, bool(fit) and option is fit[0]
    chain = [model for model, rank in ranks.items() if rank != _DROPPED]
    chain.sort(key=ranks.__getitem__)
    return chain, pool_choices


def order_backends(
    model: Model, seen: Container[Option[Backend]], facts: Facts, view: View
) -> Sequence[Option[Backend]]:
    """A model's healthy backends as its policy orders them; with none left, its unhealthy ones."""
    options = model.group.options
    if len(options) == 1 and not seen:
        return options
    for standing in (HEALTHY, UNHEALTHY):
        found = [o for o in options if view.standing(o.choice) == standing and o not in seen]
        if found:
            return order(model.group, found, facts, view)
    return ()


def is_fit(model: Model, facts: Facts, view: View) -> bool:
    """False for what a chain holds only as a last resort."""
    is_healthy = any(view.standing(backend) == HEALTHY for backend in model.backends)
    return is_healthy and (facts.prompt_tokens or 0) <= (view.window(model) or math.inf)


def why_empty(name: str, rule: Rule, facts: Facts) -> Refusal:
    models = models_in(rule.targets)
    if not models:
        return Refusal(503, "no_route", f"no rule of `{name}` matched, and it has no fallback")
    if any(model.name in facts.caller.grants.models for model in models):
        message = f"every provider for `{name}` is disabled, drained or lacks a secret"
        return Refusal(503, "no_provider", message)
    return Refusal(403, "model_not_granted", f"your roles grant no model behind `{name}`")


def _rank(model: Model, rule: Rule, facts: Facts, view: View, trace: Trace | None) -> int:
    best = DRAINED
    if model.name not in facts.caller.grants.models:
        reason = "the caller has no grant on it"
    elif rule.ceiling is not None and not has_room(model, rule.ceiling, view):
        reason = "no healthy backend of it is below the rule's max_inflight_per_backend"
    else:
        for backend in model.backends:
            standing = view.standing(backend)
            if standing == HEALTHY:
                return _FIT
            best = min(best, standing)
        reason = (
            "its providers are drained"
            if model.backends
            else "its providers are disabled or lack a secret"
        )
    if trace is not None:
        if best == UNHEALTHY:
            trace.moved_back(model, "none of its backends is healthy")
        else:
            trace.dropped(model, reason)
    return _SICK if best == UNHEALTHY else _DROPPED


def _rank_with_window(
    model: Model, rule: Rule, facts: Facts, view: View, trace: Trace | None
) -> int:
    rank = _rank(model, rule, facts, view, trace)
    if rank != _DROPPED and (window := view.window(model)) and (facts.prompt_tokens or 0) > window:
        if trace is not None:
            trace.moved_back(model, f"its window of {window} tokens is too small for the prompt")
        return _TOO_SMALL
    return rank
