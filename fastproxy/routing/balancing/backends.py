"""The order in which one request tries a model's backends."""

from collections.abc import Sequence

from fastproxy.routing.balancing.policies import order
from fastproxy.routing.catalog import Backend, Model, Option
from fastproxy.routing.eligibility import exclusion_of
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import HEALTHY, UNHEALTHY, Fleet


def order_backends(
    model: Model, seen: Sequence[Option[Backend]], facts: Facts, fleet: Fleet
) -> list[Option[Backend]]:
    """A model's healthy backends as its policy orders them; with none left, its unhealthy ones.

    Every attempt's backend comes from here.
    """
    options = model.group.options
    if facts.is_restricted:
        options = tuple(
            [option for option in options if exclusion_of(option.choice, facts) is None]
        )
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
        options.sort(key=lambda option: option.identity != earlier)
    options.sort(key=lambda option: option.choice.origin != facts.signed_by)
