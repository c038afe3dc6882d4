"""Requests that depend on what one backend did before: stored Responses, and signed thinking."""

from dataclasses import replace

from xxhash import xxh32_intdigest

from fastproxy.routing.catalog import Group, Model, Targets, models_in
from fastproxy.routing.table import Entry

_MODEL_BITS = 32


def origin_of(provider: str, model: str) -> int:
    """A backend in one board cell, from which its provider can still be told."""
    return (xxh32_intdigest(provider.encode()) >> 1) << _MODEL_BITS | xxh32_intdigest(
        model.encode()
    )


def share_a_provider(origin: int, other: int) -> bool:
    return origin >> _MODEL_BITS == other >> _MODEL_BITS


def targets_at_location(asked: Entry, targets: Targets, model: str, provider: str) -> Targets:
    """The model that made the response, if the name can reach it. Else others of its provider."""
    if same := [each for each in asked.models if each.name == model]:
        return (_confined(same[0], provider),)
    others = (_confined(each, provider) for each in models_in(targets))
    return tuple(each for each in others if each.backends)


def _confined(model: Model, provider: str) -> Model:
    group = model.group
    options = tuple(each for each in group.options if each.choice.provider == provider)
    backends = tuple(option.choice for option in options)
    return replace(
        model, backends=backends, group=Group(group.index, group.name, group.policy, options)
    )
