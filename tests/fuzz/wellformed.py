"""What each dialect's readers may count on in whatever a translation writes."""

import re
from itertools import pairwise

from tests.fuzz.reference import parsed

_MADE_UP = re.compile(rb'(?<=[_-])[0-9a-f]{24}|"created(?:_at)?":\d+')
_EVENT = re.compile(rb"(?:event: ([\w.]+)\n)?data: ([^\r\n]+)")
_BLOCK_OF = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "tool_use",
    "signature_delta": "thinking",
}


def steady(told):
    return _MADE_UP.sub(b"", told)


def check_request(dialect, request):
    roles = [message["role"] for message in request["messages"]]
    if dialect == "chat":
        assert set(roles) <= {"system", "user", "assistant", "tool"}
        return
    assert roles and set(roles) <= {"user", "assistant"}
    assert all(one != other for one, other in pairwise(roles))
    for message in request["messages"]:
        assert message["content"]
        for block in message["content"]:
            assert block["type"] != "text" or block["text"].strip()
            assert block["type"] != "tool_use" or re.fullmatch(r"[\w-]+", block["id"], re.ASCII)


def check_answer(dialect, answer):
    if dialect == "chat":
        calls = answer["choices"][0]["message"].get("tool_calls", [])
        assert all(call["id"] for call in calls)
    elif dialect == "messages":
        calls = [block for block in answer["content"] if block["type"] == "tool_use"]
        assert all(call["id"] and type(call["input"]) is dict for call in calls)
    else:
        assert all(item.get("call_id", True) for item in answer["output"])
        assert all(item["status"] != "in_progress" for item in answer["output"])


def check_stream(dialect, told, is_whole):
    *texts, rest = told.split(b"\n\n")
    assert not rest
    if dialect == "chat" and is_whole:
        assert texts.pop() == b"data: [DONE]"
    events = []
    for text in texts:
        name, data = _EVENT.fullmatch(text).groups(b"")
        events.append(parsed(data))
        assert events[-1].get("type", "") == name.decode()
    {"chat": _chat, "messages": _messages, "responses": _responses}[dialect](events, is_whole)


def _chat(events, is_whole):
    choices = [choice for event in events for choice in event["choices"]]
    assert not choices or choices[0]["delta"]["role"] == "assistant"
    finishes = [at for at, choice in enumerate(choices) if choice["finish_reason"]]
    assert finishes == ([len(choices) - 1] if is_whole else [])
    calls = 0
    for choice in choices:
        for piece in choice["delta"].get("tool_calls", ()):
            assert piece.get("id", True)
            calls += "id" in piece
            assert piece["index"] == calls - 1 >= 0


def _messages(events, is_whole):
    kinds = [event["type"] for event in events]
    assert kinds[:1] in ([], ["message_start"]) and "message_start" not in kinds[1:]
    index, block = -1, None
    for event in events:
        if event["type"] == "content_block_start":
            assert block is None and event["content_block"].get("id", True)
            index, block = index + 1, event["content_block"]["type"]
        elif event["type"] == "content_block_delta":
            assert _BLOCK_OF[event["delta"]["type"]] == block
        elif event["type"] == "content_block_stop":
            assert block is not None
            block = None
        assert event.get("index", index) == index
    assert not is_whole or (block is None and kinds[-2:] == ["message_delta", "message_stop"])


def _responses(events, is_whole):
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    done, item, said = [], None, ""
    for event in events:
        assert event.get("output_index", len(done)) == len(done)
        if event["type"] == "response.output_item.added":
            assert item is None and event["item"].get("call_id", True)
            item, said = event["item"], ""
        elif event["type"] == "response.output_item.done":
            final, item = event["item"], None
            texts = [part["text"] for part in final.get("content", final.get("summary", []))]
            assert said == final.get("arguments", final.get("input", "".join(texts)))
            assert final.get("arguments", True), "a call lost its arguments"
            done.append(final)
        elif "item_id" in event:
            assert event["item_id"] == item["id"]
            said += event.get("delta", "")
    assert not is_whole or (item is None and events[-1]["response"]["output"] == done)
