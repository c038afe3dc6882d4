"""The routes that a worker answers by itself."""

from typing import Any

import orjson
from granian.rsgi import HTTPProtocol, Scope

from fastproxy.dialects.endpoints import ENDPOINTS, STORED_PREFIX
from fastproxy.dialects.failures import refusal_body
from fastproxy.errors import Refusal
from fastproxy.gateway.call import JSON, ResponseHeaders, refusal_headers
from fastproxy.gateway.cors import cors_headers, preflight_headers
from fastproxy.gateway.follower import WorkerFollower
from fastproxy.gateway.runtime import Runtime
from fastproxy.routing.catalog import Caller, Entry
from fastproxy.routing.decide import offered
from fastproxy.services.times import timestamp

NO_SNAPSHOT = "no configuration has been published yet"


def serve_page(
    scope: Scope, proto: HTTPProtocol, follower: WorkerFollower, request_id: str
) -> None:
    headers: ResponseHeaders = [("x-request-id", request_id)]
    if follower.current is not None and follower.current.origins:
        headers += cors_headers(follower.current.origins, scope.headers)
    if scope.method == "OPTIONS":
        allowed = "access-control-allow-origin" in dict(headers)
        proto.response_empty(204, headers + (preflight_headers(scope.headers) if allowed else []))
        return
    try:
        status, body = 200, orjson.dumps(_page(scope, follower, headers))
    except Refusal as refusal:
        headers += refusal_headers(refusal)
        is_anthropic = "anthropic-version" in scope.headers or "/v1/messages" in scope.path
        status, body = refusal.status, refusal_body(refusal, "messages" if is_anthropic else "chat")
    proto.response_bytes(status, [*headers, ("content-type", JSON)], body)


def _page(scope: Scope, follower: WorkerFollower, headers: ResponseHeaders) -> dict[str, Any]:
    path, runtime = scope.path, follower.current
    is_models = path == "/v1/models" or path.startswith("/v1/models/")
    if runtime is None and path.startswith(STORED_PREFIX):
        raise Refusal(503, "not_ready", NO_SNAPSHOT, retry_after=1)
    if not (is_models or path in ENDPOINTS or path in ("/healthz", "/readyz")):
        hint = "; the base URL must end in /v1" if f"/v1{path}" in ENDPOINTS else ""
        raise Refusal(404, "unknown_route", f"there is no route {path[:200]}{hint}")
    if scope.method not in (methods := ["POST"] if path in ENDPOINTS else ["GET", "HEAD"]):
        headers.append(("allow", ", ".join(methods)))
        raise Refusal(405, "method_not_allowed", f"this route takes {methods[0]}")
    if path == "/healthz":
        return {"status": "ok"}
    if runtime is None:
        raise Refusal(503, "not_ready", NO_SNAPSHOT, retry_after=1)
    if path == "/readyz":
        if follower.board.draining:
            raise Refusal(503, "draining", "the gateway is shutting down")
        if follower.board.membership.is_joining[0]:
            raise Refusal(503, "not_ready", "the node is joining its cluster", retry_after=1)
        return {"status": "ready"}

    caller = follower.authenticator.authenticate(scope.headers)
    entries = runtime.table.entries
    if name := path.removeprefix("/v1/models").removeprefix("/"):
        if name in entries and (card := _card(runtime, caller, entries[name])):
            return card
        raise Refusal(404, "model_not_found", f"you have no model `{name[:200]}`", param="model")
    cards = (_card(runtime, caller, entry) for entry in entries.values())
    return {"object": "list", "data": [card for card in cards if card], "has_more": False}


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
        # As vLLM and as OpenRouter spell it; clients look for one or the other.
        "max_model_len": window,
        "context_length": window,
    }
