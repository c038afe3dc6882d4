"""The transactions by which a rollout begins, moves on and ends."""

import time
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from fastproxy.config.schema import Config
from fastproxy.errors import Refusal
from fastproxy.services.admin.publishing import (
    Origin,
    Publication,
    digest_of_file,
    preview,
    refuse_during_rollout,
    why_a_file_may_not_replace,
)
from fastproxy.services.times import parse_span, timestamp
from fastproxy.state.store import Rollout, Snapshot, Transaction

_MOST_STEPS = 20
_COMMON_SECTIONS = (
    "principals",
    "roles",
    "budgets",
    "projects",
    "anonymous",
    "oidc",
    "embedder",
    "prompt_classes",
)
"""What both sides share, or what applies before a request's side is known."""


class Plan(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    canary: str | None = Field(None, description="Percentages of conversations, such as 5,25.")
    bake: str = Field("10m", description="How long each step lasts at least.")
    min_requests: int = Field(100, ge=1, le=10**9, description="For each side and step.")
    max_error_increase: float = Field(0.02, ge=0, le=1, description="0.02 is two points.")
    max_ttft_ratio: float = Field(1.5, ge=1, le=10**6)
    max_cost_ratio: float = Field(1.5, ge=1, le=10**6)

    @field_validator("canary")
    @classmethod
    def _rising(cls, canary: str | None) -> str | None:
        try:
            steps = [1.0] if canary is None else _steps_in(canary)
        except ValueError:
            steps = []
        if not (0 < len(steps) <= _MOST_STEPS and steps == sorted(set(steps))) or not all(
            0.01 <= step < 100 for step in steps
        ):
            raise ValueError("must be rising percentages from 0.01 to under 100, such as 5,25")
        return canary

    @field_validator("bake")
    @classmethod
    def _a_span(cls, bake: str) -> str:
        if parse_span(bake) is None:
            raise ValueError("must be a span such as 30s, 10m or 2h")
        return bake


def begin(txn: Transaction, config: Config, origin: Origin, plan: Plan, force: bool) -> Publication:
    publication = check(txn, config)
    if not publication.is_new:
        return publication
    if origin.source == "file" and not force and (reason := why_a_file_may_not_replace(txn)):
        raise Refusal(409, "edited_since_last_file", reason)
    now, version = time.time(), publication.version
    candidate = Snapshot(version, now, origin.author, origin.source, config.document(), origin.note)
    txn.set_meta("candidate", vars(candidate))
    rollout = Rollout(
        "running",
        version,
        _steps_in(plan.canary or ""),
        step=0,
        step_began=now,
        started=now,
        bake_seconds=parse_span(plan.bake) or 0.0,
        digest=digest_of_file(config),
        token=origin.token,
        **plan.model_dump(include=set(Plan.model_fields) - {"canary", "bake"}),
    )
    txn.set_meta("rollout", vars(rollout))
    return publication


def check(txn: Transaction, config: Config) -> Publication:
    """What a canary would change. It raises `Refusal` for one that can't be tried."""
    refuse_during_rollout(txn)
    if not txn.version():
        raise Refusal(409, "nothing_to_compare", "a canary needs a published version beside it")
    publication = preview(txn, config)
    changed = {change.path.partition(".")[0].partition("[")[0] for change in publication.changes}
    if common := [name for name in _COMMON_SECTIONS if name in changed]:
        message = f"a canary can't change {' or '.join(common)}; publish that first"
        raise Refusal(400, "not_for_a_canary", message, param=common[0])
    return publication


def advance(txn: Transaction, stage: int) -> dict[str, Any]:
    rollout = _running(txn, stage)
    rollout = replace(rollout, step=rollout.step + 1, step_began=time.time())
    txn.set_meta("rollout", vars(rollout))
    return describe(rollout)


def end(
    txn: Transaction,
    state: Literal["promoted", "rolled_back"],
    reason: str,
    figures: dict[str, Any] | None,
    author: str,
    stage: int | None = None,
) -> dict[str, Any]:
    """Either way the candidate joins the history. With `stage`, only if that step still runs."""
    rollout, candidate, stable = _running(txn, stage), txn.candidate(), txn.snapshot()
    assert candidate is not None
    assert stable is not None
    now, file_may_replace = time.time(), why_a_file_may_not_replace(txn) is None
    outcome = f"promoted: {reason}" if state == "promoted" else f"withdrawn at {rollout.percent:g}%"
    txn.add_snapshot(replace(candidate, note=f"{candidate.note}, as a canary, {outcome}"))
    txn.set_publisher(candidate.version, rollout.token)
    if state == "rolled_back":
        note = f"rollback of the canary to version {stable.version}: {reason}"
        txn.add_snapshot(
            Snapshot(candidate.version + 1, now, author, "rollback", stable.document, note)
        )
        if file_may_replace:  # The next try needs no --force.
            txn.set_meta("file_version", candidate.version + 1)
    rollout = replace(rollout, state=state, reason=reason, ended=now, figures=figures)
    txn.set_meta("rollout", vars(rollout))
    txn.set_meta("candidate", None)
    return describe(rollout)


def describe(rollout: Rollout | None) -> dict[str, Any]:
    sides = {"stable": None, "candidate": None}
    if rollout is None:
        return {"state": "none", "version": None, "percent": 0, "reason": None} | sides
    is_running = rollout.state == "running"
    return {
        "state": rollout.state,
        "version": rollout.version,
        "stable_version": rollout.version - 1,
        "percent": rollout.percent,
        "reason": rollout.reason,
        "steps": rollout.steps,
        "step": rollout.step,
        "started": timestamp(int(rollout.started)),
        "bakes_until": timestamp(int(rollout.step_began + rollout.bake_seconds))
        if is_running
        else None,
        "ended": rollout.ended and timestamp(int(rollout.ended)),
        "limits": {
            name: getattr(rollout, name)
            for name in Plan.model_fields
            if name.startswith(("min_", "max_"))
        },
    } | (rollout.figures or sides)


def _running(txn: Transaction, stage: int | None) -> Rollout:
    rollout = txn.rollout()
    if rollout is None or rollout.state != "running" or stage not in (None, rollout.stage):
        raise Refusal(409, "no_rollout", "no rollout is running")
    return rollout


def _steps_in(canary: str) -> list[float]:
    """A last step of 100 is the promotion itself."""
    steps = [float(step.strip().removesuffix("%")) for step in canary.split(",")]
    return steps[:-1] if steps[-1] == 100 else steps
