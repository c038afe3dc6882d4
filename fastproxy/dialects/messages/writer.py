"""Writing a chat completion's answer as a message. Its thinking has no real signature."""

import msgspec
from msgspec.json import encode

from fastproxy.dialects.answer.sse import typed_event
from fastproxy.dialects.answer.turn import (
    Text,
    Thinking,
    ToolCall,
    Turn,
    Untranslatable,
    Writer,
    new_id,
)
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.request.fields import Json
from fastproxy.dialects.stepwise import raw_object

_STOPS = {"end": "end_turn", "length": "max_tokens", "tools": "tool_use", "refusal": "refusal"}
_DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":%b'
_DELTA_FIELDS = {
    "text": b'{"type":"text_delta","text":',
    "thinking": b'{"type":"thinking_delta","thinking":',
    "tool_use": b'{"type":"input_json_delta","partial_json":',
}


class MessagesWriter(Writer):
    def __init__(self) -> None:
        super().__init__()
        self._index = -1
        self._open = ""
        self._opening = b""
        self._signature = ""

    def whole(self, turn: Turn, usage: Usage) -> bytes:
        content: list[Json] = []
        for part in turn.parts:
            match part:
                case Text(text):
                    content.append({"type": "text", "text": text})
                case Thinking(text, signature):
                    content.append({"type": "thinking", "thinking": text, "signature": signature})
                case ToolCall(call_id, name, arguments):
                    given = _input(arguments, is_cut_off=turn.stop == "length")
                    content.append(_tool_use(call_id, name, given))
        return encode(_message(turn, content) | _ending(turn) | {"usage": _usage(usage)})

    def begin(self, turn: Turn) -> None:
        # Chat gives its usage last, so the real figures come with `message_delta`.
        usage = {"input_tokens": 0, "output_tokens": 0}
        opened = _message(turn, []) | {"stop_reason": None, "stop_sequence": None, "usage": usage}
        self._event("message_start", message=opened)

    def text(self, text: str) -> None:
        if self._open != "text":
            self._open_block({"type": "text", "text": ""})
        self.events.append(b"%b%b}}\n\n" % (self._opening, encode(text)))

    def thinking(self, text: str) -> None:
        if self._open != "thinking":
            self._open_block({"type": "thinking", "thinking": "", "signature": ""})
        self.arguments(text)

    def signature(self, signature: str) -> None:
        if self._open != "thinking":
            self._open_block({"type": "thinking", "thinking": "", "signature": ""})
        self._signature = signature

    def call(self, call_id: str, name: str) -> None:
        self._open_block(_tool_use(call_id, name, {}))

    def arguments(self, piece: str) -> None:
        self.events.append(b"%b%b}}\n\n" % (self._opening, encode(piece)))

    def close_part(self) -> None:
        if self._open == "thinking":  # The Vercel AI SDK drops thinking that has no such event.
            delta = {"type": "signature_delta", "signature": self._signature}
            self._event("content_block_delta", index=self._index, delta=delta)
            self._signature = ""
        if self._open:
            self._event("content_block_stop", index=self._index)
            self._open = ""

    def end(self, turn: Turn, usage: Usage) -> None:
        self.close_part()
        self._event("message_delta", delta=_ending(turn), usage=_usage(usage))
        self._event("message_stop")

    def _open_block(self, block: Json) -> None:
        self.close_part()
        self._index += 1
        self._open = block["type"]
        self._opening = _DELTA % (self._index, _DELTA_FIELDS[self._open])
        self._event("content_block_start", index=self._index, content_block=block)

    def _event(self, kind: str, **fields: object) -> None:
        self.events.append(typed_event({"type": kind, **fields}))


def _message(turn: Turn, content: list[Json]) -> Json:
    # Not the upstream's id: some repeat theirs, and Claude Code merges messages that share one.
    frame = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": turn.model}
    return frame | {"content": content}


def _tool_use(call_id: str, name: str, given: Json | msgspec.Raw) -> Json:
    return {"type": "tool_use", "id": call_id, "name": name, "input": given}


def _input(arguments: str, is_cut_off: bool) -> Json | msgspec.Raw:
    try:
        return raw_object(arguments)
    except msgspec.DecodeError:
        if is_cut_off:
            return {}
        raise Untranslatable from None


def _ending(turn: Turn) -> Json:
    reason = "stop_sequence" if turn.stop_sequence else _STOPS[turn.stop]
    return {"stop_reason": reason, "stop_sequence": turn.stop_sequence}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": max((usage.prompt or 0) - usage.cached - usage.cache_write, 0),
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": usage.completion or 0,
    }
