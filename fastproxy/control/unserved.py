"""The names and rules that drains leave without a backend."""

from collections.abc import Iterator, Sequence, Set
from typing import Any

from fastproxy.routing.catalog import Model, models_in
from fastproxy.routing.fleet import UNHEALTHY
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.services.snapshot.live import is_drained

Place = tuple[str, str | None]
"""A name that clients ask for, and one of its routes, or None for all of them."""


def unserved(compiled: CompiledSnapshot, drained: Set[str]) -> list[dict[str, Any]]:
    return _described(_places(compiled, drained, False) if drained else set())


def effect_of_draining(
    compiled: CompiledSnapshot, drained: Set[str], server: str
) -> dict[str, Any]:
    """Leaves out what is so already."""
    after = {*drained, server}
    lost = _places(compiled, after, False)
    weakened = _places(compiled, after, True) - _places(compiled, drained, True) - lost
    return {
        "unserved": _described(lost - _places(compiled, drained, False)),
        "only_unhealthy": _described(weakened),
    }


def _places(compiled: CompiledSnapshot, drained: Set[str], needs_health: bool) -> set[Place]:
    return {place for side in compiled.sides() for place in _of_side(side, drained, needs_health)}


def _of_side(side: CompiledSnapshot, drained: Set[str], needs_health: bool) -> Iterator[Place]:
    served = {
        backend.model
        for backend in side.table.backends
        if not is_drained(backend, drained)
        and not (needs_health and side.view.health(backend) == UNHEALTHY)
    }

    def is_cut_off(models: Sequence[Model]) -> bool:
        usable = [model.name for model in models if model.backends]
        return bool(usable) and served.isdisjoint(usable)

    for entry in (*side.table.entries.values(), *side.table.wildcards):
        if is_cut_off(entry.models):
            yield entry.name, None
        elif entry.is_frontend:
            for rule in (*entry.rules, entry.fallback):
                # A rule with a ceiling stops matching, and the next one decides.
                if rule.ceiling is None and is_cut_off(models_in(rule.targets)):
                    yield entry.name, rule.route


def _described(places: set[Place]) -> list[dict[str, Any]]:
    ordered = sorted(places, key=lambda place: (place[0], place[1] or ""))
    return [{"name": name, "route": route} for name, route in ordered]
