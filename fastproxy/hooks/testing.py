"""Testing a hook without a gateway. See docs/reference/hooks.md#testing."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import msgspec

from fastproxy.dialects.endpoints import CHAT, ENDPOINTS, MESSAGES, RESPONSES, Endpoint
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.errors import Refusal
from fastproxy.hooks.answers import plain_answer
from fastproxy.hooks.building import methods_of
from fastproxy.hooks.documents import AnswerDocument, Document
from fastproxy.hooks.headers import OF_THE_GATEWAY, checked_headers
from fastproxy.hooks.hook import Hook
from fastproxy.hooks.refuse import HookFailure
from fastproxy.hooks.views import Request, RequestInfo, Response, Upstream
from fastproxy.offload import LARGE_BYTES
from fastproxy.services.usage.reports import describe_row
from fastproxy.state.row import Row

__all__ = ["Exchange", "run_hook"]


@dataclass(frozen=True)
class Exchange:
    """What a hook made of one request."""

    request: Request
    """As `on_request` left it."""
    upstream: Upstream
    response: Response
    """As `on_response` left it."""


async def run_hook(
    hook: Hook,
    request: str | dict[str, Any],
    answer: str | dict[str, Any] = "",
    *,
    endpoint: str = "/chat/completions",
    principal: str | None = None,
    project: str | None = None,
    end_user: str | None = None,
    headers: Mapping[str, str] | None = None,
    provider: str = "test",
) -> Exchange:
    """Takes a request through each of the hook's methods, with no time limit.

    `request` and `answer` are each a whole body, or a text to put in one. Whatever the hook raises
    is raised here, `Refuse` included, and so is an edit that the gateway would not accept.
    """
    methods_of(hook, type(hook).__name__)
    if (route := ENDPOINTS.get(f"/v1{endpoint}")) is None:
        raise ValueError(f"`{endpoint}` is not a path below /v1, such as /chat/completions")
    data = msgspec.json.encode(_prompt(request, route) if isinstance(request, str) else request)
    body, given = JsonBody(data), {name.lower(): value for name, value in (headers or {}).items()}
    caller = principal, project, project is not None, end_user
    asked = RequestInfo("req_test", endpoint, *caller, body.model, body.stream, given, {})

    await hook.on_request(Request(asked, document := await _ready(Document(data))))
    data = await _left(document)
    try:
        body = JsonBody(data)
    except Refusal as refusal:
        raise HookFailure(f"left an invalid request: {refusal}") from None
    if body.stream != asked.stream:
        raise HookFailure("changed whether the request streams")
    asked.model = body.model

    async def view() -> Request:
        return Request(asked, await _ready(Document(data)))

    upstream = Upstream(body.model or "test", provider)
    await hook.on_upstream(await view(), upstream)
    checked_headers(upstream.headers, OF_THE_GATEWAY)

    said = msgspec.json.encode(_answer(answer, route) if isinstance(answer, str) else answer)
    if not asked.stream:
        await _ready(reply := AnswerDocument(said, "application/json", route))
        await hook.on_response(await view(), Response(reply, upstream.model, False))
        said = await _left(reply)

    await hook.on_finish(await view(), _row(asked, upstream), plain_answer(said, is_json=True))
    await _ready(reply := AnswerDocument(said, "application/json", route))
    return Exchange(await view(), upstream, Response(reply, upstream.model, False))


async def _ready(document: Document) -> Document:
    if len(document.data) > LARGE_BYTES:
        await document.read_ahead()
    return document


async def _left(document: Document) -> bytes:
    return (await document.edited() if document.is_used else None) or document.data


def _prompt(text: str, endpoint: Endpoint) -> dict[str, Any]:
    if endpoint is CHAT or endpoint.dialect is MESSAGES.dialect:
        return {"model": "test", "messages": [{"role": "user", "content": text}]}
    return {"model": "test", "prompt" if endpoint.path == "/completions" else "input": text}


def _answer(text: str, endpoint: Endpoint) -> dict[str, Any]:
    if endpoint is CHAT:
        return {"choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]}
    if endpoint is MESSAGES:
        return {"role": "assistant", "content": [{"type": "text", "text": text}]}
    if endpoint is RESPONSES:
        content = [{"type": "output_text", "text": text}]
        return {"output": [{"type": "message", "role": "assistant", "content": content}]}
    return {"choices": [{"index": 0, "text": text}]} if endpoint.generates_text else {"text": text}


def _row(asked: RequestInfo, upstream: Upstream) -> dict[str, Any]:
    when, caller = (time.time(), date.today().toordinal()), (asked.principal, None, asked.project)
    row = Row(asked.id, *when, 1, asked.endpoint, *caller, 200, "allowed", None, 0.0)
    row.requested_model, row.end_user = asked.model, asked.end_user
    row.model, row.provider, row.attempts = upstream.model, upstream.provider, 1
    return describe_row(row)
