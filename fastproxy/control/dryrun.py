"""Where a request would go, and why. It sends nothing and changes nothing."""

import time
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Any

import orjson
from fastapi import APIRouter
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from fastproxy.config.problems import suggestion
from fastproxy.config.selection import PRIVATE, TASKS
from fastproxy.config.values import Count, JsonValue, Name
from fastproxy.control.context import Control, CurrentControl
from fastproxy.control.roles import allow
from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prompt import turns_of
from fastproxy.dialects.request.references import find_references
from fastproxy.dialects.signatures import find_signatures
from fastproxy.errors import Refusal
from fastproxy.routing.balancing.affinity import held_depth, is_engine
from fastproxy.routing.balancing.backends import order_backends
from fastproxy.routing.balancing.status import slowness_of, waiting_tokens_of
from fastproxy.routing.callers import Caller
from fastproxy.routing.catalog import Backend
from fastproxy.routing.compiler import anonymous_caller, grants_of
from fastproxy.routing.decide import Decision, apply_budget, decide
from fastproxy.routing.eligibility import keep_local, restrict
from fastproxy.routing.facts import UNKNOWN, Facts
from fastproxy.routing.shadows import may_shadow
from fastproxy.routing.trace import Trace
from fastproxy.routing.view import View
from fastproxy.services.conversations import Expansion
from fastproxy.services.inference.facts import RequestFacts, apply_option_headers
from fastproxy.services.inference.signatures import signature_key
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.services.snapshot.live import IdleView

router = APIRouter(prefix="/admin/routing", tags=["routing"])

_GENERATION_FIELDS = ("messages", "prompt", "instructions", "max_output_tokens")


class Question(BaseModel):
    """What is given here overrides what is computed from `request`."""

    model_config = ConfigDict(extra="forbid")

    model: Name | None = None
    principal: Name | None = None
    end_user: Name | None = None
    roles: list[Name] | None = None
    prompt_tokens: Count | None = None
    max_tokens: Count | None = None
    stream: bool | None = None
    headers: dict[Name, str] = Field(default_factory=dict)
    class_: Name | None = Field(None, alias="class")
    at: AwareDatetime | None = Field(
        None, ge=datetime(1970, 1, 1, tzinfo=UTC), le=datetime(9000, 1, 1, tzinfo=UTC)
    )
    request: dict[str, JsonValue] | None = None
    live: bool = True
    candidate: bool = False
    keyless: bool = Field(False, description="As a request without a key, which may be refused.")


@router.post("/dry-run", openapi_extra=allow("viewer"))
async def dry_run(question: Question, control: CurrentControl) -> dict[str, Any]:
    """Runs the workers' own routing code."""
    compiled = control.compiled.sides()[-question.candidate]
    if question.candidate and not compiled.is_candidate:
        raise Refusal(409, "no_rollout", "no rollout is running", param="candidate")
    expansion = await _expand(question, control, compiled)
    facts = _facts(question, compiled, expansion.body if expansion else None)
    if expansion and expansion.is_private:
        keep_local(facts, compiled.table.content_policy)
    view = compiled.view if question.live else IdleView(compiled.view)
    while (decision := decide(facts, view, trace := Trace())).awaits:
        assert isinstance(facts, RequestFacts)
        # Asking the LLM classifier would be a completion.
        await control.classifier.supply(decision.awaits, facts, compiled, asks_llm=False)
    if question.keyless and compiled.table.anonymous is None:
        lacks_a_key = Refusal(401, "missing_api_key", "an API key is required")
        decision, trace = Decision(None, [], refusal=lacks_a_key), Trace()
    apply_budget(decision, facts, trace)
    refusal, end_users = decision.refusal, compiled.payers[facts.caller.name].end_users
    if end_users is not None and end_users.is_required and facts.end_user is None:
        refusal, decision.chain = end_users.lacks_a_name(), []
    orders = {
        model.name: [
            option.choice
            for option in order_backends(model, (), facts, view)
            if decision.ceiling is None or view.load(option.choice) < decision.ceiling
        ]
        for model in decision.chain
    }
    answer = {
        "route": decision.route,
        "rule_index": decision.rule_index,
        "chain": [model.name for model in decision.chain],
        "denied": refusal and {"status": refusal.status, "message": refusal.message},
        "tag": decision.tag,
        "degraded": decision.degraded,
        "prompt_tokens": facts.prompt_tokens,
        "backends": {
            name: list(dict.fromkeys(backend.provider for backend in backends))
            for name, backends in orders.items()
        },
        "placement": {
            name: [_describe_placement(backend, facts, view) for backend in backends]
            for name, backends in orders.items()
            if any(backend.placed_by or backend.endpoint_address for backend in backends)
        },
        "hooks": [
            {"use": hook.use, "timeout_ms": hook.timeout_ms, "on_error": hook.on_error}
            for hook in compiled.config.hooks
            if hook.covers(facts.project)
        ],
        "trace": trace.steps,
        "version": compiled.version,
        "pin": facts.pin,
        "assumptions": list(_assumptions(question, facts, compiled)),
    }
    frontend = compiled.config.frontend_models.get(facts.model or "")
    if frontend is not None and frontend.shadow is not None:
        [target] = compiled.table.entries[frontend.shadow.target].models
        is_copied = refusal is None and may_shadow(target, facts)
        answer["shadow"] = frontend.shadow.model_dump() if is_copied else None
    if end_users is not None:
        answer["end_user"] = facts.end_user
    return answer | await _describe_content(question, facts, control, compiled)


