"""The expected answer to each request token, and how a client classifies what it received."""

import re
from enum import StrEnum
from hashlib import shake_128
from typing import Any

import orjson

from bench.chat import PROSE

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
_MOST_WORDS = 4096

# To the mock, a token is a word or a punctuation mark: in this prose, not the gateway's four bytes.
tokens_of = re.compile(r"\s*(?:\w+|[^\w\s])").findall
_FILLER = tokens_of(f" {PROSE * 100}")[:_MOST_WORDS]


class Outcome(StrEnum):
    WHOLE = "whole"
    REFUSED = "error status"
    BROKEN = "error event"
    GARBLED = "unreadable event"
    """A malformed event passed on from the upstream. SDKs raise on it."""
    CUT = "connection cut"
    LEFT = "client left"
    WRONG = "wrong"
    TRUNCATED = "truncated but looks whole"


def words_for(token: str) -> list[str]:
    digest = shake_128(token.encode()).hexdigest(96)
    return [f"{digest[at * 8 : at * 8 + 8]} " for at in range(4 + int(digest[:2], 16) % 20)]


def prompt_for(token: str) -> str:
    """As long as its usage says, since a gateway has only its length to estimate a charge from."""
    return f"token={token}{''.join(_FILLER[: int(token[:3], 16)])}"


def usage_for(token: str) -> tuple[int, int]:
    """The request's prompt and completion tokens, which identify its ledger row."""
    return len(tokens_of(f"token={token}")) + int(token[:3], 16), len(words_for(token))


def request_body(
    dialect: str, model: str, token: str, stream: bool, end_user: str | None = None
) -> bytes:
    prompt = prompt_for(token)
    body: dict[str, Any] = {"model": model, "stream": stream}
    if end_user:
        body |= {"metadata": {"user_id": end_user}} if dialect == "messages" else {"user": end_user}
    if dialect == "responses":
        return orjson.dumps(body | {"input": prompt, "store": False})
    messages = [{"role": "user", "content": prompt}]
    return orjson.dumps(body | {"messages": messages, "max_tokens": 100})


def classify(
    dialect: str, stream: bool, expected: str, status: int, body: bytes, is_complete: bool
) -> Outcome:
    """The outcome of one response. `is_complete` is whether the HTTP message ended properly."""
    if stream and status == 200:
        try:
            return _classify_stream(dialect, expected, body, is_complete)
        except (LookupError, TypeError, AttributeError):  # Such as another dialect's events.
            return Outcome.WRONG
    if not is_complete:
        return Outcome.CUT
    if status != 200:
        return Outcome.REFUSED
    try:
        text = _whole_text(dialect, orjson.loads(body))
    except (ValueError, LookupError, TypeError):
        return Outcome.WRONG
    return Outcome.WHOLE if text == expected else Outcome.WRONG


def _classify_stream(dialect: str, expected: str, body: bytes, is_complete: bool) -> Outcome:
    """Reads as an SDK does: up to the first event that ends the stream or makes it raise."""
    said, ending = [], None
    *lines, _ = body.split(b"\n")
    for data in (line[5:].strip() for line in lines if line.startswith(b"data:")):
        try:
            event = {"type": "message_stop"} if data == b"[DONE]" else orjson.loads(data)
        except ValueError:
            ending = Outcome.GARBLED
            break
        if "error" in event or event.get("type") in ("error", "response.failed"):
            ending = Outcome.BROKEN
            break
        if event.get("type") in ("message_stop", "response.completed", "response.incomplete"):
            ending = Outcome.WHOLE
            break
        said.append(_delta_text(dialect, event))
    text = "".join(said)
    if not expected.startswith(text):
        return Outcome.WRONG
    if ending is None:
        return Outcome.TRUNCATED if is_complete else Outcome.CUT
    return Outcome.TRUNCATED if ending is Outcome.WHOLE and text != expected else ending


def _whole_text(dialect: str, answer: Any) -> Any:
    if dialect == "chat":
        return answer["choices"][0]["message"]["content"]
    return (answer if dialect == "messages" else answer["output"][0])["content"][0]["text"]


def _delta_text(dialect: str, event: dict[str, Any]) -> str:
    if dialect == "chat":
        return "".join(each["delta"].get("content") or "" for each in event["choices"])
    if event["type"] == "content_block_delta":
        return str(event["delta"]["text"])
    return str(event["delta"]) if event["type"] == "response.output_text.delta" else ""
