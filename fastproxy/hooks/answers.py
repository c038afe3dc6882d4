"""Putting together the text of an answer that has been sent."""

from collections import defaultdict
from typing import Any, Final

from fastproxy.dialects.answer.events import Chunk, parse_object
from fastproxy.dialects.answer.outline import is_too_big_to_decode
from fastproxy.dialects.answer.sse import EventSplitter, read_event, split_events
from fastproxy.hooks.texts import ANSWER_FIELDS, find_texts
from fastproxy.hooks.views import Answer
from fastproxy.offload import give_way, slices

# Each kind of piece, as the type and the key of a part that would hold all of it.
_SAID: Final = ("text", "text")
_THOUGHT: Final = ("thinking", "thinking")
_CALLED: Final = ("function_call", "arguments")

_CHAT_DELTAS: Final = {
    **dict.fromkeys(("reasoning_content", "reasoning"), _THOUGHT),
    **dict.fromkeys(("content", "refusal"), _SAID),
}
_BLOCK_DELTAS: Final = {"text": _SAID, "thinking": _THOUGHT, "partial_json": _CALLED}
_NAMED_DELTAS: Final = {
    "transcript.text.delta": _SAID,
    "response.output_text.delta": _SAID,
    "response.refusal.delta": _SAID,
    "response.reasoning_text.delta": _THOUGHT,
    "response.reasoning_summary_text.delta": _THOUGHT,
    "response.function_call_arguments.delta": _CALLED,
    "response.custom_tool_call_input.delta": _CALLED,
}


def plain_answer(data: bytes, is_json: bool) -> Answer:
    if is_json and is_too_big_to_decode(data):
        return Answer([], is_truncated=True)
    document = parse_object(data) if is_json else {"text": data.decode(errors="replace")}
    return Answer(find_texts(document or {}, ANSWER_FIELDS, []), is_truncated=document is None)


def streamed_answer(data: bytes, is_truncated: bool) -> Answer:
    stream, splitter = _Stream(), EventSplitter()
    for piece in slices(data):
        for event in split_events(splitter.feed(piece)):
            give_way()
            stream.read(parse_object(read_event(event)[1]) or {})
    return Answer(find_texts({"output": stream.parts()}, ANSWER_FIELDS, []), is_truncated)


class _Stream:
    """A stream of any dialect. No event of one has the shape of another's."""

    def __init__(self) -> None:
        self._pieces: dict[tuple[Any, ...], list[str]] = defaultdict(list)
        self._output: list[Any] = []
        """A Response's last event repeats the whole answer."""

    def read(self, chunk: Chunk) -> None:
        match chunk:
            case {"choices": list(choices)}:
                for choice in choices:
                    self._read_choice(choice)
            case {"index": int(index), "delta": dict(delta)} | {
                "index": int(index),
                "content_block": dict(delta),
            }:
                for name, kind in _BLOCK_DELTAS.items():
                    self._add(delta.get(name), kind, index)
            case {"type": str(name), "delta": piece} if name in _NAMED_DELTAS:
                self._add(piece, _NAMED_DELTAS[name], _number(chunk, "output_index"))
            case {"response": {"output": list(output)}}:
                self._output = output

    def parts(self) -> list[Any]:
        return self._output or [
            {"type": kind, key: _joined(pieces)} for (kind, key, *_), pieces in self._pieces.items()
        ]

    def _read_choice(self, choice: Any) -> None:
        match choice:
            case {"delta": dict(delta)}:
                index = _number(choice, "index")
                # Some engines send the same reasoning under both names.
                is_doubled = bool(delta.get("reasoning_content"))
                for name, kind in _CHAT_DELTAS.items():
                    if not (is_doubled and name == "reasoning"):
                        self._add(delta.get(name), kind, index)
                calls = delta.get("tool_calls")
                for call in calls if isinstance(calls, list) else ():
                    match call:
                        case {"function": {"arguments": piece}}:
                            self._add(piece, _CALLED, index, _number(call, "index"))
            case {"text": piece}:
                self._add(piece, _SAID, _number(choice, "index"))

    def _add(self, piece: Any, kind: tuple[str, str], *place: int) -> None:
        if piece and isinstance(piece, str):
            self._pieces[*kind, *place].append(piece)


def _number(holder: Chunk, name: str) -> int:
    number = holder.get(name)
    return number if isinstance(number, int) else 0


def _joined(pieces: list[str]) -> str:
    """An event may end between the halves of a surrogate pair."""
    text = "".join(pieces)
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
