"""Where a request would go, and why. It sends nothing and changes nothing."""

import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

import orjson
from fastapi import APIRouter
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from fastproxy.config.problems import suggestion
from fastproxy.config.values import Count, JsonValue, Name
from fastproxy.control.context import CurrentControl
from fastproxy.dialects.jsonbody import JsonBody
from fastproxy.errors import Refusal
from fastproxy.routing.catalog import Caller
from fastproxy.routing.chains import order_backends
from fastproxy.routing.compiler import anonymous_caller, grants_of
from fastproxy.routing.costs import why_unaffordable
from fastproxy.routing.decide import Decision, decide
from fastproxy.routing.facts import Facts
from fastproxy.routing.trace import Trace
from fastproxy.services.facts import RequestFacts, apply_option_headers
from fastproxy.services.following import Compiled
from fastproxy.services.live import IdleView
from fastproxy.services.payers import Payer

router = APIRouter(prefix="/admin/routing", tags=["routing"])


class Question(BaseModel):
    """What is given here overrides what is computed from `request`."""

    model_config = ConfigDict(extra="forbid")

    model: Name | None = None
    principal: Name | None = None
    roles: list[Name] | None = None
    prompt_tokens: Count | None = None
    max_tokens: Count | None = None
    stream: bool | None = None
    headers: dict[Name, str] = Field(default_factory=dict)
    at: AwareDatetime | None = Field(
        None, ge=datetime(1970, 1, 1, tzinfo=UTC), le=datetime(9000, 1, 1, tzinfo=UTC)
    )
    request: dict[str, JsonValue] | None = None
    live: bool = True


@router.post("/dry-run")
async def dry_run(question: Question, control: CurrentControl) -> dict[str, Any]:
    """Runs the workers' own routing code."""
    compiled = control.compiled
    facts = _facts(question, compiled)
    view = compiled.view if question.live else IdleView(compiled.view)
    trace = Trace()
    decision = decide(facts, view, trace)
    _drop_unaffordable(decision, facts, compiled.payers[facts.caller.name], trace)
    refusal = decision.refusal
    return {
        "route": decision.route,
        "rule_index": decision.rule_index,
        "chain": [model.name for model in decision.chain],
        "denied": refusal and {"status": refusal.status, "message": refusal.message},
        "tag": decision.tag,
        "class": None,
        "request_cost_micros": facts.request_cost_micros,
        "prompt_tokens": facts.prompt_tokens,
        "backends": {
            model.name: [
                option.choice.provider
                for option in order_backends(model, (), facts, view)
                if decision.ceiling is None or view.load(option.choice) < decision.ceiling
            ]
            for model in decision.chain
        },
        "trace": trace.steps,
    }


def _drop_unaffordable(decision: Decision, facts: Facts, payer: Payer, trace: Trace) -> None:
    """A worker finds this out attempt by attempt, after the cache, which needs no budget."""
    remaining = payer.remaining()
    if remaining is None or not decision.chain:
        return
    for model in list(decision.chain):
        reasons = [why_unaffordable(backend, facts, remaining) for backend in model.backends]
        if all(reasons):
            decision.chain.remove(model)
            trace.dropped(model, str(reasons[0]))
    if not decision.chain:
        decision.refusal = Refusal(
            402, "budget_exhausted", "the budget covers no model in the chain"
        )


def _facts(question: Question, compiled: Compiled) -> Facts:
    caller = _caller(question, compiled)
    payer = compiled.payers[caller.name]
    headers = {name.lower(): value for name, value in question.headers.items()}
    if question.request is not None:
        body = JsonBody(orjson.dumps(question.request))
        is_generation = "messages" in body.fields or "prompt" in body.fields
        facts: Facts = RequestFacts(caller, body, headers, is_generation, payer)
    elif question.model is None:
        raise Refusal(400, "invalid_field", "`model` or `request` is required", param="model")
    else:
        facts = Facts(caller, None, False, headers)
        facts.assume(project=payer.project, budget_used_percent=payer.used_percent())
    apply_option_headers(facts, compiled.config.projects)
    given = question.model_dump(
        include={"model", "prompt_tokens", "max_tokens", "stream"}, exclude_none=True
    )
    return facts.assume(now=question.at.timestamp() if question.at else time.time(), **given)


def _caller(question: Question, compiled: Compiled) -> Caller:
    config = compiled.config
    if question.principal is not None:
        _check_known("principal", question.principal, config.principals)
    if question.roles is None:
        return (
            compiled.table.callers[question.principal]
            if question.principal
            else anonymous_caller(config)
        )
    for role in question.roles:
        _check_known("roles", role, config.roles)
    return Caller(question.principal, frozenset(question.roles), grants_of(config, question.roles))


def _check_known(field: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        message = f"{field}: `{name}` is not configured{suggestion(name, known)}"
        raise Refusal(400, "invalid_field", message, param=field)
