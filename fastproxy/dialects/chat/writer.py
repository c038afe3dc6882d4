"""Writing an answer as a chat completion."""

import time

from msgspec.json import encode

from fastproxy.dialects.answer.events import DONE_EVENT
from fastproxy.dialects.answer.sse import data_event
from fastproxy.dialects.answer.turn import (
    Redacted,
    Text,
    Thinking,
    ToolCall,
    Turn,
    Writer,
    new_id,
)
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.chat.transcript import tool_call
from fastproxy.dialects.request.fields import Json

_FINISHES = {"end": "stop", "length": "length", "tools": "tool_calls", "refusal": "content_filter"}
_LONGEST_NAME = 256
"""Of an answer's id and model, which every chunk repeats."""


class ChatWriter(Writer):
    """The `Writer` for chat. Signed thinking goes in `thinking_blocks`, to be sent back."""

    def __init__(self, with_usage: bool) -> None:
        super().__init__()
        self._with_usage = with_usage
        self._frame: Json = {}
        self._opening = b""
        self._calls = self._thoughts = 0
        self._thinking: list[str] = []
        self._signature: list[str] = []

    def whole(self, turn: Turn, usage: Usage) -> bytes:
        texts, reasonings, calls = [], [], []
        thoughts: list[Json] = []
        for part in turn.parts:
            match part:
                case Text(text):
                    texts.append(text)
                case ToolCall(call_id, name, arguments):
                    calls.append(tool_call(call_id, name, arguments))
                case Thinking(text, signature):
                    reasonings.append(text)
                    thoughts += [_signed(text, signature)] if signature else []
                case Redacted(data):
                    thoughts.append({"type": "redacted_thinking", "data": data})
        reasoning = "".join(reasonings)
        extras = {"reasoning_content": reasoning, "thinking_blocks": thoughts, "tool_calls": calls}
        message: Json = {"role": "assistant", "content": "".join(texts) or (None if calls else "")}
        message |= {name: value for name, value in extras.items() if value}
        choice = {"index": 0, "message": message, "finish_reason": _FINISHES[turn.stop]}
        return encode(_frame(turn, "chat.completion") | {"choices": [choice]} | _usage(usage))

    def begin(self, turn: Turn) -> None:
        self._frame = _frame(turn, "chat.completion.chunk")
        self._opening = b'data: %b,"choices":[{"index":0,"delta":' % encode(self._frame)[:-1]
        self._delta({"role": "assistant", "content": ""})

    def text(self, text: str) -> None:
        self._delta({"content": text})

    def thinking(self, text: str) -> None:
        self.keep(len(text))
        self._thinking.append(text)
        self._delta({"reasoning_content": text})

    def signature(self, signature: str) -> None:
        self.keep(len(signature))
        self._signature.append(signature)

    def redacted(self, data: str) -> None:
        self._thought({"type": "redacted_thinking", "data": data})

    def call(self, call_id: str, name: str) -> None:
        self._delta({"tool_calls": [{"index": self._calls} | tool_call(call_id, name, "")]})
        self._calls += 1

    def arguments(self, piece: str) -> None:
        self._delta({"tool_calls": [{"index": self._calls - 1, "function": {"arguments": piece}}]})

    def close_part(self) -> None:
        if signature := "".join(self._signature):
            self._thought(_signed("".join(self._thinking), signature))
        self._thinking.clear()
        self._signature.clear()

    def end(self, turn: Turn, usage: Usage) -> None:
        self.close_part()
        choice = {"index": 0, "delta": {}, "finish_reason": _FINISHES[turn.stop]}
        self.events.append(data_event(encode(self._frame | {"choices": [choice]})))
        if self._with_usage:
            self.events.append(data_event(encode(self._frame | {"choices": []} | _usage(usage))))
        self.events.append(DONE_EVENT)

    def _thought(self, block: Json) -> None:
        # The SDK's accumulator wants an index in each entry of a list.
        self._delta({"thinking_blocks": [block | {"index": self._thoughts}]})
        self._thoughts += 1

    def _delta(self, delta: Json) -> None:
        self.events.append(b'%b%b,"finish_reason":null}]}\n\n' % (self._opening, encode(delta)))


def _frame(turn: Turn, kind: str) -> Json:
    name, model = turn.id[:_LONGEST_NAME] or new_id("chatcmpl-"), turn.model[:_LONGEST_NAME]
    return {"id": name, "object": kind, "created": int(time.time()), "model": model}


def _signed(thinking: str, signature: str) -> Json:
    return {"type": "thinking", "thinking": thinking, "signature": signature}


def _usage(usage: Usage) -> Json:
    prompt, completion = usage.prompt or 0, usage.completion or 0
    cache = {"cached_tokens": usage.cached, "cache_write_tokens": usage.cache_write}
    return {
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": cache,
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
        }
    }
