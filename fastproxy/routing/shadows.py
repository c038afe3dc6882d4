"""Whether a request may be copied to a shadow model."""

from fastproxy.routing.catalog import Model
from fastproxy.routing.eligibility import open_backends
from fastproxy.routing.facts import Facts


def may_shadow(model: Model, facts: Facts) -> bool:
    """For a request that has been routed. What is private is not copied, even to a local model."""
    if facts.pin is not None or model.name not in facts.caller.grants.models or facts.is_private:
        return False
    return bool(open_backends(model, facts))
