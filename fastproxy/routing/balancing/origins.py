"""Requests that depend on what one backend did before: stored Responses, and signed thinking."""

from dataclasses import replace

from xxhash import xxh32_intdigest

from fastproxy.routing.catalog import Group, Model, Targets, models_in
from fastproxy.routing.facts import Facts
from fastproxy.routing.table import Entry

_MODEL_BITS = 32


def origin_of(provider: str, model: str) -> int:
    """A backend in one board cell, from which its provider can still be told."""
    return (xxh32_intdigest(provider.encode()) >> 1) << _MODEL_BITS | xxh32_intdigest(
        model.encode()
    )


def share_a_provider(origin: int, other: int) -> bool:
    return origin >> _MODEL_BITS == other >> _MODEL_BITS


def targets_at_location(asked: Entry, targets: Targets, facts: Facts) -> Targets:
    """The model that made the response, if the name can reach it. Else others of its provider."""
    assert facts.location is not None
    model, provider = facts.location
    if same := [each for each in asked.models if each.name == model]:
        return (_confined(same[0], provider, facts.location_endpoint),)
    others = (_confined(each, provider, facts.location_endpoint) for each in models_in(targets))
    return tuple(each for each in others if each.backends)


def _confined(model: Model, provider: str, address: str | None) -> Model:
    """If the endpoint has left, its provider's others are asked: they may share a store."""
    group = model.group
    options = [each for each in group.options if each.choice.provider == provider]
    options = [each for each in options if each.choice.endpoint_address == address] or options
    backends = tuple(option.choice for option in options)
    return replace(
        model, backends=backends, group=Group(group.index, group.name, group.policy, options)
    )
