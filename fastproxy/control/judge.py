"""Watching a running rollout, and giving its verdict."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fastproxy.control.context import Control
from fastproxy.control.roles import AdminRequest, visit
from fastproxy.errors import OperatorError, Refusal
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.services.admin.audit import AuditedAction
from fastproxy.services.admin.tokens import ROLLOUT
from fastproxy.services.rollout import steps
from fastproxy.services.rollout.statistics import Judgement, Limits, Sides, figures_of, judge
from fastproxy.state.sides import GROUPS, MEASURES
from fastproxy.state.store import Rollout, Transaction

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_SHAPE = (2, GROUPS, len(MEASURES), 2)


async def look_at(control: Control, rollout: Rollout) -> tuple[Judgement, dict[str, Any]]:
    """The running step so far, on all nodes."""
    sides = await asyncio.to_thread(_gather, control, rollout.stage)
    limits = Limits(*(getattr(rollout, name) for name in Limits._fields))
    return judge(sides, limits), {"stable": figures_of(sides[0]), "candidate": figures_of(sides[1])}


async def keep_judging(control: Control) -> None:
    """Every node does. A write names its step, so only the first to decide is heard."""
    problems = RateLimitedLog(log)
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        if (rollout := control.rollout) is None or rollout.state != "running":
            continue
        try:
            await _decide(control, rollout)
        except (Refusal, OperatorError) as error:
            if getattr(error, "code", None) != "no_rollout":
                problems.write(f"the rollout waits: {error}")
        except Exception:
            log.exception("judging the rollout failed")


async def _decide(control: Control, rollout: Rollout) -> None:
    judgement, figures = await look_at(control, rollout)
    is_baked = time.time() >= rollout.step_began + rollout.bake_seconds
    end = partial(
        steps.end,
        reason=judgement.reason,
        figures=figures,
        author=ROLLOUT.name,
        stage=rollout.stage,
    )
    change: Callable[[Transaction], dict[str, Any]]
    if judgement.verdict == "worse":
        action, change = "rollout.abort", partial(end, state="rolled_back")
    elif judgement.verdict != "sound" or not is_baked:
        return
    elif rollout.step + 1 < len(rollout.steps):
        action, change = "rollout.step", partial(steps.advance, stage=rollout.stage)
    else:
        action, change = "rollout.promote", partial(end, state="promoted")
    visit.set(AdminRequest(ROLLOUT, None, None, AuditedAction(ROLLOUT, None, action)))
    answer = await control.write(change)
    state = answer["state"].replace("_", " ")
    log.warning(
        "version %d is %s, at %g%%: %s", rollout.version, state, answer["percent"], judgement.reason
    )


def _gather(control: Control, stage: int) -> Sides:
    sides = np.zeros(_SHAPE)
    for worker in control.board.sides:
        if worker.stage[0] == stage:
            sides += np.asarray(worker.cells).reshape(_SHAPE)
    if control.member is not None and control.member.is_sharing:
        with suppress(OperatorError):  # No verdict can be written without Redis anyway.
            nodes = control.member.sides.exchange(stage, sides.tobytes())
            sides = np.sum([np.frombuffer(each).reshape(_SHAPE) for each in nodes], axis=0)
    return sides
