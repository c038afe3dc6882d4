"""Chat completions, as each vendor checks them."""

import json
import re

from .schemas import objects

VENDORS = ("openai", "llamacpp", "mistral", "groq", "cerebras", "gemini", "openrouter")

_TURN_FIELDS = {"role", "content", "name", "tool_calls", "tool_call_id", "refusal"}
# Those that refuse an unknown field in a turn, by their SDKs' types, with what they add.
_OWN_TURN_FIELDS = {"groq": {"reasoning"}, "cerebras": {"reasoning"}, "mistral": {"prefix"}}


def problems(vendor, request):
    if "stream_options" in request and not request.get("stream"):  # OpenAI's specification.
        yield "stream_options is only allowed when stream is true"
    for tool in request.get("tools", ()):
        if tool.keys() != {"type", "function"}:
            yield "a tool is a function"
        elif not re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"], re.A):  # The same.
            yield "function.name must match '^[a-zA-Z0-9_-]{1,64}$'"
    yield from _conversation(request["messages"])
    for message in request["messages"] if vendor in _OWN_TURN_FIELDS else ():
        for name in message.keys() - _TURN_FIELDS - _OWN_TURN_FIELDS[vendor]:
            yield f"property '{name}' is unsupported"
    yield from _OWN_RULES.get(vendor, lambda _: ())(request)


def _calls(request):
    return [call for message in request["messages"] for call in message.get("tool_calls") or ()]


def _conversation(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                yield "a tool message must answer a preceding call"
            waiting = [each for each in waiting if each != message["tool_call_id"]]
        elif waiting:
            yield "tool calls must be followed by their results"
        calls = message.get("tool_calls")
        if calls == [] or (message.get("content") is None and not calls):
            yield "a message needs content or calls"
        waiting += [call["id"] for call in calls or ()]


def _openai(request):
    """From its structured outputs guide, and the errors that its users quote."""
    if any(len(call["id"]) > 40 for call in _calls(request)):
        yield "tool_calls.id: string too long. Expected a string with maximum length 40"
    forms = [tool["function"] for tool in request.get("tools", ())]
    forms.append(request.get("response_format", {}).get("json_schema", {}))
    for form in (each for each in forms if each.get("strict")):
        for node in objects(form.get("schema") or form["parameters"]):
            is_required = node.get("properties", {}).keys() == set(node.get("required", ()))
            if node.get("additionalProperties") is not False or not is_required:
                yield "Invalid schema: objects must be closed, and every property required"


def _llamacpp(request):
    """From common/chat.cpp, and from templates such as Qwen's."""
    if any(message["role"] == "system" for message in request["messages"][1:]):
        yield "System message must be at the beginning"
    for call in _calls(request):
        try:
            json.loads(call["function"]["arguments"])
        except ValueError:
            yield "Failed to parse tool call arguments as JSON"


def _mistral(request):
    """From mistral-common's request validator, and its SDK's request type."""
    if "stream_options" in request:
        yield "stream_options: Extra inputs are not permitted"
    if not all(re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]) for call in _calls(request)):
        yield "Tool call id must be a-z, A-Z, 0-9, with a length of 9"
    roles = [message["role"] for message in request["messages"]]
    for pair in {("tool", "user"), ("tool", "system"), ("assistant", "system")}.intersection(
        zip(roles, roles[1:], strict=False)  # noqa: RUF007
    ):
        yield f"Unexpected role '{pair[1]}' after role '{pair[0]}'"


def _gemini(request):
    """From its guide to thought signatures: each step of the open loop needs one."""
    roles = [message["role"] for message in request["messages"]]
    for message in request["messages"][len(roles) - roles[::-1].index("user") :]:
        if message.get("tool_calls") and "extra_content" not in message["tool_calls"][0]:
            yield "Function call is missing a thought_signature"


_OWN_RULES = {"openai": _openai, "llamacpp": _llamacpp, "mistral": _mistral, "gemini": _gemini}
