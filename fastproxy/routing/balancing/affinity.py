"""`cache-affinity` among engines: the backend on which a request costs the fleet least.

A cost is in prompt tokens, the time that an engine of the usual speed takes to read one:

    slowness * (waiting tokens + a step + load * a little
                + uncached tokens * (their weight + load * a little))

The constants were chosen with `python -m bench.fleet.simulator`, over all kinds of its traffic.
"""

import math
from typing import Any, Final

from fastproxy.routing.balancing.status import (
    has_metrics,
    load_of,
    slowness_of,
    waiting_tokens_of,
)
from fastproxy.routing.blocks import PromptBlocks
from fastproxy.routing.catalog import Backend, Choice, Group, Option
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import HEALTHY, Fleet

_STEP: Final = 250.0
"""What even an idle engine takes for a cached prompt."""
_PER_REQUEST: Final = 50.0
_PER_UNCACHED_TOKEN: Final = 10.0
"""Above 1, since reading a prompt again also delays later requests, and evicts their prefixes."""
_PER_UNCACHED_TOKEN_AND_REQUEST: Final = 0.04
"""Reading a prompt stalls the answers under way."""
_PER_TOKEN_AND_REQUEST: Final = 0.2
"""A running request's prompt, cached or not, slows every step of the others."""
_FIRST_COPY_PRICE: Final = 2.5


class Candidate:
    """A backend's cost for one request is `fixed + per_token * uncached tokens`."""

    def __init__(self, backend: Backend, status: int, capacity: float) -> None:
        self.backend = backend
        self.slowness = slowness_of(status)
        self.load = load_of(status) / capacity
        self.fixed = _fixed_cost(status, capacity)
        self.per_token = _cost_per_token(status, capacity)

    def cost(self, prompt: PromptBlocks, depth: int) -> float:
        return self.fixed + self.per_token * (prompt.tokens - prompt.held_tokens(depth))


def is_engine(backend: Backend, fleet: Fleet) -> bool:
    """False for a hosted provider, whose queue and cache can't be seen."""
    return backend.is_own or has_metrics(fleet.status(backend))


def has_engine(options: list[Option[Any]], fleet: Fleet) -> bool:
    for option in options:
        for backend in option.backends:
            if is_engine(backend, fleet):
                return True
    return False


def leader_of(
    group: Group[Choice],
    options: list[Option[Choice]],
    prompt: PromptBlocks,
    facts: Facts,
    fleet: Fleet,
) -> Option[Choice] | None:
    """The cheapest healthy option with a weight, in one pass. None if there is none."""
    leader: Option[Choice] | None = None
    idlest: Option[Choice] | None = None
    best: Candidate | None = None
    spare: Candidate | None = None
    least, least_fixed, best_depth, has_hosted = math.inf, math.inf, 0, False
    tokens, hashes, count = prompt.tokens, prompt.hashes, len(options)
    fewest_uncached = tokens - prompt.held_tokens(len(hashes))
    first = group.place_at(prompt.draw)
    depth, shallower, deeper, block = 0, 0.0, 0.0, 0
    for step in range(count):
        option = options[(first + step) % count]
        if not option.weight:
            continue
        capacity = option.weight / group.mean_weight
        for backend in option.backends:
            status = fleet.status(backend)
            has_hosted = has_hosted or not (backend.is_own or has_metrics(status))
            fixed = _fixed_cost(status, capacity)
            if fixed < least_fixed and fleet.health(backend) == HEALTHY:
                idlest, spare, least_fixed = option, Candidate(backend, status, capacity), fixed
            # One look in the index, at the depth that would beat the best, rules most out.
            most_uncached = (least - fixed) / _cost_per_token(status, capacity) - 1e-6
            if most_uncached <= fewest_uncached:
                continue
            needed = tokens - most_uncached
            if not shallower <= needed < deeper:  # Most need the depth that the last one did.
                depth = 0 if needed < 0 else prompt.depth_beyond(needed)
                shallower = prompt.held_tokens(depth - 1) if depth else -math.inf
                deeper, block = prompt.held_tokens(depth), hashes[depth - 1] if depth else 0
            if depth and not fleet.holds(backend, block):
                continue
            if fleet.health(backend) == HEALTHY:
                leader, best = option, Candidate(backend, status, capacity)
                best_depth = held_depth(backend, prompt, fleet, depth)
                least = best.cost(prompt, best_depth)
    if has_hosted and (staying := _hosted_before(group, options, facts, fleet)) is not None:
        return staying
    if best is None or spare is None or idlest is leader or not best_depth:
        return leader
    return idlest if _is_worth_copying(best, spare, prompt, best_depth, facts, fleet) else leader


def cost_of(group: Group[Any], option: Option[Any], prompt: PromptBlocks, fleet: Fleet) -> float:
    """A pool's member costs what its cheapest backend does."""
    capacity = option.weight / group.mean_weight
    return min(
        Candidate(each, fleet.status(each), capacity).cost(prompt, held_depth(each, prompt, fleet))
        for each in option.backends
    )


def held_depth(backend: Backend, prompt: PromptBlocks, fleet: Fleet, at_least: int = 0) -> int:
    """How many of the prompt's blocks the backend is thought to hold."""
    low, high = at_least, len(prompt.hashes)
    while low < high:
        middle = (low + high + 1) >> 1
        if fleet.holds(backend, prompt.hashes[middle - 1]):
            low = middle
        else:
            high = middle - 1
    return low


def _fixed_cost(status: int, capacity: float) -> float:
    queued = waiting_tokens_of(status) + _PER_REQUEST * load_of(status)
    return slowness_of(status) * (_STEP + queued / capacity)


def _cost_per_token(status: int, capacity: float) -> float:
    stalled = _PER_UNCACHED_TOKEN_AND_REQUEST * load_of(status) / capacity
    return slowness_of(status) * (_PER_UNCACHED_TOKEN + stalled)


def _is_worth_copying(
    holder: Candidate, idle: Candidate, prompt: PromptBlocks, depth: int, facts: Facts, fleet: Fleet
) -> bool:
    """Whether to read a shared prefix on one more engine, though this request is slower for it.

    No single request repays a copy, so a hot prefix would stay on one engine. As in the ski rental
    problem, the prefix adds up what its requests lose, and is copied when that reaches the price.
    Each copy is evidence of more demand to come, and so lowers the price of the next.
    """
    crowding = holder.slowness * holder.load - idle.slowness * idle.load
    loss = holder.cost(prompt, depth) - idle.cost(prompt, depth)
    loss += _PER_TOKEN_AND_REQUEST * prompt.tokens * crowding
    if loss <= 0:
        return False
    idle_depth = held_depth(idle.backend, prompt, fleet)
    if idle_depth >= depth:
        return False
    block = prompt.hashes[depth - 1]
    price = idle.cost(prompt, idle_depth) - idle.cost(prompt, depth)
    lost, copies = fleet.demand_for(block)
    lost += int(loss)
    is_due = lost * (copies + 1) >= price * _FIRST_COPY_PRICE
    facts.demand = (block, 0, copies + 1) if is_due else (block, lost, copies)
    return is_due


def _hosted_before(
    group: Group[Choice], options: list[Option[Choice]], facts: Facts, fleet: Fleet
) -> Option[Choice] | None:
    """The healthy hosted option that last served this conversation."""
    if not facts.has_answers:
        return None
    last_choice = fleet.last_choice(group, facts.conversation or 0)
    for option in options:
        if option.identity == last_choice and option.weight:
            for backend in option.backends:
                if not is_engine(backend, fleet) and fleet.health(backend) == HEALTHY:
                    return option
    return None
