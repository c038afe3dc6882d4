"""Writing an answer as a Response."""

import time
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec.json import encode

from fastproxy.dialects.answer.reported import UNREADABLE
from fastproxy.dialects.answer.sse import typed_event
from fastproxy.dialects.answer.turn import (
    PART_SIZE,
    Redacted,
    Text,
    Thinking,
    ToolCall,
    Turn,
    Writer,
    new_id,
)
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.request.fields import Json, copied
from fastproxy.dialects.responses.tools import Tool
from fastproxy.dialects.signatures import REDACTED_PREFIX, SIGNED_PREFIX
from fastproxy.dialects.stepwise import encode_json, raw_object
from fastproxy.offload import HUGE_BYTES

BRIDGED_PREFIX = "resp_bridged_"

_REASONS = {"length": "max_output_tokens", "refusal": "content_filter"}
_ECHOED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "temperature", "top_p", "reasoning")),
    "metadata": {},
    "text": {"format": {"type": "text"}},
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
}
_DELTAS = {
    "message": "response.output_text",
    "reasoning": "response.reasoning_summary_text",
    "function_call": "response.function_call_arguments",
    "custom_tool_call": "response.custom_tool_call_input",
    "tool_search_call": "",
}


def echo_of(request: Json) -> Json:
    """The request fields that a Response repeats, encoded now so that none can fail mid-answer.

    A stream says them three times, so fields that would make them huge are left out.
    """
    echo, room = {}, HUGE_BYTES
    for name, value in copied(request, *_ECHOED).items():
        if len(encoded := encode_json(value)) <= room:
            echo[name] = msgspec.Raw(encoded)
            room -= len(encoded)
    return echo


class _CustomInput(msgspec.Struct, gc=False):
    input: str


