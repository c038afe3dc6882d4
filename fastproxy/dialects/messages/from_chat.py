"""A chat completion request as a Messages request."""

import re
from hashlib import sha256

import msgspec

from fastproxy.dialects.request.fields import (
    Json,
    Notes,
    copied,
    inexpressible,
    kind_of,
    objects,
    optional,
    parts,
    required,
)
from fastproxy.dialects.request.files import PDF, InlineFile, in_data_url, in_file_part
from fastproxy.dialects.schemas import can_be_closed, closed
from fastproxy.dialects.stepwise import encode_json, raw_object
from fastproxy.dialects.tools import UNREADABLE_ARGUMENTS
from fastproxy.offload import LARGE_BYTES

DEFAULT_MAX_TOKENS = 8192

_ONLY_AT_THEIR_DEFAULT: Json = {
    "n": 1,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logprobs": False,
    "top_logprobs": 0,
    "logit_bias": {},
    "modalities": ["text"],
    "audio": None,
    "web_search_options": None,
    "functions": [],
}
_SAME = ("temperature", "top_p", "top_k", "thinking", "cache_control")
_KNOWN = frozenset(
    """
    model messages max_tokens max_completion_tokens stream stream_options stop tools tool_choice
    parallel_tool_calls response_format reasoning_effort user
    """.split()  # noqa: SIM905
).union(_SAME, _ONLY_AT_THEIR_DEFAULT)
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_EFFORTS = {"none": "low", "minimal": "low"}
_JSON_ONLY = "Answer with one JSON object, and nothing else."

_JSON_BY_SCHEMA = "Answer with JSON that fits this schema, and nothing else:\n"
_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")

# Anthropic refuses a user id that is long, or looks like an e-mail address or a phone number.
_is_opaque = re.compile(r"[A-Za-z][\w-]{0,255}", re.ASCII).fullmatch


def chat_to_messages(request: Json, notes: Notes) -> Json:
    for name, default in _ONLY_AT_THEIR_DEFAULT.items():
        if request.get(name) not in (None, default):
            raise inexpressible(f"`{name}`", name)
    if isinstance(temperature := request.get("temperature"), int | float) and temperature > 1:
        raise inexpressible("a temperature above 1", "temperature")
    notes.drop(request, _KNOWN)
    system, messages = _conversation(request, notes)
    thinking_tokens = optional(optional(request, "thinking", dict), "budget_tokens", int)
    cap = request.get("max_completion_tokens") or request.get("max_tokens")
    if type(cap) is int and 0 < cap <= thinking_tokens:
        cap += thinking_tokens
    fields = {"messages": messages, "max_tokens": cap or DEFAULT_MAX_TOKENS + thinking_tokens}
    if stops := _stops(request):
        fields["stop_sequences"] = stops
    if user := optional(request, "user", str):
        opaque = user if _is_opaque(user) else sha256(user.encode()).hexdigest()
        fields["metadata"] = {"user_id": opaque}
    config: Json = {}
    if effort := optional(request, "reasoning_effort", str):
        config["effort"] = _EFFORTS.get(effort, effort)
    form = optional(request, "response_format", dict)
    if kind_of(form) == "json_schema":
        schema = required(required(form, "json_schema", dict), "schema", dict)
        if can_be_closed(schema):
            config["format"] = {"type": "json_schema", "schema": closed(schema)}
        else:
            system.append({"type": "text", "text": _JSON_BY_SCHEMA + encode_json(schema).decode()})
            notes.leave_out("response_format")
    elif kind_of(form) == "json_object":
        system.append({"type": "text", "text": _JSON_ONLY})
    elif kind_of(form, "text") != "text":
        raise inexpressible(f"the response format `{kind_of(form)}`", "response_format")
    sections = {"system": system, "output_config": config}
    given = {name: value for name, value in sections.items() if value}
    return given | fields | copied(request, *_SAME) | _tools(request, notes)


def _stops(request: Json) -> list[object]:
    stop = request.get("stop")
    stops = [stop] if isinstance(stop, str) else optional(request, "stop", list)
    if any(isinstance(each, str) and _is_blank(each) for each in stops):
        raise inexpressible("a stop sequence of white space alone", "stop")
    return stops


