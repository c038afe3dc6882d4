"""Upstreams and callers of each dialect. The upstreams refuse what real servers refuse."""

import itertools
import re

import anthropic
import pytest

from tests.answers import EVENTS, WHOLE, assemble, text_in

from .replies import respond, stream

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
PROVIDERS = {
    "chat": {},
    "messages": {"kind": "anthropic"},
    "responses": {"dialects": ["responses", "chat"]},
}
TRANSLATED = [
    ("chat", "messages"),
    ("messages", "chat"),
    ("responses", "chat"),
    ("responses", "messages"),
]
each_route = pytest.mark.parametrize(
    ("caller", "spoken"), [*((dialect, dialect) for dialect in PATHS), *TRANSLATED]
)
each_translation = pytest.mark.parametrize(("caller", "spoken"), TRANSLATED)

_numbers = itertools.count(1)
_FIELDS = {
    "chat": """messages max_tokens max_completion_tokens stop response_format reasoning_effort
        parallel_tool_calls stream_options user n seed""",
    "messages": "messages max_tokens system stop_sequences thinking output_config metadata",
    "responses": """input instructions max_output_tokens store previous_response_id text reasoning
        parallel_tool_calls include""",
}


def fresh(prefix):
    """A shared gateway remembers signatures and ids, so no two tests use the same."""
    return f"{prefix}{next(_numbers)}"


def dialect_of(call):
    return {path: dialect for dialect, path in PATHS.items()}[call.path]


def says(*parts, signatures=(), **changes):
    """A healthy answer in the call's dialect. It takes back its own signatures and those given."""
    parts = [("text", part) if isinstance(part, str) else part for part in parts]
    own = {*signatures, *(part[2] for part in parts if part[0] == "thinking")}

    def reply(call):
        dialect, request = dialect_of(call), call.json
        known = f"model stream temperature top_p tools tool_choice {_FIELDS[dialect]}".split()
        problems = [f"unknown field {name}" for name in request if name not in known]
        problems += _CHECKS[dialect](call, request, own)
        if problems:
            return refuses(400, "; ".join(problems))(call)
        whole = WHOLE[dialect](parts) | changes
        if not request.get("stream"):
            return respond(whole)(call)
        events = EVENTS[dialect](whole)
        if dialect == "chat" and not request.get("stream_options", {}).get("include_usage"):
            del events[-2]
        return stream(*events)(call)

    return reply


def refuses(status, message, kind="invalid_request_error"):
    def reply(call):
        frame = {"type": "error"} if "/messages" in call.path else {}
        respond(frame | {"error": {"type": kind, "message": message}}, status)(call)

    return reply


def _check_chat(call, request, signatures):
    if "stream_options" in request and not request.get("stream"):
        yield "stream_options needs stream"
    waiting = set()
    for message in request["messages"]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield "a tool message must answer a call"
            waiting.discard(message["tool_call_id"])
        elif waiting:
            yield "tool calls must be followed by their results"
        calls = message.get("tool_calls")
        if calls == [] or (message.get("content") is None and not calls):
            yield "a message needs content or calls"
        if "thinking_blocks" in message:
            yield "unknown field thinking_blocks"
        waiting |= {each["id"] for each in calls or ()}
    if any(tool.keys() != {"type", "function"} for tool in request.get("tools", ())):
        yield "a tool is a function"


def _check_messages(call, request, signatures):
    if "anthropic-version" not in call.headers or "max_tokens" not in request:
        yield "anthropic-version and max_tokens are required"
    if any("input_schema" not in tool for tool in request.get("tools", ())):
        yield "input_schema is required"
    waiting, loop_opening = set(), None
    for message in request["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if message.keys() != {"role", "content"} or not blocks:
            yield "a message is a role and some content"
        if {block.get("tool_use_id") for block in blocks[: len(waiting)]} != waiting:
            yield "tool_result blocks must come immediately after tool_use"
        if message["role"] == "user" and not waiting:
            loop_opening = None
        elif message["role"] == "assistant":
            loop_opening = loop_opening or blocks[0]["type"]
        waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
        if not all(re.fullmatch(r"[\w-]+", name) for name in waiting):
            yield "tool_use.id must match the pattern"
        for block in blocks:
            if block["type"] == "text" and not block["text"].strip():
                yield "text content blocks must be non-empty"
            if block["type"] == "thinking" and block["signature"] not in signatures:
                yield "Invalid `signature` in `thinking` block"
    has_budget = request.get("thinking", {}).get("type") == "enabled"
    if has_budget and loop_opening not in (None, "thinking"):
        yield "a final assistant turn must start with a thinking block"


def _check_responses(call, request, signatures):
    items = [] if isinstance(request["input"], str) else request["input"]
    calls, results = (
        {item["call_id"] for item in items if item.get("type") == kind}
        for kind in ("function_call", "function_call_output")
    )
    if calls != results:
        yield "No tool output found for function call"
    for item in items:
        if item.get("type") == "reasoning" and item["id"].removeprefix("rs_") not in signatures:
            yield f"Item with id '{item['id']}' not found"


_CHECKS = {"chat": _check_chat, "messages": _check_messages, "responses": _check_responses}


def body_of(caller, prompt="Hello", **fields):
    turns = [{"role": "user", "content": prompt}]
    own = {"input": turns} if caller == "responses" else {"messages": turns, "max_tokens": 100}
    return {"model": "chat"} | own | fields


def ask(gateway, caller, prompt="Hello", headers=None, **fields):
    return gateway.post(PATHS[caller], json=body_of(caller, prompt, **fields), headers=headers)


def whole_of(caller, response):
    """A successful answer, streamed or not."""
    assert response.status_code == 200, response.text
    if response.headers["content-type"].startswith("application/json"):
        return response.json()
    return assemble(caller, response.content)


def said(caller, response):
    return text_in(caller, whole_of(caller, response))


def anthropic_sdk(gateway, key="unused"):
    return anthropic.Anthropic(
        base_url=gateway.url,
        api_key=key,
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False, verify=False),
        default_headers={"connection": "close"},
    )
