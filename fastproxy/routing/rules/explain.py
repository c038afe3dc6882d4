"""Saying, for a dry run, why each rule matched or did not."""

from fastproxy.config.rules import MINUTES_A_DAY
from fastproxy.config.selection import TASKS
from fastproxy.routing.catalog import models_in
from fastproxy.routing.facts import Facts
from fastproxy.routing.fleet import DRAINED, HEALTHY, UNHEALTHY, Fleet
from fastproxy.routing.rules.clock import LocalClock
from fastproxy.routing.rules.conditions import conditions_of
from fastproxy.routing.table import Entry, Rule
from fastproxy.routing.trace import Trace

_HEALTH_NOTES = {HEALTHY: "", UNHEALTHY: " (unhealthy)", DRAINED: " (drained)"}
_MOMENT = (
    "this depends on the moment, so equal requests can route differently and lose prefix affinity"
)


def explain_rules(trace: Trace, entry: Entry, winner: Rule, facts: Facts, fleet: Fleet) -> None:
    """Goes over the rules up to `winner` again, one condition at a time."""
    for rule in entry.rules:
        _explain_rule(trace, entry, rule, rule is winner, facts, fleet)
        if rule is winner:
            return
    if entry.is_frontend:
        outcome = "the fallback decides" if winner.targets else "there is no fallback"
        trace.add("fallback", f"no rule matched, and {outcome}", frontend_model=entry.name)


def _explain_rule(
    trace: Trace, entry: Entry, rule: Rule, matched: bool, facts: Facts, fleet: Fleet
) -> None:
    written = rule.written
    assert written is not None
    conditions = list(conditions_of(written, rule.targets))
    failed = None
    if matched:
        reason = (
            f"jumps to {written.jump_to}"
            if rule.jump
            else ("it denies" if rule.denial else "it routes")
        )
    elif written.jump_to and rule.jump is None:
        failed, reason = "jump_to", f"`{written.jump_to}` has been deleted"
    else:
        # If none fails now, load has changed since the decision. It is the last condition.
        failing = (c for c in conditions if not c.test.passes(facts, fleet))
        condition = next(failing, conditions[-1])
        conditions = conditions[: conditions.index(condition) + 1]
        failed, reason = condition.field, _observed(condition.field, rule, facts, fleet)
    momentary = any(condition.depends_on_the_moment for condition in conditions)
    trace.add(
        "rule",
        reason,
        frontend_model=entry.name,
        rule_index=rule.index,
        matched=matched,
        failed_condition=failed,
        note=_MOMENT if momentary else None,
    )


def _observed(condition: str, rule: Rule, facts: Facts, fleet: Fleet) -> str:
    """What a failed condition wanted, and what it found."""
    written = rule.written
    assert written is not None
    if condition == "class":
        its = facts.task.name if written.class_ in TASKS else facts.prompt_class
        return f"class: {written.class_}, but the request's is {its or 'none'}"
    if condition == "principals":
        found = f"the caller is {facts.caller.name or 'anonymous'}"
    elif condition == "roles":
        found = f"the caller's roles are {', '.join(sorted(facts.caller.roles)) or 'none'}"
    elif condition == "stream":
        found = f"the request {'streams' if facts.stream else 'does not stream'}"
    elif condition == "headers":
        wrong = (n for n, value in written.headers.items() if facts.headers.get(n.lower()) != value)
        found = f"{next(wrong)} is missing or has another value"
    elif condition == "max_inflight_per_backend":
        backends = [backend for model in models_in(rule.targets) for backend in model.backends]
        loads = (
            f"{b.provider} has load {fleet.load(b)}{_HEALTH_NOTES[fleet.health(b)]}"
            for b in backends
        )
        found = ", ".join(loads) or "no backend is usable"
    elif condition.startswith(("min_", "max_")):
        value = getattr(facts, condition[4:])
        found = f"the request's is {'unknown' if value is None else value}"
    else:
        day, minute = divmod(LocalClock(written).minute(facts.now), MINUTES_A_DAY)
        weekday = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")[day % 7]
        found = f"local time is {weekday} {minute // 60:02}:{minute % 60:02}"
    wanted = ", ".join(f"{name}: {_plain(getattr(written, name))}" for name in condition.split("/"))
    return f"{wanted}, but {found}"


def _plain(value: object) -> str:
    """Names as they were written, without Python's quotes and escapes."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {each}" for name, each in value.items()) + "}"
    return f"[{', '.join(map(str, value))}]" if isinstance(value, list | tuple) else str(value)
