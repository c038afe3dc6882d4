"""Reading a chat completion, whole or a chunk at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec

from fastproxy.dialects.answer.turn import (
    PART_SIZE,
    Stop,
    Text,
    Thinking,
    ToolCall,
    Turn,
    Untranslatable,
    Writer,
    new_id,
)
from fastproxy.dialects.tools import signed_id
from fastproxy.dialects.values import Tally

_NORMAL_ENDINGS = frozenset(
    ("", "stop", "tool_calls", "function_call", "eos", "eos_token", "stop_sequence", "end_turn")
)
_REFUSALS = (
    *("content_filter", "safety", "recitation", "blocklist", "prohibited_content", "spii"),
    *("sensitive", "refusal"),
)
_FAILURES = ("error", "abort")
_LONGEST_NAME = 1024
_MOST_PIECES_IN_A_CHUNK = 4096
_MOST_CHECKS = 8


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _Call(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None

    def client_call_id(self) -> str:
        call_id = self.id or new_id("call_")
        match self.extra_content:
            case {"google": {"thought_signature": str(signature)}} if signature:
                return signed_id(call_id, signature)
        return call_id


class _Words(msgspec.Struct, gc=False):
    text: str = ""


class _Chunk(_Words, gc=False):
    """Mistral's content is a list of these."""

    thinking: str | list[_Words] = ""

    def thought(self) -> str:
        given = self.thinking
        return given if isinstance(given, str) else "".join(each.text for each in given)


class _Message(msgspec.Struct, gc=False):
    content: str | list[_Chunk] | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None

    def thought_field(self) -> str:
        return (
            "reasoning_content" if self.reasoning_content else "reasoning" if self.reasoning else ""
        )

    def thought_and_text(self) -> tuple[str, str]:
        thought, content = self.reasoning_content or self.reasoning or "", self.content
        if not isinstance(content, list):
            return thought, content or ""
        return thought + "".join(map(_Chunk.thought, content)), "".join(c.text for c in content)


class _Choice(msgspec.Struct, gc=False):
    delta: _Message | None = None
    message: _Message | None = None
    finish_reason: str | None = None
    stop_reason: Any = None
    """vLLM's name for the stop sequence that was met, as `matched_stop` is SGLang's."""
    matched_stop: Any = None


class _Completion(msgspec.Struct, gc=False):
    id: str | None = None
    model: str | None = None
    choices: list[_Choice] | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Completion).decode


@dataclass(slots=True, eq=False)
class _StreamedCall:
    id: str
    upstream_id: str | None
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    _tally: Tally = field(default_factory=Tally)
    _tallied: int = 0
    _checks: int = 0
    _was_complete: bool = False

    def is_complete(self) -> bool:
        """It may be asked after every piece, so only arguments that look whole are parsed."""
        if self._tallied == len(self.arguments):
            return self._was_complete
        added = "".join(self.arguments[self._tallied :])
        self._tallied = len(self.arguments)
        if added.strip(" \t\r\n"):
            self._tally.feed(added.encode())
            self._was_complete = self._tally.is_balanced and self._parses()
        return self._was_complete

    def _parses(self) -> bool:
        self._checks += 1
        if self._checks > _MOST_CHECKS:  # What was balanced and went on is no JSON object.
            return False
        try:
            msgspec.json.decode("".join(self.arguments), type=msgspec.Raw)
        except msgspec.DecodeError:
            return False
        return True

    def is_followed_by(self, piece: _Call, function: _Function) -> bool:
        """Whether `piece` starts a new call.

        Gemini gives no index, some servers give every call the same one, and some repeat names.
        """
        if not (function.name and self.name):
            return False
        if piece.id and piece.id != self.upstream_id:
            return True
        is_renamed = piece.index is None and function.name != self.name
        return is_renamed or (bool(_arguments(function).strip()) and self.is_complete())


