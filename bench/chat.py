"""Chat requests to send, and the judging of the answers that come back."""

import itertools
import re
from typing import Any

import orjson

MODEL = "chat"
PATH = "/v1/chat/completions"
PATHS = {"chat": PATH, "messages": "/v1/messages", "responses": "/v1/responses"}

# Quotes and line breaks, as in real prompts: JSON parsers are slower on escapes.
PROSE = (
    "The night shift reported that the second pump ran warm for an hour before it settled. "
    'Their note says "check the bearing" and nothing else, so we compared the readings with '
    "those of last week and found the same slow rise after every restart.\n"
)
_TURN_BYTES = 4096
_LINE_END = re.compile(rb"\r?\n")


def request_body(
    size: int, *, model: str = MODEL, stream: bool = False, max_tokens: int = 64, opening: str = ""
) -> bytes:
    """A conversation of about `size` bytes, in turns of at most 8 KB, ending with the user's."""
    turns = size // _TURN_BYTES | 1
    messages = [{"role": "system", "content": f"{opening}You are a concise assistant."}]
    request = {"model": model, "messages": messages, "max_tokens": max_tokens, "stream": stream}

    turn_bytes = (size - len(orjson.dumps(request))) // turns - len('{"role":"user","content":""},')
    length = max(16, turn_bytes * len(PROSE) // len(orjson.dumps(PROSE)[1:-1]))
    text = (PROSE * (length // len(PROSE) + 1))[:length]
    for role in itertools.islice(itertools.cycle(("user", "assistant")), turns):
        messages.append({"role": role, "content": text})
    return orjson.dumps(request)


def plain_failure(body: bytes | bytearray) -> str | None:
    """Why the body of a 2xx answer is no completion, if it is none."""
    try:
        return None if orjson.loads(body)["choices"] else "malformed answer"
    except (ValueError, LookupError, TypeError):
        return "malformed answer"


class StreamJudge:
    """Reads a chat stream, split anywhere, and says whether it was whole."""

    def __init__(self) -> None:
        self.outputs = 0  # events that carried text, reasoning or a tool call
        self.saw_done = False
        self._saw_finish = False
        self._fault: str | None = None
        self._partial_line = b""

    @property
    def failure(self) -> str | None:
        return self._fault or (None if self._saw_finish else "stream without finish")

    def feed(self, data: bytes) -> None:
        *lines, self._partial_line = _LINE_END.split(self._partial_line + data)
        for line in lines:
            if not line.startswith(b"data:"):
                continue
            payload = line.removeprefix(b"data:").strip()
            if payload == b"[DONE]":
                self.saw_done = True
                continue
            try:
                self._read_event(orjson.loads(payload))
            except (ValueError, AttributeError, TypeError):
                self._fault = self._fault or "malformed event"

    def _read_event(self, event: dict[str, Any]) -> None:
        if event.get("error") or event.get("object") == "error":
            self._fault = self._fault or "error event"
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            if any(value for field, value in delta.items() if field != "role"):
                self.outputs += 1
            if choice.get("finish_reason"):
                self._saw_finish = True
