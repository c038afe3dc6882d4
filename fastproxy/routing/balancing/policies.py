"""Putting a model's backends, or a pool's members, in the order to try them."""

import math
from collections.abc import Callable
from typing import Any, Final

from xxhash import xxh3_64_intdigest

from fastproxy.routing.balancing.affinity import cost_of, has_engine, leader_of
from fastproxy.routing.balancing.status import slowness_of
from fastproxy.routing.catalog import Choice, Group, Option
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import HEALTHY, Fleet

# Nodes agree on a conversation's hash but not on loads, so it takes a clear gap to overrule it.
_BUSIER_BY_REQUESTS: Final = 3
_BUSIER_BY_SHARE: Final = 0.25
_GOLDEN_RATIO: Final = 0.6180339887498949

Options = list[Option[Choice]]


def order(
    group: Group[Choice], options: Options[Choice], facts: Facts, fleet: Fleet
) -> list[Option[Choice]]:
    """`options` are those of the group's that this request may use."""
    if not group.has_spares:
        return (
            _POLICIES[group.policy](group, options, facts, fleet) if len(options) > 1 else options
        )
    active = [option for option in options if option.weight]
    if len(active) > 1:
        active = _POLICIES[group.policy](group, active, facts, fleet)
    return active + [option for option in options if not option.weight]


def _round_robin(
    group: Group[Choice], options: Options[Choice], facts: Facts, fleet: Fleet
) -> list[Option[Choice]]:
    first = fleet.turn(group) % len(options)
    return [*options[first:], *options[:first]]


def _least_loaded(
    group: Group[Choice], options: Options[Choice], facts: Facts, fleet: Fleet
) -> list[Option[Choice]]:
    loads = {option: _load(option, fleet) / option.weight for option in options}
    return _lowest_first(group, loads, fleet)


def _lowest_latency(
    group: Group[Choice], options: Options[Choice], facts: Facts, fleet: Fleet
) -> list[Option[Choice]]:
    def score(option: Option[Choice]) -> tuple[int, float]:
        latencies = [s for backend in option.backends if (s := fleet.latency(backend)) is not None]
        if latencies:
            return 1, min(latencies)
        # One request measures it. More would only pile onto something that may be slow.
        load = _load(option, fleet)
        return (2 if load else 0), load

    return _lowest_first(group, {option: score(option) for option in options}, fleet)


def _cheapest(
    group: Group[Choice], options: Options[Choice], facts: Facts, fleet: Fleet
) -> list[Option[Choice]]:
    def score(option: Option[Choice]) -> tuple[float, float]:
        price = option.backends[0].price_for(facts.wildcard_match)
        cost = price.cost(1, 1) if facts.prompt_tokens is None else facts.cost_at(price)
        return (math.inf if cost is None else cost), _load(option, fleet) / option.weight

    return _lowest_first(group, {option: score(option) for option in options}, fleet)


def _weighted(
    group: Group[Choice], options: Options[Choice], facts: Facts, fleet: Fleet
) -> list[Option[Choice]]:
    conversation = None if group.splits_requests else facts.conversation
    ranked = _by_rendezvous(options, fleet.turn(group) if conversation is None else conversation)
    if group.splits_requests:
        # Multiples of the golden ratio fill an interval evenly, so a short run keeps the split.
        point = fleet.turn(group) * _GOLDEN_RATIO % 1 * sum([each.weight for each in options])
        for option in options:
            point -= option.weight
            if point < 0:
                return _led_by(option, ranked)
    return ranked


def _cache_affinity(
    group: Group[Choice], options: Options[Choice], facts: Facts, fleet: Fleet
) -> list[Option[Choice]]:
    if not has_engine(options, fleet):
        return _by_conversation(group, options, facts, fleet)
    prompt = facts.blocks
    if prompt is None:
        return _least_loaded(group, options, facts, fleet)
    costs = {option: cost_of(group, option, prompt, fleet) for option in options}
    ranked = sorted(costs, key=costs.__getitem__)
    return _led_by(leader_of(group, options, prompt, facts, fleet) or ranked[0], ranked)


def _by_conversation(
    group: Group[Choice], options: Options[Choice], facts: Facts, fleet: Fleet
) -> list[Option[Choice]]:
    """Among hosted providers a conversation stays. A first turn avoids the slow and busy."""
    conversation = facts.conversation
    if conversation is None:
        return _least_loaded(group, options, facts, fleet)
    ranked = _by_rendezvous(options, conversation, fleet)
    last_choice = fleet.last_choice(group, conversation)
    for option in ranked:
        if option.identity == last_choice:
            ranked = _led_by(option, ranked)
            break
    drawn = ranked[0]
    margin = _BUSIER_BY_REQUESTS / drawn.weight
    if (drawn_load := _load(drawn, fleet) / drawn.weight) < margin:
        return ranked
    if drawn.identity == last_choice and facts.has_answers:
        return ranked
    loads = {each: (_load(each, fleet) + 1) * _slowness(each, fleet) for each in ranked}
    idlest = min(ranked, key=lambda option: loads[option] / option.weight)
    least = _load(idlest, fleet) / idlest.weight
    is_busier = drawn_load >= least + max(margin, _BUSIER_BY_SHARE * least)
    return _led_by(idlest, ranked) if is_busier else ranked


def _by_rendezvous(
    options: Options[Choice], seed: int, speeds: Fleet | None = None
) -> list[Option[Choice]]:
    """A weighted shuffle that depends on the seed alone, so every worker makes the same one.

    Adding or removing an option moves only the conversations that it gains or loses. With
    `speeds`, an option that is twice as slow counts for a quarter of its weight.
    """
    draws: dict[Option[Choice], float] = {}
    for option in options:
        draw = _LOG_RANGE - math.log(xxh3_64_intdigest(option.name, seed) + 1.0)
        slowness = 1.0 if speeds is None else _slowness(option, speeds)
        draws[option] = draw / option.weight * slowness * slowness
    return sorted(draws, key=draws.__getitem__)


def _led_by(leader: Option[Choice], ranked: Options[Choice]) -> list[Option[Choice]]:
    if leader is not ranked[0]:
        ranked.remove(leader)
        ranked.insert(0, leader)
    return ranked


def _slowness(option: Option[Any], fleet: Fleet) -> float:
    least = math.inf
    for backend in option.backends:
        least = min(least, slowness_of(fleet.status(backend)))
    return least


def _lowest_first(
    group: Group[Choice], scores: dict[Option[Choice], Any], fleet: Fleet
) -> list[Option[Choice]]:
    """Those tied for the lead take turns."""
    ranked = sorted(scores, key=scores.__getitem__)
    tied = list(scores.values()).count(scores[ranked[0]])
    if first := fleet.turn(group) % tied:
        ranked[:tied] = ranked[first:tied] + ranked[:first]
    return ranked


def _load(option: Option[Any], fleet: Fleet) -> int:
    """A model is as loaded as its idlest healthy backend."""
    backends = option.backends
    if len(backends) == 1:
        return fleet.load(backends[0])
    return min((fleet.load(b) for b in backends if fleet.health(b) == HEALTHY), default=0)


_LOG_RANGE = math.log(2**64)
_POLICIES: dict[str, Callable[[Group[Any], Options[Any], Facts, Fleet], list[Option[Any]]]] = {
    "cache-affinity": _cache_affinity,
    "cheapest": _cheapest,
    "least-loaded": _least_loaded,
    "lowest-latency": _lowest_latency,
    "round-robin": _round_robin,
    "weighted": _weighted,
}
