"""Telling an answer from rubbish, for the few cases in which that is worth reading all of it."""

import json

import msgspec

from fastproxy.dialects.events import Grammar, Meaning
from fastproxy.dialects.reported import UNREADABLE
from fastproxy.dialects.sse import split_events

_skim = msgspec.json.Decoder(msgspec.Raw).decode


def is_json(document: bytes) -> bool:
    try:
        _skim(document)
    except UNREADABLE:
        try:
            # Engines written in Python send -Infinity as a logprob.
            json.loads(document.decode("utf-8-sig", errors="replace"))
        except (ValueError, RecursionError):
            return False
    return True


def is_sound_stream(stream: bytes, grammar: Grammar) -> bool:
    """False if any event is unreadable. The relay passes the middle on unread."""
    # Nearly every stream reads as one JSON array once its framing is replaced.
    data = [line[5:] for line in stream.splitlines() if line.startswith(b"data:")]
    if data and data[-1].strip() == b"[DONE]":
        data.pop()
    return is_json(b"[%b]" % b",".join(data)) or all(
        grammar.interpret(event)[0] is not Meaning.RUBBISH for event in split_events(stream)
    )
