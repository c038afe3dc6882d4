"""Trying the classifiers out."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict

from fastproxy.config.selection import PRIVATE
from fastproxy.config.values import Unicode
from fastproxy.control.context import CurrentControl
from fastproxy.errors import Refusal
from fastproxy.routing.screen import providers_within

router = APIRouter(prefix="/admin", tags=["routing"])

_PATIENCE_SECONDS = 60  # An operator can wait for the embedder to load.


class Evaluation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    prompt: Unicode | None = None


@router.post("/prompt-classes/evaluate")
async def evaluate(control: CurrentControl, question: Evaluation | None = None) -> dict[str, Any]:
    """A prompt's task type and class. Without a prompt, which classes collide."""
    compiled, judge = control.compiled, control.judge
    screen, version = compiled.table.screen, compiled.version
    if question is None or question.prompt is None:
        if not screen.class_floors:
            return {"collisions": []}
        collisions = await judge.embedder.collisions(version, _PATIENCE_SECONDS)
        if collisions is None:
            raise Refusal(503, "embedder_unavailable", "the embedder did not answer; see the log")
        return {"collisions": collisions}

    prompt = question.prompt
    is_private = screen.scanner is not None and screen.scanner.flags(prompt)
    task = screen.tasks[PRIVATE if is_private else await judge.task_label(prompt, compiled, None)]
    fence = screen.fence(None, task if task.local_only else None)
    scores: dict[str, float] | None = {}
    if screen.class_floors and prompt.strip():
        providers = providers_within(fence)
        scores = await judge.embedder.class_scores(version, prompt, providers, _PATIENCE_SECONDS)
    return {"task_type": task.name, "class": screen.nearest_class(scores), "scores": scores}
