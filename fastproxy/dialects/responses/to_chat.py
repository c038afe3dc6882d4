"""A Responses request as a chat completion request. Stored turns are already written out."""

import msgspec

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
from fastproxy.dialects.request.files import in_file_part
from fastproxy.dialects.responses.tools import SEARCH, Tools, named_in
from fastproxy.dialects.signatures import SIGNED_PREFIX, thought_in
from fastproxy.dialects.stepwise import encode_json, raw_object
from fastproxy.dialects.tools import UNREADABLE_ARGUMENTS

CURES = (
    "the bridge keeps no state; send the whole conversation in `input` with `store: false`, "
    "or set `responses.store: true` in the gateway's configuration"
)
_NEED_STATE = ("previous_response_id", "store", "conversation", "background", "prompt")
_SAME = ("temperature", "top_p", "user")
_KNOWN = frozenset(
    """
    model input instructions max_output_tokens stream stream_options tools tool_choice
    parallel_tool_calls text reasoning include metadata
    """.split()  # noqa: SIM905
).union(_SAME)
_TEXT_PARTS = ("input_text", "output_text", "text", "summary_text", "reasoning_text")
_RUN_BY_THE_CLIENT = ("local_shell_call", "shell_call", "apply_patch_call", "computer_call")
"""Built-in tools' calls. In a history they read as any function's."""
_CIPHERTEXT = "gAAAAA"
"""How a Fernet token begins."""
_ABOUT_AN_ITEM = ("type", "id", "call_id", "status")
_WITHOUT_A_COUNTERPART = (
    *("_call", "_output", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response"),
    *("configuration_update", "reasoning_deadline", "current_time_reminder", "program"),
)
"""How the kinds of item end that OpenAI's own tools and settings leave in a conversation."""


def responses_to_chat(request: Json, notes: Notes, tools: Tools, signed: bool) -> Json:
    """Fills `tools`. With `signed`, thinking blocks go along."""
    for name in _NEED_STATE:
        if request.get(name):
            raise inexpressible(
                f"`{name}`, since {CURES}" if name == "store" else f"`{name}`", name
            )
    if request.get("top_logprobs") or "message.output_text.logprobs" in optional(
        request, "include", list
    ):
        raise inexpressible("log-probabilities", "top_logprobs")
    notes.drop(request, _KNOWN)
    tools.add(request)
    chat = {"messages": _Items(notes, tools, signed).read(request)} | copied(request, *_SAME)
    if request.get("max_output_tokens") is not None:
        chat[notes.target.habits.cap_field] = request["max_output_tokens"]
    effort = optional(request, "reasoning", dict).get("effort")
    if effort == "none" and notes.target.habits.no_thinking and not signed:
        chat |= notes.target.habits.no_thinking
    elif effort:
        chat["reasoning_effort"] = effort
    text = optional(request, "text", dict)
    form = optional(text, "format", dict)
    if kind_of(form) == "json_schema":
        schema = copied(form, "name", "description", "schema", "strict")
        chat["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif kind_of(form, "text") != "text":
        chat["response_format"] = form
    if text.get("verbosity"):
        notes.dropped.append("text.verbosity")
    return chat | tools.as_fields(request)


class _Items:
    def __init__(self, notes: Notes, tools: Tools, signed: bool) -> None:
        self._transcript = Transcript(notes.target)
        self._notes = notes
        self._tools = tools
        self._signed = signed

    def read(self, request: Json) -> list[Json]:
        self._transcript.add_system(optional(request, "instructions", str))
        if isinstance(request.get("input"), str):
            self._transcript.add_user([text_part(request["input"])])
        else:
            required(request, "input", list)
            for item in objects(request, "input"):
                self._add(item)
        return self._transcript.messages()

    def _add(self, item: Json) -> None:
        kind = kind_of(item, "message" if "role" in item or "id" not in item else "item_reference")
        transcript = self._transcript
        is_clients = item.get("execution") == "client"
        if kind == "message":
            self._add_message(required(item, "role", str), item)
        elif kind == "agent_message":
            transcript.add_user([_agents_part(part) for part in parts(item, "content")])
        elif kind == "reasoning":
            self._add_reasoning(item)
        elif kind == "function_call":
            self._add_call(item, named_in(item).function_name, _arguments(item))
        elif kind == "custom_tool_call":
            arguments = _as_text({"input": optional(item, "input", str)})
            self._add_call(item, named_in(item).function_name, arguments)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            content = [_part(part) for part in parts(item, "output")]
            transcript.add_result(optional(item, "call_id", str), content)
        elif kind == "tool_search_call" and is_clients:
            self._add_call(item, SEARCH, _as_text(optional(item, "arguments", dict)))
        elif kind in ("additional_tools", "tool_search_output"):
            found = f"These tools are available: {', '.join(self._tools.add(item)) or 'none'}."
            if kind == "tool_search_output" and is_clients:
                transcript.add_result(required(item, "call_id", str), [text_part(found)])
        elif kind in _RUN_BY_THE_CLIENT:
            self._add_call(item, kind.removesuffix("_call"), _as_text(_particulars(item)))
        elif kind.removesuffix("_output") in _RUN_BY_THE_CLIENT:
            output = optional(item, "output", dict) if kind == "computer_call_output" else {}
            said = _part(output | {"type": "input_image"}) if output else None
            call_id = optional(item, "call_id", str) or required(item, "id", str)
            transcript.add_result(call_id, [said or text_part(_as_text(_particulars(item)))])
        elif kind == "item_reference":
            raise inexpressible(f"an `item_reference`, since {CURES}", "input")
        elif kind.endswith(_WITHOUT_A_COUNTERPART):
            self._notes.leave_out(f"input.{kind}")
        else:
            raise inexpressible(f"a `{kind}` item", "input")

    def _add_call(self, item: Json, name: str, arguments: str) -> None:
        self._transcript.add_call(required(item, "call_id", str), name, arguments)

    def _add_reasoning(self, item: Json) -> None:
        text, turn = _text(item, "content") or _text(item, "summary"), self._transcript.assistant()
        encrypted = optional(item, "encrypted_content", str)
        if not encrypted or encrypted.startswith(SIGNED_PREFIX + DETAILS_PREFIX):
            turn.reasoning.append(text)
            turn.details += details_in(encrypted.removeprefix(SIGNED_PREFIX), self._notes.target)
        elif self._signed and (thought := thought_in(encrypted, text)):
            turn.thoughts.append(thought)

    def _add_message(self, role: str, item: Json) -> None:
        if role == "assistant":
            self._transcript.assistant().texts.append(_text(item, "content"))
        elif role == "user":
            self._transcript.add_user([_part(part) for part in parts(item, "content")])
        elif role in ("system", "developer"):
            self._transcript.add_system(_text(item, "content", "\n\n"))
        else:
            raise inexpressible(f"the role `{role[:64]}`", "input")


def _arguments(call: Json) -> str:
    """Engines parse earlier arguments, and refuse a conversation in which they can't."""
    text = optional(call, "arguments", str) or "{}"
    try:
        raw_object(text)
    except msgspec.DecodeError:
        return _as_text({UNREADABLE_ARGUMENTS: text})
    return text


def _particulars(item: Json) -> Json:
    return {name: value for name, value in item.items() if name not in _ABOUT_AN_ITEM}


def _as_text(value: Json) -> str:
    return encode_json(value).decode()


def _text(item: Json, name: str, separator: str = "") -> str:
    content = [_part(part) for part in parts(item, name)]
    return separator.join(required(part, "text", str) for part in content)


def _agents_part(part: Json) -> Json:
    """Codex labels what a model tells another agent as encrypted, but only OpenAI encrypts it."""
    if kind_of(part) != "encrypted_content":
        return _part(part)
    if (text := required(part, "encrypted_content", str)).startswith(_CIPHERTEXT):
        raise inexpressible("an agent's message that OpenAI has encrypted", "input")
    return text_part(text)


def _part(part: Json) -> Json:
    kind = kind_of(part)
    if kind in _TEXT_PARTS or kind == "refusal":
        return text_part(required(part, "refusal" if kind == "refusal" else "text", str))
    if kind == "input_image" and part.get("image_url"):
        image = {"url": required(part, "image_url", str)}
        detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
        return {"type": "image_url", "image_url": image | detail}
    if kind == "input_file" and part.get("file_data"):
        name = optional(part, "filename", str)
        file = in_file_part(required(part, "file_data", str), name)
        if file is not None and file.is_text:  # Chat takes no file but a PDF.
            return text_part(f"{name}\n{file.text('input')}")
        return {"type": "file", "file": copied(part, "filename", "file_data")}
    raise inexpressible(f"this `{kind}` part", "input")
