"""Reading a Messages answer, whole or an event at a time."""

import msgspec

from fastproxy.dialects.answer.turn import (
    Redacted,
    Stop,
    Text,
    Thinking,
    ToolCall,
    Turn,
    Untranslatable,
    Writer,
    new_id,
)

_STOPS: dict[str | None, Stop] = {
    None: "end",
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tools",
    "refusal": "refusal",
}
"""Any other ends an answer before it is whole, which is what the other dialects' `length` says."""


class _Block(msgspec.Struct, gc=False):
    """A content block, or a delta of a block or of the message."""

    type: str = ""
    text: str = ""
    thinking: str = ""
    signature: str | None = None
    data: str = ""
    id: str = ""
    name: str = ""
    input: msgspec.Raw = msgspec.Raw(b"{}")
    partial_json: str = ""
    stop_reason: str | None = None
    stop_sequence: str | None = None

    def as_call(self) -> ToolCall:
        return ToolCall(self.id or new_id("call_"), self.name, bytes(self.input).decode())


class _Message(msgspec.Struct, gc=False):
    content: list[_Block]
    id: str = ""
    model: str = ""
    stop_reason: str | None = None
    stop_sequence: str | None = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    delta: _Block | None = None
    content_block: _Block | None = None
    message: _Message | None = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_message = msgspec.json.Decoder(_Message).decode


class MessagesReader:
    def __init__(self, writer: Writer) -> None:
        self.turn = Turn()
        self._writer = writer
        self._has_begun = False
        self._call: ToolCall | None = None
        self._has_arguments = False

    def read(self, data: bytes) -> bool:
        """False for an event that says nothing of the answer."""
        event, writer = _decode_event(data), self._writer
        if not self._has_begun:
            self._begin(event.message or _Message([]))
        if (delta := event.delta) is not None:
            if self._call is not None and (delta.text or delta.thinking or delta.signature):
                raise Untranslatable  # The rest of the call's arguments would have nowhere to go.
            if delta.text:
                writer.text(delta.text)
            elif delta.partial_json and self._call is not None:
                self._has_arguments = True
                writer.arguments(delta.partial_json)
            elif delta.stop_reason:
                _set_stop(self.turn, delta)
            else:
                self._think(delta)
        elif event.content_block is not None:
            self._end_call()
            # A part is closed only now, as the last part's status depends on the stop reason.
            writer.close_part()
            self._open_block(event.content_block)
        elif event.type == "content_block_stop":
            self._end_call()
        else:
            return False
        return True

    def finish(self) -> None:
        if not self._has_begun:
            self._begin(_Message([]))
        self._end_call()

    def _begin(self, message: _Message) -> None:
        self._has_begun = True
        self.turn.id, self.turn.model = message.id, message.model
        self._writer.begin(self.turn)

    def _open_block(self, block: _Block) -> None:
        if block.type == "tool_use":
            self._call, self._has_arguments = block.as_call(), False
            self._writer.call(*self._writer.restore(self._call.id, self._call.name))
        elif block.type == "redacted_thinking":
            self._writer.redacted(block.data)
        elif block.text:
            self._writer.text(block.text)
        else:
            self._think(block)

    def _think(self, block: _Block) -> None:
        if block.thinking:
            self._writer.thinking(block.thinking)
        if block.signature:
            self._writer.signature(block.signature)

    def _end_call(self) -> None:
        if self._call is not None and not self._has_arguments:
            self._writer.arguments(self._call.arguments)
        self._call = None

    @staticmethod
    def whole(body: bytes) -> Turn:
        message = _decode_message(body)
        turn = Turn(message.id, message.model)
        for block in message.content:
            if block.type == "tool_use":
                turn.parts.append(block.as_call())
            elif block.type == "redacted_thinking":
                turn.parts.append(Redacted(block.data))
            elif block.text:
                turn.parts.append(Text(block.text))
            elif block.thinking or block.signature:
                turn.parts.append(Thinking(block.thinking, block.signature or ""))
        _set_stop(turn, message)
        return turn


def _set_stop(turn: Turn, ending: _Block | _Message) -> None:
    turn.stop = _STOPS.get(ending.stop_reason, "length")
    turn.stop_sequence = ending.stop_sequence
