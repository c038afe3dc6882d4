"""The order in which one request tries a model's backends."""

from collections.abc import Collection

from fastproxy.routing.balancing.affinity import has_engine, leader_of
from fastproxy.routing.balancing.policies import order
from fastproxy.routing.catalog import Backend, Model, Option
from fastproxy.routing.eligibility import exclusion_of
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import HEALTHY, UNHEALTHY, Fleet


def leading_backend(model: Model, facts: Facts, fleet: Fleet) -> Option[Backend] | None:
    """The first of `order_backends`, if it can be found without ordering the others."""
    group = model.group
    if group.policy != "cache-affinity" or len(group.options) < 2:
        return None
    if facts.is_restricted or facts.signed_by or not has_engine(group.options, fleet):
        return None
    if facts.session is not None and fleet.session_choice(group.identity, facts.session_key):
        return None
    prompt = facts.blocks
    return None if prompt is None else leader_of(group, group.options, prompt, facts, fleet)


def order_backends(
    model: Model, seen: Collection[Option[Backend]], facts: Facts, fleet: Fleet
) -> list[Option[Backend]]:
    """A model's healthy backends as its policy orders them; with none left, its unhealthy ones."""
    options = model.group.options
    if facts.is_restricted:
        options = [option for option in options if exclusion_of(option.choice, facts) is None]
    if len(options) == 1 and not seen:
        return list(options)
    for health in (HEALTHY, UNHEALTHY):
        found = []
        for option in options:
            if fleet.health(option.choice) == health and option not in seen:
                found.append(option)
        if found:
            found = order(model.group, found, facts, fleet)
            if facts.session is not None or facts.signed_by:
                _lead_with_earlier_backend(found, model, facts, fleet)
            return found
    return []


def _lead_with_earlier_backend(
    options: list[Option[Backend]], model: Model, facts: Facts, fleet: Fleet
) -> None:
    if facts.session is not None:
        earlier = fleet.session_choice(model.group.identity, facts.session_key)
        options.sort(key=lambda option: option.identity != earlier or not option.weight)
    options.sort(key=lambda option: option.choice.origin != facts.signed_by)
