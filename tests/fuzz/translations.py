"""Translating requests, plain answers and streams."""

from contextlib import suppress

import msgspec

from fastproxy.config.vendors.table import VENDORS
from fastproxy.dialects.answer.sse import EventSplitter
from fastproxy.dialects.answer.turn import Untranslatable
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.chat.events import TEXT_EVENTS
from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.messages.events import MESSAGES_EVENTS
from fastproxy.dialects.request.fields import Target
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.translation import StreamTranslator, translate
from fastproxy.errors import Refusal
from tests.fuzz.mutation import cut_up
from tests.fuzz.reference import are_equal, further_down, parsed, room_to_recurse
from tests.fuzz.wellformed import check_answer, check_request, check_stream, steady

WAYS = [
    ("chat", "messages"),
    ("messages", "chat"),
    ("responses", "chat"),
    ("responses", "messages"),
]
_GRAMMARS = {"chat": TEXT_EVENTS, "messages": MESSAGES_EVENTS}
_HABITS = [vendor.habits for vendor in VENDORS.values()]
_USAGE = Usage(9, 4, 3, 1)


def translation_of(caller, upstream):
    request = {"messages": [{"role": "user", "content": "Hi"}], "input": "Hi"}
    if caller == "responses":
        request["tools"] = [{"type": "custom", "name": "f"}]
    return translate(request, DIALECTS[caller], DIALECTS[upstream], Target(), with_usage=True)


def requests(data):
    seen = []
    for caller, upstream in WAYS:
        with suppress(Refusal):
            body = JsonBody(data)
            request = {name: body.get(name) for name in body.names()}
            target = Target(len(data) % 3 == 0, _HABITS[len(data) % len(_HABITS)])
            translation = translate(
                request, DIALECTS[caller], DIALECTS[upstream], target, with_usage=True
            )
            with room_to_recurse():
                sent = msgspec.json.encode(translation.request)
                fresh = {name: msgspec.json.decode(raw) for name, raw in body.fields.items()}
            assert are_equal(request, fresh), "the next backend would get another request"
            check_request(upstream, parsed(sent))
            translator = StreamTranslator(translation, _GRAMMARS[upstream])
            further_down(translator.end, _USAGE)  # A Response repeats parts of its request.
            seen.append((sent, translation.dropped, steady(translator.take())))
    return seen


def answers(data):
    seen = []
    for caller, upstream in WAYS:
        with suppress(Untranslatable):
            told = translation_of(caller, upstream).whole_answer(data, _USAGE)
            check_answer(caller, parsed(told))
            seen.append(steady(told))
    return seen


def streams(data):
    seen = []
    for caller, upstream in WAYS:
        told, ending = _streamed(caller, upstream, [data])
        again, its_ending = _streamed(caller, upstream, cut_up(data))
        assert (steady(told), ending) == (steady(again), its_ending)
        check_stream(caller, told, is_whole=ending == "whole")
        seen.append((steady(told), ending))
    return seen


def _streamed(caller, upstream, pieces):
    translator = StreamTranslator(translation_of(caller, upstream), _GRAMMARS[upstream])
    splitter = EventSplitter()
    try:
        for piece in pieces:
            if translator.feed(splitter.feed(piece)) is not None:
                return translator.take(), "error"
    except Untranslatable:
        return translator.take(), "untranslatable"
    translator.end(_USAGE)  # The relay expects no error here.
    return translator.take(), "whole"
