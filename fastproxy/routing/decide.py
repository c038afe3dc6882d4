"""The one entrance to routing. Workers and dry runs both use it, so they can't disagree."""

from dataclasses import replace

from fastproxy.config.patterns import wildcard_match
from fastproxy.config.reach import MAX_JUMPS
from fastproxy.config.values import MAX_NAME_LENGTH
from fastproxy.errors import Refusal
from fastproxy.routing.balancing.origins import targets_at_location
from fastproxy.routing.callers import Caller
from fastproxy.routing.catalog import Auto, Model, Targets, models_in
from fastproxy.routing.costs import why_unaffordable
from fastproxy.routing.eligibility import open_backends, restrict
from fastproxy.routing.facts import AwaitedFact, Facts, Pending
from fastproxy.routing.rules.chains import PoolChoices, build_chain, is_fit, why_empty
from fastproxy.routing.rules.explain import explain_rules
from fastproxy.routing.table import Entry, Rule, Table, all_pass
from fastproxy.routing.trace import Trace
from fastproxy.routing.view import View


class Decision:
    def __init__(
        self,
        route: str | None,
        chain: list[Model],
        rule_index: int | None = None,
        tag: str | None = None,
        refusal: Refusal | None = None,
    ) -> None:
        self.route = route
        """None if the request was refused before any rule was looked at."""
        self.chain = chain
        """An empty one comes with `refusal` or with `awaits`."""
        self.rule_index = rule_index
        self.tag = tag
        self.refusal = refusal
        self.awaits: AwaitedFact | None = None
        """Give the facts this, and ask again."""
        self.ceiling: int | None = None
        """Attempts may go only to backends whose load is below this."""
        self.targets: Targets = ()
        self.pool_choices: PoolChoices | None = None
        self.forced = self.uses_auto = self.degraded = False


def decide(facts: Facts, view: View, trace: Trace | None = None) -> Decision:
    table = view.table
    asked = table.entries.get(facts.model or "") or _unlisted(facts.model, facts, table)
    content_policy = facts.content_policy = table.content_policy
    try:
        if content_policy.has_allow_lists or facts.max_cost is not None:
            restrict(facts)
        if facts.accesses_stored_response:
            return _decide_stored_access(asked, facts, view)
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
        if facts.location is not None:
            return _decide_at_location(asked, rule, route, tag, facts, view)
        chain, pool_choices, shortlist = build_chain(rule, rule.ceiling, facts, view, trace)
    except Pending as pending:
        decision = Decision(None, [])
        decision.awaits = pending.fact
        return decision

    if not chain:
        if rule.ceiling is not None:
            # Another worker has taken the room since the rule matched. Dispatch will find that too.
            chain, pool_choices, shortlist = build_chain(rule, None, facts, view, None)
        if not chain:
            refusal = why_empty(asked.name, rule, shortlist, facts)
            return Decision(route, [], rule.index, tag, refusal=refusal)
    if facts.signed_by:
        _lead_with_the_signer(chain, facts, view)
    if facts.no_fallback:
        del chain[1:]
    decision = Decision(route, chain, rule.index, tag)
    decision.ceiling, decision.forced = rule.ceiling, asked.is_alias
    decision.targets, decision.pool_choices = rule.targets, pool_choices
    if shortlist is not None:
        decision.uses_auto = True
        decision.degraded = shortlist.is_degraded and not _is_named(chain[0], rule)
    return decision


def apply_budget(decision: Decision, facts: Facts, trace: Trace | None = None) -> None:
    """What a worker finds out attempt by attempt, after the cache, which needs no budget."""
    remaining = facts.budget_remaining
    if remaining is None or not decision.chain:
        return
    for model in list(decision.chain):
        reasons = [why_unaffordable(b, facts, remaining) for b in open_backends(model, facts)]
        if all(reasons):
            decision.chain.remove(model)
            if trace is not None:
                trace.dropped(model, str(reasons[0]))
    if not decision.chain:
        message = "the budget covers no model in the chain"
        decision.refusal = Refusal(402, "budget_exhausted", message)


def offered(caller: Caller, entry: Entry) -> list[Model]:
    """The models that `caller` can reach under a name; none if it may not use the name."""
    if _not_nameable(caller, entry):
        return []
    return [m for m in entry.models if m.name in caller.grants.models and m.backends]


def _unlisted(name: str | None, facts: Facts, table: Table) -> Entry | None:
    return _wildcard(name or "", facts, table) or table.default


