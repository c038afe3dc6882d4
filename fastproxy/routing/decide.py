"""The one entrance to routing."""

from dataclasses import dataclass

from fastproxy.config.values import MAX_NAME_LENGTH
from fastproxy.errors import Refusal
from fastproxy.routing.catalog import Caller, Entry, Model, Table


@dataclass(slots=True)
class Facts:
    caller: Caller
    model: str | None
    pin: str | None = None
    no_fallback: bool = False


@dataclass(slots=True)
class Decision:
    route: str
    chain: list[Model]
    forced: bool


def decide(facts: Facts, table: Table) -> Decision:
    """Raises a `Refusal` if the request can go nowhere."""
    entry = table.entries.get(facts.model or "", table.default)
    if facts.pin is not None:
        if entry is not None and entry.is_frontend:
            _check_nameable(facts.caller, entry)
        entry = table.entries.get(facts.pin)
        if entry is None or entry.is_frontend:
            raise _unknown(facts.pin)
    elif entry is None:
        raise _unknown(facts.model)
    _check_nameable(facts.caller, entry)
    chain = _usable_chain(facts.caller, entry)
    return Decision(
        "default" if entry.is_frontend else "direct",
        chain[:1] if facts.no_fallback else chain,
        entry.is_alias or facts.pin is not None,
    )


def offered(caller: Caller, entry: Entry) -> list[Model]:
    """The models that `caller` can reach under a name; none if it may not use the name."""
    try:
        _check_nameable(caller, entry)
        return _usable_chain(caller, entry)
    except Refusal:
        return []


def _check_nameable(caller: Caller, entry: Entry) -> None:
    if entry.is_frontend:
        if entry.name not in caller.grants.frontend_models:
            raise Refusal(403, "model_not_granted", f"your roles do not allow `{entry.name}`")
    elif not caller.grants.direct:
        message = f"your roles allow frontend models only, and `{entry.name}` is not one"
        raise Refusal(403, "direct_not_allowed", message)


def _usable_chain(caller: Caller, entry: Entry) -> list[Model]:
    granted = caller.grants.models
    chain = [model for model in entry.models if model.name in granted and model.backends]
    if chain:
        return chain
    if not entry.models:
        raise Refusal(503, "no_route", f"`{entry.name}` has no fallback")
    if any(model.name in granted for model in entry.models):
        message = f"every provider for `{entry.name}` is disabled or lacks a secret"
        raise Refusal(503, "no_provider", message)
    raise Refusal(403, "model_not_granted", f"your roles grant no model behind `{entry.name}`")


def _unknown(name: str | None) -> Refusal:
    message = (
        f"the model `{name[:MAX_NAME_LENGTH]}` does not exist" if name else "no model is named"
    )
    return Refusal(404, "model_not_found", f"{message}; see GET /v1/models", param="model")