class ResponsesWriter(Writer):
    def __init__(self, echo: Json, tools: Mapping[str, Tool]) -> None:
        super().__init__()
        self._tools = tools
        self._response: Json = {
            "id": new_id(BRIDGED_PREFIX),
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            **dict.fromkeys(("error", "incomplete_details", "previous_response_id", "usage")),
            "store": False,
            "output": [],
            **_ECHOED,
            **echo,
        }
        self._sequence = 0
        self._open = ""
        self._item: Json = {}
        self._place: Json = {}
        """The open item's id and indexes, which every event about it carries."""
        self._opening = b""
        self._pieces: list[str] = []
        self._signature: list[str] = []

    def repeat(self, fields: Json) -> None:
        """Adds request fields that the gateway dealt with before the translation."""
        self._response |= fields

    def whole(self, turn: Turn, usage: Usage) -> bytes:
        self.begin(turn)
        for part in turn.parts:
            self.close_part()
            match part:
                case Text(text):
                    self.text(text)
                case Thinking(text, signature):
                    self.thinking(text)
                    self.signature(signature)
                case Redacted(data):
                    self.redacted(data)
                case ToolCall(call_id, name, arguments):
                    self.call(call_id, name)
                    self.arguments(arguments)
        self.end(turn, usage)
        return encode(self._response)

    def begin(self, turn: Turn) -> None:
        self._response["model"] = turn.model
        self._event("response.created", response=self._response)
        self._event("response.in_progress", response=self._response)

    def text(self, text: str) -> None:
        if self._open != "message":
            item = {"id": new_id("msg_"), "role": "assistant", "content": []}
            self._open_item("message", item, content_index=0, logprobs=[])
            self._event("response.content_part.added", **self._place, part=_output_text(""))
        self._delta(text)

    def thinking(self, text: str) -> None:
        self._open_reasoning()
        if text and not self._pieces:
            self._event("response.reasoning_summary_part.added", **self._place, part=_summary(""))
        if text:
            self._delta(text)

    def signature(self, signature: str) -> None:
        self._open_reasoning()
        self.keep(len(signature))
        self._signature.append(signature)

    def redacted(self, data: str) -> None:
        self._open_reasoning()
        self.keep(len(data))
        self._item["encrypted_content"] = REDACTED_PREFIX + data

    def call(self, call_id: str, name: str) -> None:
        self.keep(len(call_id) + len(name))
        tool = self._tools.get(name) or Tool(name)
        item: Json = {"id": new_id("fc_"), "call_id": call_id, "name": tool.name}
        if tool.namespace:
            item["namespace"] = tool.namespace
        if tool.call_kind == "tool_search_call":
            search = {"id": new_id("tsc_"), "call_id": call_id, "execution": "client"}
            self._open_item(tool.call_kind, search | {"arguments": {}})
        elif tool.call_kind == "custom_tool_call":
            self._open_item("custom_tool_call", item | {"input": ""})
        else:
            self._open_item("function_call", item | {"arguments": ""})

    def arguments(self, piece: str) -> None:
        if self._open == "function_call":
            self._delta(piece)
        else:
            self.keep(len(piece))
            self._pieces.append(piece)

    def close_part(self, status: str = "completed") -> None:
        kind, item, place, text = self._open, self._item, self._place, "".join(self._pieces)
        if not kind:
            return
        done = f"{_DELTAS[kind]}.done"
        if kind == "message":
            item["content"] = [_output_text(text)]
            self._event(done, **place, text=text)
            self._event("response.content_part.done", **place, part=_output_text(text))
        elif kind == "function_call":
            item["arguments"] = text
            self._event(done, **place, name=item["name"], arguments=text)
        elif kind == "tool_search_call":
            with suppress(*UNREADABLE):
                item["arguments"] = raw_object(text)
        elif kind == "custom_tool_call":
            item["input"] = _free_text(text)
            self.room += len(text)  # It is about to be counted again.
            self._delta(item["input"])
            self._event(done, **place, input=item["input"])
        elif text:
            item["summary"] = [_summary(text)]
            self._event(done, **place, text=text)
            self._event("response.reasoning_summary_part.done", **place, part=_summary(text))
        if signature := "".join(self._signature):
            item["encrypted_content"] = SIGNED_PREFIX + signature
        item["status"] = status
        self._event("response.output_item.done", output_index=place["output_index"], item=item)
        self._open = ""
        self._signature.clear()
        self._pieces.clear()

    def end(self, turn: Turn, usage: Usage) -> None:
        reason = _REASONS.get(turn.stop)
        status = "incomplete" if reason else "completed"
        self.close_part(status)
        prompt, completion = usage.prompt or 0, usage.completion or 0
        cache = {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write}
        self._response |= {
            "status": status,
            "incomplete_details": reason and {"reason": reason},
            "usage": {
                "input_tokens": prompt,
                "input_tokens_details": cache,
                "output_tokens": completion,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning},
                "total_tokens": prompt + completion,
            },
        }
        self._event(f"response.{status}", response=self._response)

    def _open_reasoning(self) -> None:
        if self._open != "reasoning":
            item = {"id": new_id("rs_bridged_"), "summary": []}
            self._open_item("reasoning", item, summary_index=0)

    def _open_item(self, kind: str, item: Json, **place: object) -> None:
        self.keep(PART_SIZE)
        self.close_part()
        output = self._response["output"]
        self._open, self._item = kind, {"type": kind, "status": "in_progress"} | item
        self._place = {"item_id": item["id"], "output_index": len(output), **place}
        self._event("response.output_item.added", output_index=len(output), item=self._item)
        output.append(self._item)
        event = typed_event({"type": f"{_DELTAS[kind]}.delta"} | self._place)
        self._opening = event.removesuffix(b"}\n\n")

    def _delta(self, piece: str) -> None:
        self.keep(len(piece))
        self._pieces.append(piece)
        fields = self._opening, encode(piece), self._sequence
        self.events.append(b'%b,"delta":%b,"sequence_number":%d}\n\n' % fields)
        self._sequence += 1

    def _event(self, kind: str, **fields: object) -> None:
        self.events.append(typed_event({"type": kind, **fields, "sequence_number": self._sequence}))
        self._sequence += 1


def _output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _summary(text: str) -> Json:
    return {"type": "summary_text", "text": text}


def _free_text(arguments: str) -> str:
    try:
        return msgspec.json.decode(arguments, type=_CustomInput).input
    except (msgspec.DecodeError, RecursionError):
        return arguments  # The tool will tell the model what is wrong with it.