def _wildcard(name: str, facts: Facts, table: Table) -> Entry | None:
    for entry in table.wildcards:
        if part := wildcard_match(entry.name, name):
            facts.wildcard_match = part
            return entry
    return None


def _follow_rules(
    entry: Entry, facts: Facts, view: View, trace: Trace | None
) -> tuple[Rule, str, str | None]:
    """The deciding rule, the route to it, and the last tag met.

    If the rule is a jump, `MAX_JUMPS` was exceeded.
    """
    path, tag, jumps = "", None, 0
    while True:
        by_audience = entry.rules_by_audience[facts.stream]
        rules = by_audience.get(facts.caller.audience)
        if rules is None:
            rules = by_audience[facts.caller.audience] = _rules_concerning(entry, facts, view)
        for rule in rules:
            if all_pass(rule.matches, facts, view):
                break
        else:
            rule = entry.fallback
        if trace is not None:
            explain_rules(trace, entry, rule, facts, view)
        tag = rule.tag or tag
        if rule.jump is None or jumps == MAX_JUMPS:
            return rule, path + rule.route, tag
        entry = rule.jump
        path += f"jump:{entry.name}>"
        jumps += 1


def _rules_concerning(entry: Entry, facts: Facts, view: View) -> tuple[Rule, ...]:
    return tuple(rule for rule in entry.rules if all_pass(rule.concerns, facts, view))


def _is_named(model: Model, rule: Rule) -> bool:
    """Whether a target before `auto` put the model in the chain."""
    before_auto = next(at for at, target in enumerate(rule.targets) if isinstance(target, Auto))
    return model in models_in(rule.targets[:before_auto])


def _decide_pinned(
    asked: Entry | None, pin: str, facts: Facts, view: View, trace: Trace | None
) -> Decision:
    facts.wildcard_match = ""
    pinned = view.table.entries.get(pin) or _wildcard(pin, facts, view.table)
    if not facts.caller.grants.direct:
        message = "your roles allow frontend models only, so you can't pin a model"
        return Decision(None, [], refusal=Refusal(403, "direct_not_allowed", message))
    if pinned is None:
        return Decision(None, [], refusal=_unknown(pin))
    if not pinned.is_pinnable:
        message = f"only a model or an alias can be pinned; ask for `{pin}` in the body instead"
        return Decision(None, [], refusal=Refusal(404, "model_not_found", message))
    tag = None
    if asked is not None and asked.is_frontend:
        if refusal := _not_nameable(facts.caller, asked):
            return Decision(None, [], refusal=refusal)
        facts.prices = asked.prices
        rule, route, tag = _follow_rules(asked, facts, view, trace)
        if rule.denial is not None or rule.jump is not None:
            return _stopped_by(rule, route, tag)
    if facts.location is not None:
        decision = _decide_at_location(pinned, pinned.fallback, "direct", tag, facts, view)
    else:
        chain, _, _ = build_chain(pinned.fallback, None, facts, view, trace)
        refusal = None if chain else why_empty(pin, pinned.fallback, None, facts)
        decision = Decision("direct", chain, None, tag, refusal)
    decision.forced = True
    return decision


def _decide_at_location(
    asked: Entry, rule: Rule, route: str | None, tag: str | None, facts: Facts, view: View
) -> Decision:
    rule = replace(rule, targets=targets_at_location(asked, rule.targets, facts))
    chain, _, _ = build_chain(rule, None, facts, view, None)
    refusal = None if chain else why_empty(asked.name, rule, None, facts)
    if not rule.targets:
        message = f"`{asked.name}` does not lead to the provider that holds that response"
        refusal = Refusal(400, "response_elsewhere", message, param=facts.location_param)
    decision = Decision(route, chain, rule.index, tag, refusal)
    decision.forced = asked.is_alias
    return decision


def _decide_stored_access(asked: Entry | None, facts: Facts, view: View) -> Decision:
    if asked is None or not asked.is_pinnable:
        return Decision(None, [], refusal=_unknown(facts.model))
    return _decide_at_location(asked, asked.fallback, None, None, facts, view)


def _lead_with_the_signer(chain: list[Model], facts: Facts, view: View) -> None:
    for model in chain:
        origins = [backend.origin for backend in model.backends]
        if facts.signed_by in origins and is_fit(model, facts, view):
            chain.remove(model)
            chain.insert(0, model)
            return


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
