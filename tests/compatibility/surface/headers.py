"""The headers that a running gateway heeds, passes on and sends."""

import itertools

from tests.harness.client import chat_body

from .sample import ADA, KEYS, SLOW

_RECORDED = ("project", "session", "tool")
_CHECKED = ("no-fallback", "no-cache", "max-cost", "profile")
_PASSED_ON = {
    "openai-beta": "probe",
    "traceparent": f"00-{'1' * 32}-{'2' * 16}-01",
    "tracestate": "probe=1",
    "anthropic-beta": "probe",
    "anthropic-version": "2099-01-01",
}
_OF_HTTP_ITSELF = {"connection", "content-length", "date", "server", "transfer-encoding"}
_prompts = map(str, itertools.count())  # Never repeated, or the cache would answer.


def headers(gateway, mock):
    yield from (f"request {name}" for name in _heeded(gateway))
    yield from (f"passed on {name}" for name in _passed_on(gateway, mock))
    for port, responses in (("client", _client(gateway)), ("admin", _admin(gateway))):
        names = {name for each in responses for name in each.headers} - _OF_HTTP_ITSELF
        yield from (f"{port} response {name}" for name in names)


def _heeded(gateway):
    def ask(name, value):
        return gateway.chat(headers=ADA | {name: value}, prompt=next(_prompts))

    def is_recorded(name, field):
        query = {"id": ask(name, "probe").headers.get("x-request-id")}
        rows = gateway.admin.get("/api/stats/requests", params=query).json().get("requests", ())
        return any(row.get(field) == "probe" for row in rows)

    for name, scheme in (("authorization", "Bearer "), ("x-api-key", ""), ("api-key", "")):
        if gateway.get("/v1/models", headers={name: scheme + KEYS["ada"]}).is_success:
            yield name
    if is_recorded("x-claude-code-session-id", "session"):
        yield "x-claude-code-session-id"
    for prefix in ("x-fastproxy-", "x-llmux-"):
        yield from (prefix + each for each in _RECORDED if is_recorded(prefix + each, each))
        yield from (prefix + each for each in _CHECKED if ask(prefix + each, "?").is_client_error)
        if ask(f"{prefix}model", "unknown").is_client_error:
            yield f"{prefix}model"


def _passed_on(gateway, mock):
    body = chat_body("native", next(_prompts), max_tokens=9)
    gateway.post("/v1/messages", json=body, headers=ADA | _PASSED_ON)
    return [name for name, value in _PASSED_ON.items() if mock.calls[-1].headers.get(name) == value]


def _client(gateway):
    page = {"origin": "https://page.test"}
    for _ in range(2):
        yield gateway.chat(headers=ADA | page, prompt="cached", temperature=0)
        yield gateway.chat(headers=SLOW, prompt=next(_prompts))
    yield gateway.chat(headers=ADA, prompt=next(_prompts), stream=True)
    for path in ("/v1/messages", "/v1/messages/count_tokens"):
        yield gateway.post(path, json=chat_body(max_tokens=9, top_k=1, unheard_of=1), headers=ADA)
    yield gateway.http.options("/v1/chat/completions", headers=page)
    yield gateway.get("/v1/chat/completions")


def _admin(gateway):
    for path in ("/", "/admin/models", "/api/stats/usage?format=csv"):
        yield gateway.admin.get(path)
    yield gateway.admin.get("/admin/fleet", headers={"authorization": ""})
