"""Checking that an answer is well formed, in the few cases where that is worth reading it all."""

import json
import re

import msgspec

from fastproxy.dialects.answer.events import DONE_EVENT, Grammar, Meaning, object_at, parse_object
from fastproxy.dialects.answer.outline import MAX_DECODED_BYTES, is_too_big_to_decode
from fastproxy.dialects.answer.reported import UNREADABLE
from fastproxy.dialects.answer.sse import split_events
from fastproxy.dialects.endpoints import CHAT, RESPONSES, Endpoint
from fastproxy.gateway.response.writer import JSON

_skim = msgspec.json.Decoder(msgspec.Raw).decode

# Quotes inside JSON strings are escaped, so a model's own text can never pass for a field.
_SOME_TEXT = rb'"\s*+:\s*+"(?: |\\[nrt])*+[^"]'
_chat_output = re.compile(
    rb'"(?:content|refusal|transcript|url|name)%b' % _SOME_TEXT
    + rb'|"content"\s*+:\s*+\[\s*+\{\s*+"(?:type|text)"'
).search
_other_output = re.compile(rb'"(?:text|name)%b' % _SOME_TEXT).search


def is_empty(endpoint: Endpoint, answer: bytes) -> bool:
    """Whether a generated answer, plain or streamed, holds nothing but reasoning or whitespace."""
    if endpoint is not RESPONSES:
        return not (_chat_output(answer) if endpoint is CHAT else _other_output(answer))
    # A Response repeats its request, so it has to be read. A stream's last event holds all of it.
    last = parse_object(answer.rpartition(b"\ndata:")[2]) or {}
    output = (object_at(last, "response") or last).get("output")
    return not (isinstance(output, list) and any(map(_is_output, output)))


def _is_output(item: object) -> bool:
    if not isinstance(item, dict) or item.get("type") == "reasoning":
        return False
    parts = item.get("content")
    if item.get("type") != "message" or not isinstance(parts, list):
        return True
    said = (part.get("text") or part.get("refusal") for part in parts if isinstance(part, dict))
    return any(isinstance(text, str) and text.strip() for text in said)


def is_json(document: bytes) -> bool:
    if len(document) > MAX_DECODED_BYTES:
        return _is_closed(document)
    try:
        _skim(document)
    except UNREADABLE:
        if is_too_big_to_decode(document):
            return _is_closed(document)
        try:
            # Engines written in Python send -Infinity as a logprob.
            json.loads(document.decode("utf-8-sig", errors="replace"))
        except (ValueError, RecursionError):
            return False
    return True


def _is_closed(document: bytes) -> bool:
    return document[-1000:].rstrip().endswith((b"}", b"]"))


def is_valid_stream(stream: bytes, grammar: Grammar) -> bool:
    """False if any event is unreadable. The relay passes the middle on unread."""
    # Nearly every stream reads as one JSON array once its framing is replaced.
    data = [line[5:] for line in stream.splitlines() if line.startswith(b"data:")]
    if data and data[-1].strip() == b"[DONE]":
        data.pop()
    return is_json(b"[%b]" % b",".join(data)) or all(
        grammar.interpret(event)[0] is not Meaning.MALFORMED for event in split_events(stream)
    )


def is_malformed(endpoint: Endpoint, content_type: str, content: bytes) -> bool:
    """True for a proxy's sign-in page, say, or a body cut off by the end of its connection."""
    if not (endpoint.generates_text or content_type.startswith(JSON)):
        return content_type.startswith("text/html")
    # A whole stream under the wrong type is still of use to its client.
    return not (is_json(content) or content.endswith(DONE_EVENT))
