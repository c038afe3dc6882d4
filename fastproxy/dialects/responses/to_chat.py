"""A Responses request as a chat completion request. Stored turns are already written out."""

from dataclasses import dataclass, field

from fastproxy.dialects.chat.transcript import Transcript, cap_field, tool_call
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
from fastproxy.dialects.signatures import thought_in
from fastproxy.dialects.stepwise import encode_json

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
_LONGEST_NAMESPACE = 128
"""Each of its tools repeats it."""
_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


@dataclass(frozen=True, slots=True)
class Tool:
    """The Responses tool that a chat function stands for."""

    name: str
    namespace: str = ""
    is_custom: bool = False
    """A custom tool takes free text, which travels as the function's one argument."""

    @property
    def function_name(self) -> str:
        return f"{self.namespace}__{self.name}" if self.namespace else self.name


def responses_to_chat(request: Json, notes: Notes, tools: dict[str, Tool], signed: bool) -> Json:
    """Fills `tools`, by function name. With `signed`, thinking blocks go along."""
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
    chat = {"messages": _Items(notes, signed).read(request)} | copied(request, *_SAME)
    if request.get("max_output_tokens") is not None:
        chat[cap_field(notes.target)] = request["max_output_tokens"]
    if effort := optional(request, "reasoning", dict).get("effort"):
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
    if functions := _functions(request, "", tools):
        chat |= {"tools": functions} | copied(request, "parallel_tool_calls") | _choice(request)
    return chat


@dataclass(slots=True)
class _AssistantTurn:
    """One assistant turn, which Responses spreads over several items."""

    texts: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    thoughts: list[Json] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)


class _Items:
    def __init__(self, notes: Notes, signed: bool) -> None:
        self._transcript = Transcript(notes.target)
        self._sends_reasoning = not notes.target.is_openai
        self._signed = signed
        self._turn = _AssistantTurn()

    def read(self, request: Json) -> list[Json]:
        self._transcript.add_system(optional(request, "instructions", str))
        if isinstance(request.get("input"), str):
            self._transcript.add_user([text_part(request["input"])])
        else:
            required(request, "input", list)
            for item in objects(request, "input"):
                self._add(item)
        self._end_turn()
        return self._transcript.messages()

    def _add(self, item: Json) -> None:
        kind, turn = (
            kind_of(item, "message" if "role" in item or "id" not in item else "item_reference"),
            self._turn,
        )
        if kind == "message":
            self._add_message(required(item, "role", str), item)
        elif kind in ("function_call", "custom_tool_call"):
            arguments = optional(item, "arguments", str) or "{}"
            if kind == "custom_tool_call":
                arguments = encode_json({"input": optional(item, "input", str)}).decode()
            tool = Tool(required(item, "name", str), optional(item, "namespace", str))
            call_id = required(item, "call_id", str)
            turn.calls.append(tool_call(call_id, tool.function_name, arguments))
        elif kind in ("function_call_output", "custom_tool_call_output"):
            self._end_turn()
            content = [_part(part) for part in parts(item, "output")]
            self._transcript.add_result(required(item, "call_id", str), content)
        elif kind == "reasoning":
            text = _text(item, "content") or _text(item, "summary")
            encrypted = optional(item, "encrypted_content", str)
            if not encrypted:
                turn.reasoning.append(text)
            elif self._signed and (thought := thought_in(encrypted, text)):
                turn.thoughts.append(thought)
        elif kind == "item_reference":
            raise inexpressible(f"an `item_reference`, since {CURES}", "input")
        else:
            raise inexpressible(f"a `{kind}` item", "input")

    def _add_message(self, role: str, item: Json) -> None:
        if role == "assistant":
            self._turn.texts.append(_text(item, "content"))
            return
        self._end_turn()
        if role == "user":
            self._transcript.add_user([_part(part) for part in parts(item, "content")])
        elif role in ("system", "developer"):
            self._transcript.add_system(_text(item, "content", "\n\n"))
        else:
            raise inexpressible(f"the role `{role[:64]}`", "input")

    def _end_turn(self) -> None:
        turn, self._turn = self._turn, _AssistantTurn()
        thoughts: Json = {"thinking_blocks": turn.thoughts} if turn.thoughts else {}
        if self._sends_reasoning and (reasoning := "".join(turn.reasoning)):
            thoughts["reasoning_content"] = reasoning
        if (text := "".join(turn.texts)) or turn.calls:
            self._transcript.add_assistant(text, turn.calls, thoughts)


def _text(item: Json, name: str, separator: str = "") -> str:
    content = [_part(part) for part in parts(item, name)]
    return separator.join(required(part, "text", str) for part in content)


def _part(part: Json) -> Json:
    kind = kind_of(part)
    if kind in _TEXT_PARTS or kind == "refusal":
        return text_part(required(part, "refusal" if kind == "refusal" else "text", str))
    if kind == "input_image" and part.get("image_url"):
        image = {"url": required(part, "image_url", str)}
        detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
        return {"type": "image_url", "image_url": image | detail}
    if kind == "input_file" and part.get("file_data"):
        return {"type": "file", "file": copied(part, "filename", "file_data")}
    raise inexpressible(f"this `{kind}` part", "input")


def _functions(holder: Json, namespace: str, tools: dict[str, Tool]) -> list[Json]:
    if len(namespace) > _LONGEST_NAMESPACE:
        raise inexpressible(f"a namespace of over {_LONGEST_NAMESPACE} characters", "tools")
    functions = []
    for given in objects(holder, "tools"):
        kind = kind_of(given)
        if kind == "namespace" and not namespace:
            functions += _functions(given, required(given, "name", str), tools)
            continue
        if kind not in ("function", "custom"):
            raise inexpressible(f"the built-in tool `{kind}`", "tools")
        tool = Tool(required(given, "name", str), namespace, kind == "custom")
        tools[tool.function_name] = tool
        function: Json = {"name": tool.function_name}
        function |= copied(given, "description", "parameters", "strict")
        if tool.is_custom:
            grammar = optional(optional(given, "format", dict), "definition", str)
            lines = (optional(given, "description", str), grammar and f"Its grammar:\n{grammar}")
            function |= {"description": "\n\n".join(filter(None, lines)), "parameters": _ONE_STRING}
        functions.append({"type": "function", "function": function})
    return functions


def _choice(request: Json) -> Json:
    choice = request.get("tool_choice")
    if not isinstance(choice, dict):
        return copied(request, "tool_choice")
    if kind_of(choice) not in ("function", "custom"):
        raise inexpressible(f"the tool choice `{kind_of(choice)}`", "tool_choice")
    return {"tool_choice": {"type": "function", "function": copied(choice, "name")}}
