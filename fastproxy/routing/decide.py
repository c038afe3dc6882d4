"""The one entrance to routing. Workers and dry runs both use it, so they can't disagree."""

from dataclasses import dataclass

from fastproxy.config.reach import MAX_JUMPS
from fastproxy.config.values import MAX_NAME_LENGTH
from fastproxy.errors import Refusal
from fastproxy.routing.catalog import Caller, Entry, Model, Rule, models_in
from fastproxy.routing.chains import PoolChoices, build_chain, why_empty
from fastproxy.routing.facts import Facts
from fastproxy.routing.trace import Trace
from fastproxy.routing.view import View


@dataclass(slots=True)
class Decision:
    route: str | None
    """None if the request was refused before any rule was looked at."""
    chain: list[Model]
    rule_index: int | None = None
    tag: str | None = None
    ceiling: int | None = None
    """Attempts may go only to backends whose load is below this."""
    forced: bool = False
    pool_choices: PoolChoices | None = None
    refusal: Refusal | None = None
    """Set exactly when the chain is empty."""


def decide(facts: Facts, view: View, trace: Trace | None = None) -> Decision:
    table = view.table
    asked = table.entries.get(facts.model or "", table.default)
    if facts.pin is not None:
        return _decide_pinned(asked, facts.pin, facts, view, trace)
    if asked is None:
        return Decision(None, [], refusal=_unknown(facts.model))
    if refusal := _not_nameable(facts.caller, asked):
        return Decision(None, [], refusal=refusal)

    facts.prices = asked.prices
    rule, route, tag = _follow_rules(asked, facts, view, trace)
    if rule.denial is not None or rule.jump is not None:
        return _stopped_by(rule, route, tag)
    chain, pool_choices = build_chain(rule, facts, view, trace)
    if not chain and rule.ceiling is not None:
        # Another worker has taken the room since the rule matched. Dispatch will find that too.
        chain = [m for m in models_in(rule.targets) if m.name in facts.caller.grants.models]
    if not chain:
        return Decision(route, [], rule.index, tag, refusal=why_empty(asked.name, rule, facts))
    if facts.no_fallback:
        del chain[1:]
    return Decision(route, chain, rule.index, tag, rule.ceiling, asked.is_alias, pool_choices)


def offered(caller: Caller, entry: Entry) -> list[Model]:
    """The models that `caller` can reach under a name; none if it may not use the name."""
    if _not_nameable(caller, entry):
        return []
    return [m for m in entry.models if m.name in caller.grants.models and m.backends]


def _follow_rules(
    entry: Entry, facts: Facts, view: View, trace: Trace | None
) -> tuple[Rule, str, str | None]:
    """The deciding rule, the route to it, and the last tag met. A jump means one too many."""
    path, tag, jumps = "", None, 0
    while True:
        for rule in entry.rules:
            if rule.matches(facts, view):
                break
        else:
            rule = entry.fallback
        if trace is not None:
            trace.tested(entry, rule, facts, view)
        tag = rule.tag or tag
        if rule.jump is None or jumps == MAX_JUMPS:
            return rule, path + rule.route, tag
        entry = rule.jump
        path += f"jump:{entry.name}>"
        jumps += 1


def _decide_pinned(
    asked: Entry | None, pin: str, facts: Facts, view: View, trace: Trace | None
) -> Decision:
    pinned = view.table.entries.get(pin)
    if not facts.caller.grants.direct:
        message = "your roles allow frontend models only, so you can't pin a model"
        return Decision(None, [], refusal=Refusal(403, "direct_not_allowed", message))
    if pinned is None or not pinned.is_pinnable:
        return Decision(None, [], refusal=_unknown(pin))
    tag = None
    if asked is not None and asked.is_frontend:
        if refusal := _not_nameable(facts.caller, asked):
            return Decision(None, [], refusal=refusal)
        facts.prices = asked.prices
        rule, route, tag = _follow_rules(asked, facts, view, trace)
        if rule.denial is not None or rule.jump is not None:
            return _stopped_by(rule, route, tag)
    chain, _ = build_chain(pinned.fallback, facts, view, trace)
    refusal = None if chain else why_empty(pin, pinned.fallback, facts)
    return Decision("direct", chain, tag=tag, forced=True, refusal=refusal)


def _stopped_by(rule: Rule, route: str, tag: str | None) -> Decision:
    if rule.denial is None:
        refusal = Refusal(503, "no_route", f"the rules jump more than {MAX_JUMPS} times")
    else:
        refusal = Refusal(rule.denial[0], "denied_by_rule", rule.denial[1])
    return Decision(route, [], rule.index, tag, refusal=refusal)


def _not_nameable(caller: Caller, entry: Entry) -> Refusal | None:
    if entry.is_frontend:
        if entry.name not in caller.grants.frontend_models:
            return Refusal(403, "model_not_granted", f"your roles do not allow `{entry.name}`")
    elif not caller.grants.direct:
        message = f"your roles allow frontend models only, and `{entry.name}` is not one"
        return Refusal(403, "direct_not_allowed", message)
    return None


def _unknown(name: str | None) -> Refusal:
    message = (
        f"the model `{name[:MAX_NAME_LENGTH]}` does not exist" if name else "no model is named"
    )
    return Refusal(404, "model_not_found", f"{message}; see GET /v1/models", param="model")
