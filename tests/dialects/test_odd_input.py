"""What fuzzing found."""

import json
import sys
from contextlib import suppress

import msgspec
import pytest

from fastproxy.dialects.answer.sse import EventSplitter, read_event
from fastproxy.dialects.answer.turn import Untranslatable
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.chat.events import TEXT_EVENTS
from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.messages.events import MESSAGES_EVENTS
from fastproxy.dialects.request.fields import Target
from fastproxy.dialects.request.formbody import FormBody
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prompt import conversation_hash, estimate_prompt_tokens
from fastproxy.dialects.request.texts import last_user_text, needed_capabilities
from fastproxy.dialects.responses.events import RESPONSES_EVENTS
from fastproxy.dialects.signatures import UNSIGNED, find_signatures, without_signatures
from fastproxy.dialects.translation import StreamTranslator, translate
from fastproxy.errors import Refusal
from tests.fuzz.reference import further_down

CALL = b'data: {"content_block":{"type":"tool_use","name":"f","input":%b}}\n\n'


def deepest(read, template):
    """What `read` makes of the template with as much nesting in it as it will take."""
    for depth in range(sys.getrecursionlimit(), 0, -1):
        with suppress(Refusal, RecursionError):
            return read(template % (b"[" * depth + b"]" * depth))


def with_messages_read(data):
    body = JsonBody(data)
    body.get("messages")
    return body


def bridged(**fields):
    return translate(
        {"input": "Hi", **fields},
        DIALECTS["responses"],
        DIALECTS["messages"],
        Target(),
        with_usage=True,
    )


def test_a_tool_result_may_hold_what_is_not_a_part():
    result = {"type": "tool_result", "content": ["a", None, {"type": "image"}]}
    turns = [{"role": "user", "content": "Hi"}, {"role": "user", "content": [result]}]
    body = JsonBody(json.dumps({"messages": turns}).encode())
    assert needed_capabilities(body) == {"vision"}
    assert last_user_text(body, 1) == "Hi"


def test_half_a_surrogate_pair_is_counted():
    _, chunk = TEXT_EVENTS.interpret(b'data: {"choices":[{"text":"abcd\\ud83d"}]}\n\n')
    assert TEXT_EVENTS.tokens_said(chunk) == 2


def test_a_response_id_that_could_not_be_stored_is_not_kept():
    usage = Usage()
    RESPONSES_EVENTS.note_answer(b'{"id":"\\ud83d","usage":{"output_tokens":3}}', usage)
    assert (usage.response_id, usage.completion) == (None, 3)


def test_an_event_may_end_in_mixed_line_endings():
    splitter = EventSplitter()
    assert splitter.feed(b"data: 1\n\rdata: 2\r\n\r") == b"data: 1\n\r"
    assert splitter.feed(b"\n") == b"data: 2\r\n\r\n"


@pytest.mark.parametrize("lead", [b"", b"\n", b"\r\n"])
def test_a_byte_order_mark_is_skipped_wherever_the_stream_was_cut(lead):
    assert read_event(lead + b"\xef\xbb\xbfdata: 1\n\n") == (b"", b"1")


def test_a_forms_names_keep_their_order():
    part = b'--b\r\nContent-Disposition: form-data; name="%c"\r\n\r\n\r\n'
    form = b"".join(part % name for name in b"zaqbzwc") + b"--b--"
    assert "".join(FormBody(form, "multipart/form-data; boundary=b").names()) == "zaqbwc"


def test_a_request_that_was_only_just_readable_still_gives_its_facts():
    template = b'{"messages":[{"role":"user","content":[{"text":"Hi"},{"type":%b}]}]}'
    body = deepest(with_messages_read, template)
    plain = JsonBody(b'{"messages":[{"role":"user","content":"Hi"}]}')
    assert further_down(estimate_prompt_tokens, body) == 1
    assert further_down(needed_capabilities, body) == set()
    if sys.version_info < (3, 12):  # Since then, Python's frames take nothing from C's allowance.
        assert further_down(conversation_hash, body) == conversation_hash(plain)
        assert further_down(body.in_full, "messages") is msgspec.UNSET
    assert further_down(body.canonical, ()) == [b'{"messages":%b}' % bytes(body.fields["messages"])]


def test_a_deeply_nested_signature_is_no_signature():
    template = b'{"messages":[{"content":[{"type":"thinking","signature":%b}]}]}'
    body = deepest(with_messages_read, template)
    assert further_down(find_signatures, body, DIALECTS["messages"]) == ([UNSIGNED], UNSIGNED)
    if sys.version_info < (3, 12):
        with pytest.raises(Refusal, match="less deeply nested"):
            further_down(without_signatures, body, DIALECTS["messages"], lambda _: True)


def test_deeply_nested_usage_is_not_a_bill():
    chunk, usage = deepest(json.loads, b'{"type":"message_delta","usage":%b}'), Usage()
    assert further_down(MESSAGES_EVENTS.note_event, b"", chunk, usage) is False
    assert usage.completion is None


def test_a_deeply_nested_error_is_passed_on_as_text():
    body = b'{"error":{"detail":%b}}' % (b"[" * 300 + b"]" * 300)
    event = json.loads(DIALECTS["chat"].error_event(body, b"").removeprefix(b"data: "))
    assert event == {"error": {"message": body.decode(), "type": "api_error"}}


def test_a_response_can_repeat_whatever_its_request_was_allowed():
    translation = deepest(lambda data: bridged(metadata=json.loads(data)), b'{"a":%b}')
    translator = StreamTranslator(translation, MESSAGES_EVENTS)
    further_down(translator.end, Usage())
    assert translator.take().count(b'"metadata":{"a":[[[') == 3


def test_a_tool_call_without_an_id_is_given_one():
    whole = bridged().whole_answer(b'{"content":[{"type":"tool_use","name":"f"}]}', Usage())
    assert json.loads(whole)["output"][0]["call_id"].startswith("call_")
    translator = StreamTranslator(bridged(), MESSAGES_EVENTS)
    translator.feed(CALL % b"{}")
    assert b'"call_id":"call_' in translator.take()


@pytest.mark.parametrize(
    "stream",
    [
        CALL % b"{}" + b'data: {"delta":{"text":"a"}}\n\n',
        CALL % b"{}" + b'data: {"delta":{"thinking":"a"}}\n\n',
        CALL % b'{"a":"\xff"}',
    ],
)
def test_a_broken_tool_call_is_untranslatable_at_once(stream):
    with pytest.raises(Untranslatable):
        StreamTranslator(bridged(), MESSAGES_EVENTS).feed(stream)
