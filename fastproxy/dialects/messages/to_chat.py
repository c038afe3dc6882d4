"""A Messages request as a chat completion request."""

from fastproxy.dialects.chat.transcript import Transcript
from fastproxy.dialects.reasoning import DETAILS_PREFIX, details_in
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
    text_part,
)
from fastproxy.dialects.request.vocabulary import ATTRIBUTION
from fastproxy.dialects.schemas import fits_strict_mode
from fastproxy.dialects.stepwise import encode_json

_KNOWN = frozenset(
    """
    model messages system max_tokens stream stop_sequences temperature top_p top_k tools
    tool_choice thinking output_config output_format cache_control
    """.split()  # noqa: SIM905
)
_OF_SERVER_TOOLS = ("_tool_use", "_tool_result", "mcp_tool_listing", "fallback")
"""How the kinds of block end that Anthropic's own tools leave in a conversation."""
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
_EFFORT_BELOW_BUDGET = ((4096, "low"), (16384, "medium"))


def messages_to_chat(request: Json, notes: Notes) -> Json:
    if request.get("container"):
        raise inexpressible("`container`", "container")
    if optional(request, "thread", dict).get("type") == "continue":
        raise inexpressible("a `thread` that another provider holds", "thread")
    notes.drop(request, _KNOWN)
    target = notes.target
    chat = {"messages": _messages(request, notes)} | copied(request, "temperature", "top_p")
    if request.get("max_tokens") is not None:
        chat[target.habits.cap_field] = request["max_tokens"]
    if stops := optional(request, "stop_sequences", list):
        if len(stops) > (target.habits.most_stops or len(stops)):
            raise inexpressible("so many stop sequences", "stop_sequences")
        chat["stop"] = stops
    if request.get("top_k") is not None:
        if target.is_local:
            chat["top_k"] = request["top_k"]
        else:
            notes.dropped.append("top_k")
    if chat["messages"] and chat["messages"][-1]["role"] == "assistant":
        if not target.is_local:
            raise inexpressible("an answer that is already begun", "messages")
        chat |= {"continue_final_message": True, "add_generation_prompt": False}
    return chat | _tools(request, notes) | _output(request, notes)


def _messages(request: Json, notes: Notes) -> list[Json]:
    transcript = Transcript(notes.target)
    transcript.add_system(_system_text(parts(request, "system")))
    required(request, "messages", list)
    for message in objects(request, "messages"):
        role, blocks = required(message, "role", str), parts(message, "content")
        blocks = [block for block in blocks if not _is_left_out(block, notes)]
        if role == "system":
            transcript.add_system(_system_text(blocks))
        elif role == "assistant":
            _add_assistant(blocks, transcript, notes)
        elif role == "user":
            _add_user(blocks, transcript)
        else:
            raise inexpressible(f"the role `{role[:64]}`", "messages")
    return transcript.messages()


def _is_left_out(block: Json, notes: Notes) -> bool:
    kind = kind_of(block)
    if is_left_out := kind.endswith(_OF_SERVER_TOOLS) or kind in _TOOL_CHANGES:
        notes.leave_out(f"messages.{kind}")
    return is_left_out


def _system_text(blocks: list[Json]) -> str:
    for kind in set(map(kind_of, blocks)) - {"text", ""}:
        raise inexpressible(f"a `{kind}` block in a system turn", "messages")
    texts = (required(block, "text", str) for block in blocks)
    kept = (text.partition("\n")[2] if text.startswith(ATTRIBUTION) else text for text in texts)
    return "\n\n".join(filter(None, kept))


def _add_user(blocks: list[Json], transcript: Transcript) -> None:
    content: list[Json] = []
    for block in blocks:
        if kind_of(block) == "tool_result":
            result = [part for inner in parts(block, "content") for part in _parts(inner)]
            failure = [text_part("The tool failed.")] if block.get("is_error") else []
            transcript.add_result(required(block, "tool_use_id", str), failure + result)
        else:
            content += _parts(block)
    if content:
        transcript.add_user(content)


def _add_assistant(blocks: list[Json], transcript: Transcript, notes: Notes) -> None:
    turn = transcript.assistant()
    for block in blocks:
        kind = kind_of(block)
        if kind == "text":
            turn.texts.append(required(block, "text", str))
        elif kind == "tool_use":
            arguments = encode_json(optional(block, "input", dict)).decode()
            transcript.add_call(required(block, "id", str), required(block, "name", str), arguments)
        elif kind == "thinking":
            signature = optional(block, "signature", str)
            # Signed thinking belongs to another provider.
            if not signature or signature.startswith(DETAILS_PREFIX):
                turn.reasoning.append(optional(block, "thinking", str))
                turn.details += details_in(signature, notes.target)
        elif kind == "compaction" and (summary := optional(block, "content", str)):
            turn.texts.append(f"{summary}\n\n")
        elif kind != "redacted_thinking":
            raise inexpressible(f"a `{kind}` block", "messages")