def _conversation(request: Json, notes: Notes) -> tuple[list[Json], list[Json]]:
    system: list[Json] = []
    turns: list[Json] = []
    required(request, "messages", list)
    for message in objects(request, "messages"):
        role, blocks = required(message, "role", str), _blocks(message)
        if role in ("system", "developer"):
            system += blocks
            continue
        if role == "tool":
            call_id = required(message, "tool_call_id", str)
            result: Json = {"type": "tool_result", "tool_use_id": call_id}
            role, blocks = "user", [result | ({"content": blocks} if blocks else {})]
        elif role == "assistant" and not message.get("function_call"):
            calls = (_tool_use(call, notes) for call in objects(message, "tool_calls"))
            blocks = [*map(_thought, objects(message, "thinking_blocks")), *blocks, *calls]
        elif role != "user":
            raise inexpressible(f"the role `{role[:64]}`, or its `function_call`", "messages")
        if blocks and "cache_control" in message:
            blocks[-1]["cache_control"] = message["cache_control"]
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    if not turns:
        raise inexpressible("a conversation in which nothing is said", "messages")
    for turn in turns:
        turn["content"].sort(key=lambda block: block["type"] != "tool_result")
    return system, turns


def _blocks(message: Json) -> list[Json]:
    blocks = (_block(part) | copied(part, "cache_control") for part in parts(message, "content"))
    # Anthropic refuses a text block that says nothing.
    return [block for block in blocks if block["type"] != "text" or not _is_blank(block["text"])]


def _is_blank(text: str) -> bool:
    return not text or text.isspace()


def _block(part: Json) -> Json:
    kind = kind_of(part)
    if kind in ("text", "refusal"):
        return {"type": "text", "text": required(part, kind, str)}
    if kind == "image_url":
        url = required(required(part, kind, dict), "url", str)
        if (file := in_data_url(url)) is not None:
            return _file_block(file)
        is_pdf = url[:4096].partition("?")[0].lower().endswith(".pdf")
        return {"type": "document" if is_pdf else "image", "source": {"type": "url", "url": url}}
    if kind == "file":
        given = required(part, kind, dict)
        data, name = optional(given, "file_data", str), optional(given, "filename", str)
        if (file := in_file_part(data, name)) is not None:
            return _file_block(file)
    raise inexpressible(f"this `{kind}` part", "messages")


def _file_block(file: InlineFile) -> Json:
    if file.is_text:
        text = file.text("messages")
        source = {"type": "text", "media_type": "text/plain", "data": text}
        return {"type": "document", "source": source} if text else {"type": "text", "text": ""}
    if file.media_type != PDF and file.media_type not in _IMAGES:
        raise inexpressible(f"a file of the type `{file.media_type}`", "messages")
    source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
    return {"type": "document" if file.media_type == PDF else "image", "source": source}


def _thought(block: Json) -> Json:
    if kind_of(block) == "redacted_thinking":
        return {"type": "redacted_thinking", "data": required(block, "data", str)}
    thinking, signature = optional(block, "thinking", str), required(block, "signature", str)
    return {"type": "thinking", "thinking": thinking, "signature": signature}


def _tool_use(call: Json, notes: Notes) -> Json:
    function = required(call, "function", dict)
    text = optional(function, "arguments", str) or "{}"
    notes.arguments_size += len(text)
    # The limits on a body's values don't see inside strings, so only so much of them is built.
    is_built = notes.arguments_size <= LARGE_BYTES
    try:
        arguments = msgspec.json.decode(text, type=dict) if is_built else raw_object(text)
    except msgspec.DecodeError:
        arguments = {UNREADABLE_ARGUMENTS: text}
    call_id, name = required(call, "id", str), required(function, "name", str)
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def _tools(request: Json, notes: Notes) -> Json:
    tools = []
    for tool in objects(request, "tools"):
        if (kind := kind_of(tool, "function")) != "function":
            raise inexpressible(f"a `{kind}` tool", "tools")
        function = required(tool, "function", dict)
        schema = {"type": "object"} | optional(function, "parameters", dict)
        offered: Json = {"name": required(function, "name", str), "input_schema": schema}
        if function.get("strict") and can_be_closed(schema):
            offered |= {"input_schema": closed(schema), "strict": True}
        elif function.get("strict"):
            notes.leave_out("tools.strict")
        tools.append(offered | copied(function, "description") | copied(tool, "cache_control"))
    if not tools:
        return {}
    given = request.get("tool_choice") or "auto"
    choice: Json
    if isinstance(given, str) and given in _TOOL_CHOICES:
        choice = {"type": _TOOL_CHOICES[given]}
    elif isinstance(given, dict) and "function" in given:
        choice = {"type": "tool", "name": required(required(given, "function", dict), "name", str)}
    else:
        raise inexpressible("this `tool_choice`", "tool_choice")
    if request.get("parallel_tool_calls") is False and given != "none":
        choice["disable_parallel_tool_use"] = True
    is_default = choice == {"type": "auto"} and "tool_choice" not in request
    return {"tools": tools} | ({} if is_default else {"tool_choice": choice})
