"""Why a decision came out as it did. Only a dry run asks."""

from dataclasses import dataclass, field
from typing import Any

from fastproxy.config.prices import NANOS_PER_USD
from fastproxy.config.rules import MINUTES_A_DAY
from fastproxy.config.selection import TASKS, TOP_TIER
from fastproxy.routing.catalog import Entry, Model, Rule, models_in
from fastproxy.routing.conditions import always, conditions_of, local_clock
from fastproxy.routing.facts import Facts
from fastproxy.routing.view import DRAINED, HEALTHY, UNHEALTHY, View

_STANDINGS = {HEALTHY: "", UNHEALTHY: " (unhealthy)", DRAINED: " (drained)"}
_MOMENT = (
    "this depends on the moment, so equal requests can route differently and lose prefix affinity"
)


@dataclass
class Trace:
    steps: list[dict[str, Any]] = field(default_factory=list)

    def tested(self, entry: Entry, winner: Rule, facts: Facts, view: View) -> None:
        """Goes over the rules up to `winner` again, one condition at a time."""
        for rule in entry.rules:
            self._rule(entry, rule, rule is winner, facts, view)
            if rule is winner:
                return
        if entry.is_frontend:
            outcome = "the fallback decides" if winner.targets else "there is no fallback"
            self._add("fallback", f"no rule matched, and {outcome}", frontend_model=entry.name)

    def dropped(self, model: Model, reason: str, auto_filter: str | None = None) -> None:
        self._add("dropped", reason, model=model.name, filter=auto_filter)

    def selecting(self, task: str, floor: int, cap: int, pressure: float | None) -> None:
        reason = f"the task is {task}, and the floor is tier {floor}"
        if cap < TOP_TIER:
            reason += f"; {pressure or 0:.0f}% of a budget is spent, which caps the tier at {cap}"
        if cap < floor:
            reason += " and removes the floor"
        self._add("auto", reason, task_type=task, floor=floor, cap=cap, degraded=cap < floor)

    def candidate(self, model: Model, nanos: int | None) -> None:
        usd = None if nanos is None else nanos / NANOS_PER_USD
        reason = "it has no price" if usd is None else f"its expected cost is ${usd:.6f}"
        self._add("candidate", reason, model=model.name, tier=model.tier, expected_cost_usd=usd)

    def moved_back(self, model: Model, reason: str) -> None:
        self._add("moved_back", reason, model=model.name)

    def pool_chose(self, pool: str, policy: str, model: Model) -> None:
        self._add("pool", f"{policy} leads with {model.name}", pool=pool, model=model.name)

    def _add(self, step: str, reason: str, **about: Any) -> None:
        self.steps.append({"step": step, **about, "reason": reason})

    def _rule(self, entry: Entry, rule: Rule, matched: bool, facts: Facts, view: View) -> None:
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
            # Load may have moved since the real test, and it is always the last condition.
            failing = (c for c in conditions if not c.followed_by(always)(facts, view))
            condition = next(failing, conditions[-1])
            conditions = conditions[: conditions.index(condition) + 1]
            failed, reason = condition.field, _observed(condition.field, rule, facts, view)
        momentary = any(condition.depends_on_the_moment for condition in conditions)
        self._add(
            "rule",
            reason,
            frontend_model=entry.name,
            rule_index=rule.index,
            matched=matched,
            failed_condition=failed,
            note=_MOMENT if momentary else None,
        )


def _observed(condition: str, rule: Rule, facts: Facts, view: View) -> str:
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
            f"{b.provider} has load {view.load(b)}{_STANDINGS[view.standing(b)]}" for b in backends
        )
        found = ", ".join(loads) or "no backend is usable"
    elif condition.startswith(("min_", "max_")):
        value = getattr(facts, condition[4:])
        found = f"the request's is {'unknown' if value is None else value}"
    else:
        day, minute = divmod(local_clock(written)(facts.now), MINUTES_A_DAY)
        weekday = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")[day % 7]
        found = f"local time is {weekday} {minute // 60:02}:{minute % 60:02}"
    wanted = ", ".join(f"{name}: {getattr(written, name)}" for name in condition.split("/"))
    return f"{wanted.replace(chr(39), '')}, but {found}"