def _assumptions(question: Question, facts: Facts, compiled: CompiledSnapshot) -> Iterator[str]:
    """Each way in which a real request could fare otherwise."""
    config, payer = compiled.config, compiled.payers[facts.caller.name]
    if not (config.anonymous or question.principal or question.roles is not None):
        if question.keyless:
            return
        yield "The caller has every grant. A real request without a key gets 401."
    if question.request is None:
        yield "No request was given, so nothing is known of its prompt but what was stated."
    elif config.classifier.llm.enabled and question.class_ not in TASKS:
        instead = "embeddings" if config.classifier.embedding else "keywords"
        yield f"The task type is by {instead}. A real request asks classifier.llm instead."
    if not question.live:
        yield "Every backend is healthy and idle, and none is drained."
    if payer.is_limited or payer.end_users is not None:
        yield "The caller is within its rate limits."
    if config.cache.enabled and not facts.no_cache:
        yield "The answer is not in the cache."
    if compiled.candidate is not None:
        yield "The request falls to the stable side of the running rollout."


def _describe_placement(backend: Backend, facts: Facts, view: View) -> dict[str, Any]:
    """Tokens are None where they can't be known: at a hosted provider, or without a prompt."""
    status = view.status(backend)
    is_known = backend.placed_by is not None and is_engine(backend, view)
    prompt = facts.blocks if is_known else None
    return {
        "provider": backend.provider,
        "endpoint_address": backend.endpoint_address,
        "cached_tokens": prompt and round(prompt.held_tokens(held_depth(backend, prompt, view))),
        "waiting_tokens": waiting_tokens_of(status) if is_known else None,
        "load": view.load(backend),
        "slowness": round(slowness_of(status), 2),
    }


async def _describe_content(
    question: Question, facts: Facts, control: Control, compiled: CompiledSnapshot
) -> dict[str, Any]:
    """Last, since these ask for facts that routing may have done without."""
    if isinstance(facts, RequestFacts):
        if facts.known_task_label is UNKNOWN:
            await control.classifier.supply("task_label", facts, compiled, asks_llm=False)
        if facts.known_prompt_class is UNKNOWN:
            await control.classifier.supply("prompt_class", facts, compiled)
    is_described = question.request is not None or question.class_ or facts.classified
    task_type = facts.task.name if is_described else None
    return {
        "class": question.class_ or facts.prompt_class or task_type,
        "task_type": task_type,
        "request_cost_micros": facts.request_cost_micros,
    }


async def _expand(
    question: Question, control: Control, compiled: CompiledSnapshot
) -> Expansion | None:
    config = compiled.config
    if question.request is None or not config.responses.store:
        return None
    body, previous = (
        JsonBody(orjson.dumps(question.request)),
        question.request.get("previous_response_id"),
    )
    return await control.conversations.expand(
        question.principal,
        body,
        previous if isinstance(previous, str) else None,
        find_references(body, "input").items,
        config.responses,
        config.limits.max_request_bytes,
    )


def _facts(question: Question, compiled: CompiledSnapshot, expanded: bytes | None) -> Facts:
    caller = _caller(question, compiled)
    payer = compiled.payers[caller.name]
    headers = {name.lower(): value for name, value in question.headers.items()}
    body = (
        None if question.request is None else JsonBody(expanded or orjson.dumps(question.request))
    )
    policy = payer.end_users
    end_user = None if policy is None else question.end_user or policy.name_in(headers, body)
    if body is not None:
        is_generation = turns_of(body) is not None or body.has_any(_GENERATION_FIELDS)
        facts: Facts = RequestFacts(caller, body, headers, is_generation, payer)
        for dialect in DIALECTS.values():
            if signature := find_signatures(body, dialect)[1]:
                facts.signed_by = compiled.view.choice(signature_key(signature))
    elif question.model is None:
        raise Refusal(400, "invalid_field", "`model` or `request` is required", param="model")
    else:
        facts = Facts(caller, None, False, headers).assume(
            project=payer.project,
            budget_used_percent=payer.used_percent(False, end_user),
            budget_pressure=payer.used_percent(True, end_user),
            budget_remaining=payer.remaining(end_user),
        )
    facts.end_user = end_user
    facts.content_policy = compiled.table.content_policy
    apply_option_headers(facts, compiled.config.projects)
    if (name := question.class_) is not None:
        _check_known("class", name, [*TASKS, *compiled.config.prompt_classes])
        if name in TASKS:
            facts.assume(task_label=name, is_private=name == PRIVATE, prompt_class=None)
            restrict(facts)  # The class may be one that this snapshot could never find itself.
        else:
            facts.assume(prompt_class=name)
    given = question.model_dump(
        include={"model", "prompt_tokens", "max_tokens", "stream"}, exclude_none=True
    )
    return facts.assume(now=question.at.timestamp() if question.at else time.time(), **given)


def _caller(question: Question, compiled: CompiledSnapshot) -> Caller:
    config = compiled.config
    if question.keyless and (question.principal or question.roles is not None):
        message = "keyless: a request without a key has no principal and no roles"
        raise Refusal(400, "invalid_field", message, param="keyless")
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
    roles = frozenset(question.roles)
    return Caller(question.principal, roles, grants_of(config, roles), (question.principal, roles))


def _check_known(field: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        message = f"{field}: `{name}` is not configured{suggestion(name, known)}"
        raise Refusal(400, "invalid_field", message, param=field)
