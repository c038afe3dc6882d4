"""The routes that a worker answers by itself: the model list, usage, health, readiness and 404."""

import time
from typing import Any
from urllib.parse import parse_qs

import orjson

from fastproxy.dialects.chat.dialect import CHAT_DIALECT
from fastproxy.dialects.endpoints import ENDPOINTS, STORED_PREFIX
from fastproxy.dialects.messages.dialect import MESSAGES_DIALECT
from fastproxy.errors import Refusal
from fastproxy.gateway.response.writer import JSON, refusal_headers
from fastproxy.gateway.runtime import Runtime
from fastproxy.gateway.server.cors import cors_headers, preflight_headers
from fastproxy.gateway.server.downstream import Downstream, ResponseHeaders
from fastproxy.gateway.watcher import WorkerWatcher
from fastproxy.routing.callers import Caller
from fastproxy.routing.decide import offered
from fastproxy.routing.table import Entry
from fastproxy.services.budgets.end_users import shortened
from fastproxy.services.times import timestamp
from fastproxy.services.usage.budgets import own_usage

NO_SNAPSHOT = "no configuration has been published yet"


async def serve_own_route(downstream: Downstream, watcher: WorkerWatcher, request_id: str) -> None:
    headers: ResponseHeaders = [("x-request-id", request_id)]
    is_messages = "anthropic-version" in downstream.headers or "/v1/messages" in downstream.path
    dialect = MESSAGES_DIALECT if is_messages else CHAT_DIALECT
    if dialect.request_id_header is not None:
        headers.append((dialect.request_id_header, request_id))
    if watcher.current is not None and watcher.current.origins:
        headers += cors_headers(watcher.current.origins, downstream.headers)
    if downstream.method == "OPTIONS":
        if "access-control-allow-origin" in dict(headers):
            headers += preflight_headers(downstream.headers)
        downstream.respond_empty(204, headers)
        return
    try:
        status, body = 200, orjson.dumps(await _answer(downstream, watcher, headers))
    except Refusal as refusal:
        headers += refusal_headers(refusal)
        status, body = refusal.status, dialect.refusal_body(refusal)
    downstream.respond(status, [*headers, ("content-type", JSON)], body)


async def _answer(
    downstream: Downstream, watcher: WorkerWatcher, headers: ResponseHeaders
) -> dict[str, Any]:
    path, runtime = downstream.path, watcher.current
    is_models = path == "/v1/models" or path.startswith("/v1/models/")
    if runtime is None and path.startswith(STORED_PREFIX):
        raise Refusal(503, "not_ready", NO_SNAPSHOT, retry_after=1)
    if not (is_models or path in ENDPOINTS or path in ("/healthz", "/readyz", "/v1/usage")):
        hint = "; the base URL must end in /v1" if f"/v1{path}" in ENDPOINTS else ""
        raise Refusal(404, "unknown_route", f"there is no route {path[:200]}{hint}")
    if downstream.method not in (methods := ["POST"] if path in ENDPOINTS else ["GET", "HEAD"]):
        headers.append(("allow", ", ".join(methods)))
        raise Refusal(405, "method_not_allowed", f"this route takes {methods[0]}")
    if path == "/healthz":
        return {"status": "ok"}
    if runtime is None:
        raise Refusal(503, "not_ready", NO_SNAPSHOT, retry_after=1)
    if path == "/readyz":
        if watcher.board.draining:
            raise Refusal(503, "draining", "the gateway is shutting down")
        if watcher.board.membership.is_joining[0]:
            raise Refusal(503, "not_ready", "the node is joining its cluster", retry_after=1)
        return {"status": "ready"}

    caller = await watcher.authenticator.authenticate_patiently(downstream.headers)
    if path == "/v1/usage":
        end_user = _end_user(downstream, runtime, caller)
        return own_usage(
            runtime.config, runtime.payers, watcher.board, caller.name, end_user, time.time()
        )
    entries = runtime.table.entries
    if name := path.removeprefix("/v1/models").removeprefix("/"):
        if name in entries and (card := _card(runtime, caller, entries[name])):
            return card
        raise Refusal(404, "model_not_found", f"you have no model `{name[:200]}`", param="model")
    cards = (_card(runtime, caller, entry) for entry in entries.values())
    return {"object": "list", "data": [card for card in cards if card], "has_more": False}


def _end_user(downstream: Downstream, runtime: Runtime, caller: Caller) -> str | None:
    """The header goes first, since a proxy in front may set it for a user who chooses the query."""
    if (policy := runtime.payers[caller.name].end_users) is None:
        return None
    if caller.end_user is not None:
        return caller.end_user
    asked = parse_qs(downstream.query).get("user", [""])[0].strip()
    return policy.name_in(downstream.headers, None) or shortened(asked) or None


def _card(runtime: Runtime, caller: Caller, entry: Entry) -> dict[str, Any] | None:
    models = offered(caller, entry)
    if not models:
        return None
    window = min(filter(None, map(runtime.view.window, models)), default=None)
    return {
        "id": entry.name,
        "object": "model",
        "created": int(runtime.published),
        "owned_by": "fastproxy",
        # Anthropic's clients read these.
        "type": "model",
        "display_name": entry.name,
        "created_at": timestamp(int(runtime.published)),
        "lifecycle": "active",
        "max_input_tokens": window,
        # As vLLM and as OpenRouter spell it; clients look for one or the other.
        "max_model_len": window,
        "context_length": window,
    }
