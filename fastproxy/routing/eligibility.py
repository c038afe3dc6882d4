"""Which backends a request may go to at all, whatever route led to them."""

from collections.abc import Sequence

from fastproxy.routing.catalog import Backend, Model
from fastproxy.routing.content.policy import ContentPolicy, Exclusion
from fastproxy.routing.costs import cost_under_budget
from fastproxy.routing.facts import Facts

TOO_DEAR = Exclusion(
    402, "max_cost_exceeded", "its expected cost is unknown or above x-fastproxy-max-cost"
)


def restrict(facts: Facts) -> None:
    content_policy = facts.content_policy
    # The cost limit needs the task now, or a later rule that asks for it would move the costs.
    if facts.is_private or content_policy.has_local_tasks or facts.max_cost is not None:
        task = facts.task
        facts.allow_list = content_policy.allow_list(
            facts.project, task if task.local_only else None
        )
    else:
        facts.allow_list = content_policy.allow_list(facts.project, None)
    facts.is_restricted = facts.allow_list is not None or facts.max_cost is not None


def keep_local(facts: Facts, content_policy: ContentPolicy) -> None:
    """For a conversation that was private before, whatever a scan would find in it now."""
    facts.assume(is_private=True, content_policy=content_policy)
    restrict(facts)


def exclusion_of(backend: Backend, facts: Facts) -> Exclusion | None:
    if facts.allow_list is not None and backend.provider not in facts.allow_list.providers:
        return facts.allow_list.exclusions[backend.provider]
    if facts.max_cost is not None:
        cost = cost_under_budget(backend, facts)
        if cost is None or cost > facts.max_cost:
            return TOO_DEAR
    return None


def open_backends(model: Model, facts: Facts) -> Sequence[Backend]:
    if facts.is_restricted:
        return [backend for backend in model.backends if exclusion_of(backend, facts) is None]
    return model.backends