def _parts(block: Json) -> list[Json]:
    kind = kind_of(block)
    if kind == "search_result":
        heading = f"{optional(block, 'title', str)}\n{optional(block, 'source', str)}"
        return [text_part(heading), *map(_part, parts(block, "content"))]
    source = required(block, "source", dict) if kind == "document" else {}
    if kind_of(source) == "content":
        return list(map(_part, parts(source, "content")))
    return [_part(block)]


def _part(block: Json) -> Json:
    kind = kind_of(block)
    if kind == "text":
        return text_part(required(block, "text", str))
    if kind == "tool_reference":  # Chat defers no tool, so the model has its definition.
        return text_part(f"The tool `{required(block, 'tool_name', str)}` is available.")
    if kind not in ("image", "document"):
        raise inexpressible(f"a `{kind}` block", "messages")
    source = required(block, "source", dict)
    origin = kind_of(source)
    if optional(block, "citations", dict).get("enabled"):
        raise inexpressible("citations", "messages")
    if (kind, origin) == ("document", "text"):
        lines = (optional(block, "title", str), optional(block, "context", str))
        return text_part("\n".join(filter(None, (*lines, required(source, "data", str)))))
    if (kind, origin) == ("image", "url"):
        return {"type": "image_url", "image_url": {"url": required(source, "url", str)}}
    if origin != "base64":
        raise inexpressible(f"a `{kind}` block from a `{origin}` source", "messages")
    url = f"data:{required(source, 'media_type', str)};base64,{required(source, 'data', str)}"
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    name = optional(block, "title", str) or "document.pdf"
    return {"type": "file", "file": {"filename": name, "file_data": url}}


def _tools(request: Json, notes: Notes) -> Json:
    tools, choice = [], optional(request, "tool_choice", dict)
    left_out = ""
    for tool in objects(request, "tools"):
        if (kind := kind_of(tool, "custom")) != "custom":
            if kind_of(choice) == "tool" and choice.get("name") == tool.get("name"):
                raise inexpressible(f"the built-in tool `{kind}`", "tools")
            notes.leave_out(f"tools.{kind}")
            left_out = kind
            continue
        function = {"name": required(tool, "name", str)} | copied(tool, "description")
        function["parameters"] = schema = required(tool, "input_schema", dict)
        if tool.get("strict") and fits_strict_mode(schema):
            function["strict"] = True
        elif tool.get("strict"):
            notes.leave_out("tools.strict")
        tools.append({"type": "function", "function": function})
    if not tools:
        if (
            left_out and kind_of(choice) != "none"
        ):  # As Claude Code's search, which is for it alone.
            raise inexpressible(f"the built-in tool `{left_out}`", "tools")
        return {}
    fields: Json = {"tools": tools}
    if (kind := kind_of(choice)) == "tool":
        named = {"name": required(choice, "name", str)}
        fields["tool_choice"] = {"type": "function", "function": named}
    elif kind in _TOOL_CHOICES:
        fields["tool_choice"] = _TOOL_CHOICES[kind]
    elif choice:
        raise inexpressible(f"the tool choice `{kind}`", "tool_choice")
    if choice.get("disable_parallel_tool_use"):
        fields["parallel_tool_calls"] = False
    return fields


def _output(request: Json, notes: Notes) -> Json:
    fields: Json = {}
    config, thinking = optional(request, "output_config", dict), optional(request, "thinking", dict)
    if form := optional(config, "format", dict) or optional(request, "output_format", dict):
        schema = required(form, "schema", dict)
        named = {"name": "response", "schema": schema, "strict": fits_strict_mode(schema)}
        fields["response_format"] = {"type": "json_schema", "json_schema": named}
    if kind_of(thinking) == "disabled":
        fields |= notes.target.habits.no_thinking
        if not notes.target.habits.no_thinking:
            notes.leave_out("thinking")
    elif effort := optional(config, "effort", str):
        fields["reasoning_effort"] = "xhigh" if effort == "max" else effort
    elif kind_of(thinking) == "enabled":
        budget = optional(thinking, "budget_tokens", int)
        efforts = (effort for below, effort in _EFFORT_BELOW_BUDGET if budget < below)
        fields["reasoning_effort"] = next(efforts, "high")
    return fields
