"""Splitting an upstream's stream, and reading what its answer used."""

import json

from fastproxy.dialects.events import MEDIA_EVENTS, MESSAGES_EVENTS, RESPONSES_EVENTS, TEXT_EVENTS
from fastproxy.dialects.reported import MAX_COST_USD, find_usage
from fastproxy.dialects.sse import EventSplitter, read_event, split_events
from fastproxy.dialects.usage import Usage
from tests.fuzz.mutation import cut_up
from tests.fuzz.reference import events_of, is_count, parsed

GRAMMARS = (TEXT_EVENTS, MEDIA_EVENTS, MESSAGES_EVENTS, RESPONSES_EVENTS)


def sse(data):
    expected = events_of(data)
    for pieces in ([data], cut_up(data), [data[at : at + 1] for at in range(len(data[:300]))]):
        splitter = EventSplitter()
        blocks = [splitter.feed(piece) for piece in pieces]
        sent = b"".join(pieces)
        assert b"".join(blocks) + splitter.pending == sent
        found = [event for block in blocks for event in split_events(block)]
        lines = [list(filter(None, event.splitlines())) for event in found]
        assert list(filter(None, lines)) == events_of(sent)
    return [read_event(b"\n".join(lines)) for lines in expected]


def events(data):
    seen = []
    for grammar in GRAMMARS:
        used = Usage()
        for event in split_events(data):
            meaning, chunk = grammar.interpret(event)
            counts = grammar.finishes(chunk), grammar.tokens_said(chunk)
            assert all(map(is_count, counts))
            is_counted = grammar.note_event(event, chunk, used)
            assert type(is_counted) is bool
            seen.append((meaning.name, counts, is_counted))
        seen.append(_figures(used))
    return seen


def usage(data):
    seen = []
    for grammar in GRAMMARS:
        grammar.note_answer(data, used := Usage())
        seen.append(_figures(used))
    try:
        document = parsed(data)
    except (ValueError, RecursionError):
        return seen
    if type(document) is dict and (reported := find_usage(data)) is not None:
        given = document.get("usage")
        assert type(given) is dict, "something else passed for the bill"
        for name in ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens"):
            if type(given.get(name)) is int:
                assert getattr(reported, name) == given[name]
    return seen


def _figures(used):
    whole = used.completed(5)
    counts = [whole.prompt, whole.completion, whole.cached, whole.cache_write, whole.reasoning]
    assert all(map(is_count, counts))
    assert used.cost_usd is None or 0 <= used.cost_usd <= MAX_COST_USD
    figures = [*counts, used.cost_usd, used.stop_reason, used.response_id, *used.seals]
    return json.dumps(figures, ensure_ascii=False).encode()  # They are hashed and stored as UTF-8.
