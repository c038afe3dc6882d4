"""What an attempt on a backend is expected to cost, and whether a budget lets it through."""

import math

from fastproxy.config.prices import Price, to_nanos
from fastproxy.routing.catalog import Backend
from fastproxy.routing.facts import Facts


def expected_output(facts: Facts) -> int:
    if not facts.generates_text:
        return 0
    task, cap = facts.classified or facts.content_policy.simple, facts.max_tokens
    tokens = math.ceil((facts.prompt_tokens or 0) * task.output_ratio)
    return cap if cap is not None and cap < tokens else tokens


def cost_with_output(price: Price, facts: Facts, output_tokens: int) -> int | None:
    extras = facts.extras if price.has_extras else None
    return price.cost(facts.prompt_tokens or 0, output_tokens, extras)


def expected_cost(backend: Backend, facts: Facts) -> int | None:
    """In nano-dollars; None if the backend is unpriced."""
    price = backend.price_for(facts.wildcard_match)
    if price.is_free:
        return 0
    if not price.is_known or (price.output is None and facts.generates_text):
        return None
    cost = cost_with_output(price, facts, expected_output(facts))
    # Never 0, or an empty prompt would walk a paid backend past an empty budget.
    return None if cost is None else to_nanos(cost) or 1


def cost_under_budget(backend: Backend, facts: Facts) -> int | None:
    """An unpriced backend is free if it is local, and otherwise may not be used."""
    cost = expected_cost(backend, facts)
    return 0 if cost is None and backend.is_local else cost


def why_unaffordable(backend: Backend, facts: Facts, remaining: int) -> str | None:
    cost = cost_under_budget(backend, facts)
    if cost is None:
        return "it has no price and is not local, so no budget could hold"
    if cost and cost > remaining:
        return "its expected cost is more than is left of the budget"
    return None
