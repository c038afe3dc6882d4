"""Chat messages in an order that every chat server accepts."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress

from fastproxy.dialects.request.fields import Json, Target, chat_content, text_part

_SIGNED = "__signed__"
_LONGEST_SIGNATURE = 2**22


class Transcript:
    """Builds chat messages. Later turns never change earlier ones, so prefix caches hit."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._messages: list[Json] = []
        self._after_results: list[Json] = []
        """Messages held back, since nothing may stand between a tool call and its result."""
        self._open_calls: set[str] = set()
        self._continued: dict[int, list[str]] = {}
        """By a message's place, the texts that later turns have added to it."""

    def add_system(self, text: str) -> None:
        messages = self._messages
        if text and len(messages) == 1 and messages[0]["role"] == "system":
            self._continued.setdefault(0, []).extend(("\n\n", text))
        elif text:
            # Many engines' templates refuse a late system turn, or move it to the top.
            is_late = bool(messages) and self._target.is_local
            self._add({"role": "user" if is_late else "system", "content": text})

    def add_user(self, content: list[Json]) -> None:
        self._add({"role": "user", "content": chat_content(content)})

    def add_assistant(self, text: str, calls: list[Json], thoughts: Json) -> None:
        calls = list(map(self._with_its_signature, calls))
        if self._messages and self._messages[-1].get("tool_calls"):  # Their results are to come.
            earlier = self._messages[-1] = thoughts | self._messages[-1]
            earlier["tool_calls"] += calls
            if text:
                self._continued.setdefault(len(self._messages) - 1, []).append(text)
            self._open_calls.update(call["id"] for call in calls)
            return
        self._release()
        message = thoughts | {"role": "assistant", "content": text or (None if calls else "")}
        self._messages.append(message | {"tool_calls": calls} if calls else message)
        self._open_calls = {call["id"] for call in calls}

    def add_result(self, call_id: str, content: list[Json]) -> None:
        """Adds a tool's result. A tool message holds only text, so images follow the results."""
        call_id = call_id.partition(_SIGNED)[0]
        texts = [part for part in content if part["type"] == "text"]
        message = {"role": "tool", "tool_call_id": call_id, "content": chat_content(texts)}
        self._messages.append(message)
        if media := [part for part in content if part["type"] != "text"]:
            self.add_user([text_part(f"Attached to the result of {call_id}:"), *media])
        self._open_calls.discard(call_id)
        if not self._open_calls:
            self._release()

    def messages(self) -> list[Json]:
        self._release()
        while self._continued:
            place, texts = self._continued.popitem()
            message = self._messages[place]
            message["content"] = "".join([message["content"] or "", *texts])
        return self._messages

    def _with_its_signature(self, call: Json) -> Json:
        call_id, _, packed = call["id"].partition(_SIGNED)
        call = call | {"id": call_id}
        if 0 < len(packed) <= _LONGEST_SIGNATURE and not self._target.is_openai:
            with suppress(ValueError):
                signature = urlsafe_b64decode(packed + "==").decode()
                call["extra_content"] = {"google": {"thought_signature": signature}}
        return call

    def _add(self, message: Json) -> None:
        (self._after_results if self._open_calls else self._messages).append(message)

    def _release(self) -> None:
        self._messages += self._after_results
        self._after_results.clear()


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def signed_id(call_id: str, signature: str) -> str:
    """A call id that carries Gemini's thought signature, since every client returns the id."""
    return call_id + _SIGNED + urlsafe_b64encode(signature.encode()).decode().rstrip("=")


def cap_field(target: Target) -> str:
    """The output cap's name: OpenAI's reasoning models refuse the old, Ollama ignores the new."""
    return "max_completion_tokens" if target.is_openai else "max_tokens"
