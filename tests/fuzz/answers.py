"""Splitting an upstream's stream, and reading what its answer used."""

import json

from fastproxy.dialects.answer.events import Meaning
from fastproxy.dialects.answer.failures import nested_error, status_of
from fastproxy.dialects.answer.reported import MAX_COST_USD
from fastproxy.dialects.answer.sse import EventSplitter, read_event, split_events
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.answer.usage_search import find_usage
from fastproxy.dialects.chat.events import MEDIA_EVENTS, TEXT_EVENTS
from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.messages.events import MESSAGES_EVENTS
from fastproxy.dialects.responses.events import RESPONSES_EVENTS
from tests.fuzz.mutation import cut_up
from tests.fuzz.reference import events_of, further_down, is_count, parsed

GRAMMARS = (TEXT_EVENTS, MEDIA_EVENTS, MESSAGES_EVENTS, RESPONSES_EVENTS)


def sse(data):
    for pieces in ([data], cut_up(data), [data[at : at + 1] for at in range(len(data[:300]))]):
        splitter = EventSplitter()
        blocks = [splitter.feed(piece) for piece in pieces]
        sent = b"".join(pieces)
        assert b"".join(blocks) + splitter.pending == sent
        found = [event for block in blocks for event in split_events(block)]
        lines = [list(filter(None, event.splitlines())) for event in found]
        # The splitter waits to see whether a line feed belongs to that last carriage return.
        whole = sent[:-1] if sent.endswith(b"\n\r") else sent
        assert list(filter(None, lines)) == events_of(whole)
    return [read_event(b"\n".join(lines)) for lines in events_of(data)]


def events(data):
    seen = []
    for grammar in GRAMMARS:
        used = Usage()
        for event in split_events(data):
            meaning, chunk = grammar.interpret(event)
            counts = grammar.finishes(chunk), grammar.tokens_said(chunk)
            assert all(map(is_count, counts))
            is_counted = further_down(grammar.note_event, event, chunk, used)
            assert type(is_counted) is bool
            if meaning is Meaning.ERROR:
                seen.append(_retold(read_event(event)[1]))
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


def _retold(error):
    status = status_of(nested_error(error))
    assert 400 <= status < 600
    told = []
    for dialect, grammar in (("chat", TEXT_EVENTS), ("messages", MESSAGES_EVENTS)):
        assert parsed(DIALECTS[dialect].translated_error(status, error))["error"]["message"]
        told.append(DIALECTS[dialect].error_event(error, b""))
        assert [grammar.interpret(event)[0] for event in split_events(told[-1])] == [Meaning.ERROR]
    return told


def _figures(used):
    whole = used.completed(5)
    counts = [whole.prompt, whole.completion, whole.cached, whole.cache_write, whole.reasoning]
    assert all(map(is_count, counts))
    assert used.cost_usd is None or 0 <= used.cost_usd <= MAX_COST_USD
    figures = [*counts, used.cost_usd, used.stop_reason, used.response_id]
    return json.dumps(figures, ensure_ascii=False).encode()  # They are stored as UTF-8.
