"""From a rule's targets to the models that one request may try, in order."""

import math
from typing import Final

from fastproxy.errors import Refusal
from fastproxy.routing.auto.selector import lead_with_session, select
from fastproxy.routing.auto.shortlist import Shortlist
from fastproxy.routing.balancing.policies import order
from fastproxy.routing.catalog import Auto, Model, Option, Pool, models_beside_auto
from fastproxy.routing.eligibility import exclusion_of, open_backends
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import DRAINED, HEALTHY, UNHEALTHY, Fleet
from fastproxy.routing.rules.conditions import has_room
from fastproxy.routing.table import Rule
from fastproxy.routing.trace import Trace

PoolChoices = dict[Model, tuple[Pool, Option[Model], bool]]
"""For each model that a pool put in a chain: the pool, its option, and whether it leads."""
Chain = tuple[list[Model], PoolChoices | None, Shortlist | None]
"""The models, their pool choices, and the shortlist if `auto` was among the targets."""

_FIT: Final = 0
_UNHEALTHY: Final = 1
_TOO_SMALL: Final = 2
_DROPPED: Final = 3
_NO_BACKENDS = "its providers are disabled, or lack a secret or an endpoint"


def build_chain(
    rule: Rule, ceiling: int | None, facts: Facts, fleet: Fleet, trace: Trace | None
) -> Chain:
    targets = rule.targets
    if len(targets) == 1:
        only = targets[0]
        if type(only) is Model:  # With nothing to reorder, the prompt need not be measured.
            is_dropped = _rank(only, ceiling, facts, fleet, trace) == _DROPPED
            return ([] if is_dropped else [only]), None, None
        if type(only) is Auto and ceiling is None and facts.max_cost is None:
            models, only_shortlist = select(facts, fleet, trace)
            return models, None, only_shortlist

    ranks: dict[Model, int] = {}
    pool_choices: PoolChoices | None = None
    shortlist = None
    for target in targets:
        if isinstance(target, Model):
            models = [target]
        elif isinstance(target, Auto):
            models, shortlist = select(facts, fleet, trace)
        else:
            pool_choices = pool_choices or {}
            _expand(target, ranks, pool_choices, ceiling, facts, fleet, trace)
            continue
        for model in models:
            if model not in ranks:
                ranks[model] = _rank_with_window(model, ceiling, facts, fleet, trace)
    chain = [model for model, rank in ranks.items() if rank != _DROPPED]
    chain.sort(key=ranks.__getitem__)
    return chain, pool_choices, shortlist


def is_fit(model: Model, facts: Facts, fleet: Fleet) -> bool:
    """Whether a model is healthy and the prompt fits. Other models are a last resort."""
    is_healthy = any(fleet.health(backend) == HEALTHY for backend in open_backends(model, facts))
    return is_healthy and (facts.prompt_tokens or 0) <= (fleet.window(model) or math.inf)


def why_empty(name: str, rule: Rule, shortlist: Shortlist | None, facts: Facts) -> Refusal:
    models = models_beside_auto(rule.targets)
    models += tuple(shortlist.models if shortlist else ())
    granted = [model for model in models if model.name in facts.caller.grants.models]
    exclusions = [
        (exclusion, m) for m in granted for b in m.backends if (exclusion := exclusion_of(b, facts))
    ]
    if exclusions:
        exclusion, model = min(exclusions, key=lambda each: each[0].status)
        message = f"no model behind `{name}` may serve this; `{model.name}`: {exclusion.reason}"
        return Refusal(exclusion.status, exclusion.code, message)
    if shortlist and shortlist.refusal and (shortlist.refusal.status == 403 or not granted):
        return shortlist.refusal
    if granted:
        message = f"every provider for `{name}` is disabled, drained, or lacks a secret"
        message += " or an endpoint"
        return Refusal(503, "no_provider", message)
    if not models:
        return Refusal(503, "no_route", f"no rule of `{name}` matched, and it has no fallback")
    return Refusal(403, "model_not_granted", f"your roles grant no model behind `{name}`")


def _expand(
    pool: Pool,
    ranks: dict[Model, int],
    pool_choices: PoolChoices,
    ceiling: int | None,
    facts: Facts,
    fleet: Fleet,
    trace: Trace | None,
) -> None:
    members = {
        option: _rank_with_window(option.choice, ceiling, facts, fleet, trace)
        for option in pool.options
        if option.choice not in ranks
    }
    fit = order(pool, [option for option, rank in members.items() if rank == _FIT], facts, fleet)
    if facts.session is not None:
        options = {option.choice: option for option in fit}
        lead_with_session(models := list(options), pool.identity, facts, fleet)
        fit = [options[model] for model in models]
        fit.sort(key=lambda option: not option.weight)  # Weight 0 outranks a session.
    if fit and trace is not None:
        trace.pool_chose(pool.name, pool.policy, fit[0].choice)
    for option in (*fit, *members):
        ranks.setdefault(option.choice, members[option])
        pool_choices[option.choice] = pool, option, bool(fit) and option is fit[0]


def _rank(
    model: Model, ceiling: int | None, facts: Facts, fleet: Fleet, trace: Trace | None
) -> int:
    best = DRAINED
    backends = open_backends(model, facts) if facts.is_restricted else model.backends
    if model.name not in facts.caller.grants.models:
        reason = "the caller has no grant on it"
    elif not backends:
        exclusion = exclusion_of(model.backends[0], facts) if model.backends else None
        reason = exclusion.reason if exclusion else _NO_BACKENDS
    elif ceiling is not None and not has_room(backends, ceiling, fleet):
        reason = "no healthy backend of it is below the rule's max_inflight_per_backend"
    else:
        for backend in backends:
            health = fleet.health(backend)
            if health == HEALTHY:
                return _FIT
            best = min(best, health)
        reason = "its providers are drained"
    if trace is not None:
        if best == UNHEALTHY:
            trace.moved_back(model, "none of its backends is healthy")
        else:
            trace.dropped(model, reason)
    return _UNHEALTHY if best == UNHEALTHY else _DROPPED


def _rank_with_window(
    model: Model, ceiling: int | None, facts: Facts, fleet: Fleet, trace: Trace | None
) -> int:
    rank = _rank(model, ceiling, facts, fleet, trace)
    if rank != _DROPPED and (window := fleet.window(model)) and (facts.prompt_tokens or 0) > window:
        if trace is not None:
            trace.moved_back(model, f"its window of {window} tokens is too small for the prompt")
        return _TOO_SMALL
    return rank
