"""Why a decision came out as it did. Only a dry run asks."""

from dataclasses import dataclass, field
from typing import Any

from fastproxy.config.prices import NANOS_PER_USD
from fastproxy.config.selection import TOP_TIER
from fastproxy.routing.catalog import Model


@dataclass
class Trace:
    steps: list[dict[str, Any]] = field(default_factory=list)

    def dropped(self, model: Model, reason: str, auto_filter: str | None = None) -> None:
        self.add("dropped", reason, model=model.name, filter=auto_filter)

    def selecting(self, task: str, floor: int, cap: int, pressure: float | None) -> None:
        reason = f"the task is {task}, and the floor is tier {floor}"
        if cap < TOP_TIER:
            reason += f"; {pressure or 0:.0f}% of a budget is spent, which caps the tier at {cap}"
        if cap < floor:
            reason += " and removes the floor"
        self.add("auto", reason, task_type=task, floor=floor, cap=cap, degraded=cap < floor)

    def candidate(self, model: Model, nanos: int | None) -> None:
        usd = None if nanos is None else nanos / NANOS_PER_USD
        reason = "it has no price" if usd is None else f"its expected cost is ${usd:.6f}"
        self.add("candidate", reason, model=model.name, tier=model.tier, expected_cost_usd=usd)

    def moved_back(self, model: Model, reason: str) -> None:
        self.add("moved_back", reason, model=model.name)

    def pool_chose(self, pool: str, policy: str, model: Model) -> None:
        self.add("pool", f"{policy} leads with {model.name}", pool=pool, model=model.name)

    def add(self, step: str, reason: str, **about: Any) -> None:
        self.steps.append({"step": step, **about, "reason": reason})
