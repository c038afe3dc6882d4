"""Chat messages in an order that every chat server accepts."""

from dataclasses import dataclass, field

from fastproxy.dialects.reasoning import with_details
from fastproxy.dialects.request.fields import Json, Target, chat_content, text_part
from fastproxy.dialects.tools import SIGNED

_ACKNOWLEDGEMENT = {"role": "assistant", "content": "OK."}
_NO_RESULT = "The tool gave no result."


@dataclass(slots=True)
class AssistantTurn:
    """One assistant turn, which the other dialects may spread over several messages or items."""

    texts: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    details: list[Json] = field(default_factory=list)
    """OpenRouter's `reasoning_details`."""
    thoughts: list[Json] = field(default_factory=list)
    """Signed thinking blocks, on their way to Messages."""
    calls: list[Json] = field(default_factory=list)


class Transcript:
    """Builds chat messages. Later turns never change earlier ones, so prefix caches hit."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._system: list[str] = []
        self._messages: list[Json] = []
        self._turn: AssistantTurn | None = None
        self._results: dict[str, list[Json]] = {}
        """By the id of each of that turn's calls: the parts of its result."""
        self._open_calls: set[str] = set()
        self._after_results: list[Json] = []
        """Messages held back, since nothing may stand between a tool call and its result."""

    def add_system(self, text: str) -> None:
        if text and not (self._messages or self._turn):
            self._system.append(text)
        elif text:
            # Many engines' templates refuse a late system turn, or move it to the top.
            is_refused = self._target.is_local or self._target.habits.is_strict_about_roles
            self._add({"role": "user" if is_refused else "system", "content": text})

    def add_user(self, content: list[Json]) -> None:
        self._add({"role": "user", "content": chat_content(content)})

    def assistant(self) -> AssistantTurn:
        """The turn to add to. It goes on until a result or another role's turn comes."""
        if self._turn is None or self._results or self._after_results:
            self._end_turn()
            self._turn = AssistantTurn()
        return self._turn

    def add_call(self, call_id: str, name: str, arguments: str) -> None:
        self.assistant().calls.append(tool_call(call_id, name, arguments))
        self._open_calls.add(call_id)

    def add_result(self, call_id: str, content: list[Json]) -> None:
        if call_id in self._open_calls or call_id in self._results:
            self._open_calls.discard(call_id)
            self._results.setdefault(call_id, []).extend(content)
        else:  # Its call is long past, or was trimmed away. A tool message would be refused.
            self.add_user([text_part(f"The result of {_shown(call_id)}:"), *content])

    def messages(self) -> list[Json]:
        self._end_turn(is_last=True)
        system = [{"role": "system", "content": "\n\n".join(self._system)}] if self._system else []
        return system + self._messages

    def _add(self, message: Json) -> None:
        if self._open_calls:
            self._after_results.append(message)
            return
        self._end_turn()
        self._append(message)

    def _append(self, message: Json) -> None:
        follows_results = self._messages and self._messages[-1]["role"] == "tool"
        if follows_results and self._target.habits.is_strict_about_roles:
            self._messages.append(_ACKNOWLEDGEMENT)
        self._messages.append(message)

    def _end_turn(self, is_last: bool = False) -> None:
        turn, self._turn = self._turn, None
        if turn is None:
            return
        if (text := "".join(turn.texts)) or turn.calls:
            self._messages.append(self._assistant_message(turn, text))
        attachments: list[Json] = []
        # Engines pair results with calls by position. A tool message holds only text.
        for call in turn.calls if self._results or self._after_results or not is_last else ():
            result = self._results.get(call["id"], [text_part(_NO_RESULT)])
            texts = chat_content([part for part in result if part["type"] == "text"])
            self._messages.append({"role": "tool", "tool_call_id": call["id"], "content": texts})
            if media := [part for part in result if part["type"] != "text"]:
                label = text_part(f"Attached to the result of {_shown(call['id'])}:")
                attachments.append({"role": "user", "content": [label, *media]})
            self._results[call["id"]] = []  # Or calls that share an id would each repeat it.
        for message in (*attachments, *self._after_results):
            self._append(message)
        self._results, self._open_calls, self._after_results = {}, set(), []

    def _assistant_message(self, turn: AssistantTurn, text: str) -> Json:
        message: Json = {"role": "assistant", "content": text or None}
        extras = {"thinking_blocks": turn.thoughts, "tool_calls": turn.calls}
        message |= {name: value for name, value in extras.items() if value}
        return with_details(message, "".join(turn.reasoning), turn.details, self._target)


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _shown(call_id: str) -> str:
    return call_id.partition(SIGNED)[0]
