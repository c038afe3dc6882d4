import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastproxy.dialects.answer.events import Meaning
from fastproxy.dialects.answer.sse import EventSplitter, read_event, split_events
from fastproxy.dialects.chat.events import TEXT_EVENTS

LINES = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=8)


@given(
    st.lists(st.lists(LINES, min_size=1, max_size=3), max_size=6),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.data(),
)
def test_events_come_out_whole_wherever_the_stream_is_cut(events, newline, data):
    stream = "".join(
        "".join(f"data: {line}{newline}" for line in lines) + newline for lines in events
    ).encode()
    cuts = sorted(data.draw(st.sets(st.integers(0, len(stream)))))
    splitter = EventSplitter()
    blocks = [splitter.feed(stream[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    assert b"".join(blocks) == stream
    found = [read_event(event)[1].decode() for block in blocks for event in split_events(block)]
    assert found == ["\n".join(lines) for lines in events]


@pytest.mark.parametrize(
    ("event", "meaning"),
    [
        (b": OPENROUTER PROCESSING", Meaning.NOTHING),
        (b'data: {"choices":[],"prompt_filter_results":[]}', Meaning.PREAMBLE),
        (b'data: {"choices":[{"delta":{"role":"assistant","content":""}}]}', Meaning.PREAMBLE),
        (b'data: {"choices":[{"delta":{"tool_calls":[]},"finish_reason":""}]}', Meaning.PREAMBLE),
        (b'data:{"choices":[{"delta":{"reasoning_content":"Hm"}}]}', Meaning.OUTPUT),
        (b'data: {"choices":[{"text":"a","logprobs":[-Infinity]}],"error":null}', Meaning.OUTPUT),
        (b'data: {"choices":[{"delta":{"content":"\\"finish_reason\\":\\"x"}}]}', Meaning.OUTPUT),
        (b'data: {"choices":[{"delta":{}, "finish_reason" : "length"}]}', Meaning.FINISH),
        (b"data: [DONE]", Meaning.DONE),
        (b'data: {"error":{"message":"boom"}}', Meaning.ERROR),
        (b'data: {"object":"error","message":"boom"}', Meaning.ERROR),
        (b'error: {"code":500,"message":"boom"}', Meaning.ERROR),
        (b"event: error\ndata: boom", Meaning.ERROR),
        (b"data: <html>", Meaning.MALFORMED),
    ],
)
def test_the_meaning_of_an_event(event, meaning):
    assert TEXT_EVENTS.interpret(event + b"\n\n")[0] is meaning
    assert bool(TEXT_EVENTS.may_finish(event)) == (meaning is Meaning.FINISH)
