"""Which backends a request may go to at all, whatever route led to them."""

from collections.abc import Sequence

from fastproxy.routing.catalog import Backend, Model
from fastproxy.routing.costs import cost_under_budget
from fastproxy.routing.facts import Facts
from fastproxy.routing.screen import Bar

TOO_DEAR = Bar(
    402, "max_cost_exceeded", "its expected cost is unknown or above x-fastproxy-max-cost"
)


def draw_fence(facts: Facts) -> None:
    screen = facts.screen
    # The cost limit needs the task now, or a later rule that asks for it would move the costs.
    if facts.is_private or screen.has_local_tasks or facts.max_cost is not None:
        task = facts.task
        facts.fence = screen.fence(facts.project, task if task.local_only else None)
    else:
        facts.fence = screen.fence(facts.project, None)
    facts.is_fenced = facts.fence is not None or facts.max_cost is not None


def bar_on(backend: Backend, facts: Facts) -> Bar | None:
    if facts.fence is not None and backend.provider not in facts.fence.providers:
        return facts.fence.bars[backend.provider]
    if facts.max_cost is not None:
        cost = cost_under_budget(backend, facts)
        if cost is None or cost > facts.max_cost:
            return TOO_DEAR
    return None


def open_backends(model: Model, facts: Facts) -> Sequence[Backend]:
    if facts.is_fenced:
        return [backend for backend in model.backends if bar_on(backend, facts) is None]
    return model.backends
