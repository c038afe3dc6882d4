"""OpenAI's Responses API, by its OpenAPI specification and the errors that its users quote."""

import re

REASONING_ID = "rs_openai"
"""How the ids begin that it takes for its own."""


def problems(request):
    items = [] if isinstance(request["input"], str) else request["input"]
    calls, results = (
        sorted(item["call_id"] for item in items if item.get("type") == kind)
        for kind in ("function_call", "function_call_output")
    )
    if calls != results:
        yield "No tool output found for function call"
    if any(len(call_id) > 64 for call_id in calls):
        yield "call_id: string too long. Expected a string with maximum length 64"
    for item in items:
        if item.get("type") == "reasoning" and not item["id"].startswith(REASONING_ID):
            yield f"Item with id '{item['id']}' not found"
    for tool in request.get("tools", ()):
        if tool["type"] == "function" and not re.fullmatch(r"[\w-]+", tool["name"], re.A):
            yield "name: string does not match pattern '^[a-zA-Z0-9_-]+$'"