class ChatReader:
    """The `Reader` for chat completions.

    Chat may interleave its tool calls, and the other dialects may not. Whatever arrives while a
    call's arguments are unfinished is therefore held until the end.
    """

    def __init__(self, writer: Writer) -> None:
        self.turn = Turn()
        self._writer = writer
        self._has_begun = self._has_refused = self._has_thought = False
        self._calls: list[_StreamedCall] = []
        self._by_index: dict[int | None, _StreamedCall] = {}
        self._written = 0
        """How many of the calls have been opened."""
        self._open: _StreamedCall | None = None
        self._late: list[tuple[Callable[[str], None], list[str]]] = []
        self._details: list[dict[str, Any]] = []
        self._finish = _Choice()

    def read(self, data: bytes) -> bool:
        """False for an event that says nothing of the answer."""
        chunk = _decode(data)
        if not chunk.choices or chunk.error:
            return False
        if not self._has_begun:
            self._begin(chunk)
        choice = chunk.choices[0]
        if (delta := choice.delta) is not None:
            thought, text = delta.thought_and_text()
            if thought:
                self._say(self._writer.thinking, thought)
                if not (self._has_thought or self._calls):
                    self._has_thought = True
                    self._details += self._writer.own_details(delta.thought_field())
            if delta.reasoning_details:
                self._writer.keep(len(data))
                self._details += delta.reasoning_details
            if self._details and (text or delta.tool_calls) and not self._calls:
                self._write_details()
            if text or delta.refusal:
                self._has_refused |= not text
                self._say(self._writer.text, text or delta.refusal or "")
            if pieces := delta.tool_calls:
                if len(pieces) > _MOST_PIECES_IN_A_CHUNK:
                    raise Untranslatable
                for piece in pieces:
                    self._add(piece)
        if choice.finish_reason:
            if choice.finish_reason in _FAILURES:
                raise Untranslatable
            self._finish = choice
        return True

    def finish(self) -> None:
        if not self._has_begun:
            self._begin(_Completion())
        while self._written < len(self._calls):
            self._open_next()
        for write, texts in self._late:
            write("".join(texts))
        if self._details:
            self._write_details()
        _set_stop(self.turn, self._finish, bool(self._calls), self._has_refused)

    def _begin(self, chunk: _Completion) -> None:
        self._has_begun = True
        self.turn.id, self.turn.model = chunk.id or "", chunk.model or ""
        self._writer.begin(self.turn)

    def _write_details(self) -> None:
        self._writer.reasoning_details(self._details)
        self._details = []

    def _say(self, write: Callable[[str], None], text: str) -> None:
        if not self._late and self._leave_call():
            write(text)
            return
        if not self._late or self._late[-1][0] != write:
            self._writer.keep(PART_SIZE)
            self._late.append((write, []))
        self._writer.keep(len(text))
        self._late[-1][1].append(text)

    def _add(self, piece: _Call) -> None:
        call = self._by_index.get(piece.index)
        function = piece.function or _Function()
        if call is None or call.is_followed_by(piece, function):
            call = self._by_index[piece.index] = _StreamedCall(piece.client_call_id(), piece.id)
            self._calls.append(call)
            self._writer.keep(PART_SIZE + len(call.id))
        if function.name != call.name:
            call.name += function.name or ""
            if len(call.name) > _LONGEST_NAME:
                raise Untranslatable
        if arguments := _arguments(function):
            self._writer.keep(len(arguments))
            call.arguments.append(arguments)
        if call is self._open:
            self._writer.arguments(arguments)
        elif self._is_next(call) and call.name and arguments and self._leave_call():
            self._open_next()

    def _is_next(self, call: _StreamedCall) -> bool:
        return self._written < len(self._calls) and self._calls[self._written] is call

    def _leave_call(self) -> bool:
        if self._open is not None and self._open.is_complete():
            self._open = None
        return self._open is None

    def _open_next(self) -> None:
        call = self._open = self._calls[self._written]
        self._written += 1
        self._writer.call(*self._writer.restore(call.id, call.name))
        self._writer.arguments("".join(call.arguments) or "{}")

    @staticmethod
    def whole(body: bytes) -> Turn:
        completion = _decode(body)
        choice = completion.choices[0] if completion.choices else _Choice()
        if (message := choice.message) is None or choice.finish_reason in _FAILURES:
            raise Untranslatable
        turn = Turn(completion.id or "", completion.model or "")
        thought, text = message.thought_and_text()
        if thought or message.reasoning_details:
            turn.parts.append(
                Thinking(thought, "", message.reasoning_details, message.thought_field())
            )
        if said := text or message.refusal:
            turn.parts.append(Text(said))
        for call in message.tool_calls or ():
            function, call_id = call.function or _Function(), call.client_call_id()
            turn.parts.append(ToolCall(call_id, function.name or "", _arguments(function) or "{}"))
        _set_stop(turn, choice, bool(message.tool_calls), bool(said and not text))
        return turn


def _arguments(function: _Function) -> str:
    given = function.arguments
    return msgspec.json.encode(given).decode() if isinstance(given, dict) else given or ""


def _set_stop(turn: Turn, choice: _Choice, has_calls: bool, has_refused: bool) -> None:
    # Some servers finish a tool call with `stop`.
    usual: Stop = "tools" if has_calls else "refusal" if has_refused else "end"
    ending = (choice.finish_reason or "")[:64].lower()
    # An ending that is not known to be normal must not look it.
    unusual: Stop = "refusal" if ending.startswith(_REFUSALS) else "length"
    turn.stop = usual if ending in _NORMAL_ENDINGS else unusual
    sequence = choice.stop_reason or choice.matched_stop
    turn.stop_sequence = sequence if turn.stop == "end" and isinstance(sequence, str) else None
