"""Trying the classifiers out."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict

from fastproxy.config.selection import PRIVATE
from fastproxy.config.values import Unicode
from fastproxy.control.context import CurrentControl
from fastproxy.control.roles import allow
from fastproxy.errors import Refusal
from fastproxy.routing.content.policy import providers_within

router = APIRouter(prefix="/admin", tags=["routing"])

_WAIT_SECONDS = 60  # An operator can wait for the embedder to load.


class Evaluation(BaseModel):
    model_config = ConfigDict(extra="forbid")

    prompt: Unicode | None = None


@router.post("/prompt-classes/evaluate", openapi_extra=allow("viewer"))
async def evaluate(control: CurrentControl, question: Evaluation | None = None) -> dict[str, Any]:
    """A prompt's task type and class. Without a prompt, which classes collide."""
    compiled, classifier = control.compiled, control.classifier
    content_policy, version = compiled.table.content_policy, compiled.version
    if question is None or question.prompt is None:
        if not content_policy.class_floors:
            return {"collisions": []}
        collisions = await classifier.embedder.collisions(version, _WAIT_SECONDS)
        if collisions is None:
            raise Refusal(503, "embedder_unavailable", "the embedder did not answer; see the log")
        return {"collisions": collisions}

    prompt = question.prompt
    is_private = content_policy.scanner is not None and content_policy.scanner.flags(prompt)
    providers = content_policy.classifier_providers(None, is_private)
    task = content_policy.tasks[
        PRIVATE if is_private else await classifier.task_label(prompt, compiled, providers)
    ]
    allow_list = content_policy.allow_list(None, task if task.local_only else None)
    scores: dict[str, float] | None = {}
    if content_policy.class_floors and prompt.strip():
        providers = providers_within(allow_list)
        scores = await classifier.embedder.class_scores(version, prompt, providers, _WAIT_SECONDS)
    return {"task_type": task.name, "class": content_policy.nearest_class(scores), "scores": scores}
