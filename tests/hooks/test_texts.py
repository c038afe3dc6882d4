"""One helper finds every dialect's text, and rewrites nothing else."""

import asyncio
import json
import threading
from types import SimpleNamespace

import pytest

from fastproxy.gateway.response import recorder
from fastproxy.hooks import Hook, documents
from fastproxy.hooks.answers import plain_answer, streamed_answer
from fastproxy.hooks.documents import Document
from fastproxy.hooks.refuse import HookFailure
from fastproxy.hooks.testing import run_hook
from fastproxy.offload import HUGE_BYTES, LARGE_BYTES
from tests.answers import EVENTS, WHOLE, chat_chunk

# Every text is `<role>`, and nothing else has angle brackets.
ARGUMENTS = json.dumps({"to": ["<tool_call>"], "n": 1})
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
CHAT = [
    {"role": "developer", "content": "<system>"},
    {"role": "user", "name": "ann", "Content": "<user>", "content": [{"text": "<user>"}]},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:x"}}]},
    {
        "role": "assistant",
        "reasoning_content": "<reasoning>",
        "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": ARGUMENTS}}],
    },
    {"role": "tool", "tool_call_id": "c", "content": "<tool>"},
]
MESSAGES = [
    {
        "role": "user",
        "content": [{"type": "document", "source": {"type": "text", "data": "<user>"}}],
    },
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "<reasoning>", "signature": "s"},
            {"type": "redacted_thinking", "data": "d"},
            {"type": "tool_use", "id": "c", "name": "f", "input": {"type": {"id": "<tool_call>"}}},
        ],
    },
    {"role": "user", "content": [{"type": "tool_result", "content": [{"text": "<tool>"}, IMAGE]}]},
]
ITEMS = [
    {"role": "assistant", "content": [{"type": "output_text", "text": "<assistant>"}]},
    {"type": "reasoning", "summary": [{"text": "<reasoning>"}], "encrypted_content": "e"},
    {"type": "function_call", "call_id": "c", "name": "f", "arguments": ARGUMENTS},
    {"type": "function_call", "arguments": "<tool_call>"},
    {"type": "function_call_output", "call_id": "c", "output": "<tool>"},
    {"type": "custom_tool_call", "input": "<tool_call>"},
]


class Capitalize(Hook):
    async def on_request(self, request):
        for text in request.texts():
            assert text.value == f"<{text.role}>"
            text.value = text.value.upper()


@pytest.mark.parametrize(
    "body",
    [
        {"messages": CHAT, "tools": [{"function": {"name": "f"}}], "user": "ann"},
        {"system": [{"type": "text", "text": "<system>"}], "messages": MESSAGES},
        {"instructions": "<system>", "input": ITEMS, "text": {"format": {"title": "t"}}},
        {"prompt": ["<user>", "<user>"], "suffix": "<user>"},
        {"prompt": {"id": "p", "variables": {"city": "<user>"}}},
        {"input": [[1, 2], "<user>"], "voice": "alloy"},
        {"query": "<user>", "documents": ["<user>", {"text": "<user>"}]},
    ],
)
def test_each_text_is_found_with_its_role_and_rewritten(body):
    sent = asyncio.run(run_hook(Capitalize(), body)).request.body.decode()
    wanted = json.dumps(body).replace(" ", "")
    for role in ("system", "user", "assistant", "reasoning", "tool_call", "tool"):
        wanted = wanted.replace(f"<{role}>", f"<{role.upper()}>")
    assert sent == wanted


@pytest.mark.parametrize("dialect", WHOLE)
def test_a_stream_is_put_together_as_its_plain_answer(dialect):
    parts = [("thinking", "Hm, so", "s"), ("text", "Voilà"), ("call", "c", "f", {"q": 'a "b"'})]
    whole = WHOLE[dialect](parts)
    events = EVENTS[dialect](whole)
    for answer in (
        plain_answer(json.dumps(whole).encode(), is_json=True),
        streamed_answer(b"".join(events), is_truncated=False),
        streamed_answer(b"".join(events)[:-9], is_truncated=True),
    ):
        found = sorted((text.role, text.value) for text in answer.texts())
        assert found == [("assistant", "Voilà"), ("reasoning", "Hm, so"), ("tool_call", 'a "b"')]


def test_texts_follow_a_change_to_the_json():
    class Prefacing(Hook):
        async def on_request(self, request):
            assert request.text == "Hello"
            request.json["messages"].insert(0, {"role": "system", "content": "Be kind"})
            request.texts()[0].value += "!"

    assert asyncio.run(run_hook(Prefacing(), "Hello")).request.text == "Be kind!\nHello"


def test_a_streams_copy_ends_at_its_limit_and_the_stream_goes_on(monkeypatch):
    monkeypatch.setattr(recorder, "MAX_COPIED_BYTES", 4)
    copy, sent, reserved = recorder.StreamCopy(), [], []
    send = copy.recording(sent.append, SimpleNamespace(reserve=reserved.append))
    for piece in (b"abc", b"de", b"f"):
        send(piece)
    assert (copy.ended_by(b"!"), copy.is_cut, reserved, len(sent)) == (b"abc!", True, [3], 3)


def test_odd_events_are_passed_over_and_split_characters_are_joined():
    odd = [b"[]", b'{"choices":[1,{"delta":{"content":[],"tool_calls":7}}]}', b'{"index":[]}', b"{"]
    halves = [b'{"choices":[{"delta":{"content":"\\%b"}}]}' % each for each in (b"ud83d", b"ude00")]
    events = b"".join(b"data: %b\n\n" % each for each in (*odd, *halves))
    assert streamed_answer(chat_chunk(content="Hi ") + events, False).text == "Hi 😀"


def test_a_body_is_decoded_only_for_a_hook_that_reads_it_and_a_large_one_off_the_loop(monkeypatch):
    threads, decode = [], documents.decode_in_steps

    def watched(raw):
        threads.append(threading.current_thread())
        return decode(raw)

    class Blind(Hook):
        async def on_request(self, request):
            request.state["endpoint"] = request.endpoint

    class Appending(Hook):
        async def on_request(self, request):
            request.texts()[0].value += "!"

    monkeypatch.setattr(documents, "decode_in_steps", watched)
    asyncio.run(run_hook(Blind(), "Hello"))
    assert threads == []
    assert asyncio.run(run_hook(Appending(), "é" * HUGE_BYTES)).request.text.endswith("éé!")
    assert threads and threading.current_thread() not in threads
    with pytest.raises(HookFailure, match="reads_body"):
        Document(json.dumps({"input": "x" * LARGE_BYTES}).encode()).texts()
