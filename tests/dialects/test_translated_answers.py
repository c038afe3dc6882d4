"""A translated stream says what the translated plain answer says."""

import json
import random

import pytest

from fastproxy.config.vendors.table import UNKNOWN, VENDORS
from fastproxy.dialects.answer.sse import EventSplitter
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.chat.events import TEXT_EVENTS
from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.messages.events import MESSAGES_EVENTS
from fastproxy.dialects.request.fields import Target
from fastproxy.dialects.translation import StreamTranslator, translate
from tests.answers import EVENTS, WHOLE, assemble, chat_chunk, chat_events, chat_whole

ANY_PROVIDER = Target(habits=UNKNOWN.habits)
GRAMMARS = {"chat": TEXT_EVENTS, "messages": MESSAGES_EVENTS}
USAGE = Usage(prompt=100, completion=7, cached=60, cache_write=10)
WORDS = ["a", " ", "你好", "\u2028", "\n\n", '"', "\\", "data: {", "[DONE]", "🙂", '"usage":{']
LENGTH = {"chat": "length", "messages": "max_tokens"}


def translation(caller, upstream, **fields):
    request = {"messages": [{"role": "user", "content": "Hi"}], "input": "Hi", **fields}
    return translate(request, DIALECTS[caller], DIALECTS[upstream], ANY_PROVIDER, with_usage=True)


def streamed(caller, upstream, pieces, **fields):
    translator = StreamTranslator(translation(caller, upstream, **fields), GRAMMARS[upstream])
    splitter = EventSplitter()
    for piece in pieces:
        assert translator.feed(splitter.feed(piece)) is None
    translator.end(USAGE)
    return assemble(caller, translator.take())


def comparable(value):
    """The answer without the fields that are generated anew each time."""
    if isinstance(value, list):
        return list(map(comparable, value))
    if not isinstance(value, dict):
        return value
    fresh = (
        ("created_at",) if value.get("type") in ("tool_use", "function") else ("id", "created_at")
    )
    return {name: comparable(inner) for name, inner in value.items() if name not in fresh}


def some_text(rng):
    return "".join(rng.choices(WORDS, k=rng.randint(1, 6)))


def cut_up(rng, whole, most=4):
    cuts = sorted(rng.choices(range(len(whole) + 1), k=rng.randint(0, most)))
    pieces = (whole[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    return [piece for piece in pieces if piece]


def some_parts(rng, upstream):
    def thought():
        return ("thinking", some_text(rng), f"sig{rng.random()}")

    parts = [thought(), ("text", some_text(rng))]
    for number in range(3):
        given = rng.choice([{}, {"q": some_text(rng), "n": [1, {"z": None}]}])
        parts.append(("call", f"call_{number}", rng.choice(["find", "read"]), given))
    if upstream == "messages":
        parts += [thought(), ("thinking", "", "bare"), ("redacted", "opaque"), ("text", "more")]
        rng.shuffle(parts)
    return [part for part in parts if rng.random() < 0.6]


def with_calls_as_some_server_sends_them(rng, whole):
    (choice,) = whole["choices"]
    rest = choice | {"message": choice["message"] | {"tool_calls": []}}
    events = chat_events(whole | {"choices": [rest]}, lambda text: cut_up(rng, text))
    style = rng.choice(["in turn", "interleaved", "no index", "one index", "name repeated"])
    queues = []
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        name, arguments = call["function"].values()
        pieces = [] if arguments == "{}" and rng.random() < 0.5 else cut_up(rng, arguments)
        if style == "no index":
            queues.append([call | {"function": {"name": name, "arguments": "".join(pieces)}}])
            continue
        at = {"index": 0 if style == "one index" else index}
        again = {"name": name} if style == "name repeated" else {}
        later = [at | {"function": again | {"arguments": piece}} for piece in pieces]
        queues.append([call | at | {"function": {"name": name}}, *later])
    order = [queue for queue in queues for _ in queue[1:]]
    rng.shuffle(order)
    if style == "interleaved":
        deltas = [queue.pop(0) for queue in queues + order]
    else:
        deltas = [piece for queue in queues for piece in queue]
    return (
        events[:-3]
        + [chat_chunk(tool_calls=each) for each in cut_up(rng, deltas, 20)]
        + events[-3:]
    )


def respelt(rng, event):
    if rng.random() < 0.3:
        event = event.replace(b"data: ", b"data:", 1)
    return rng.choice([b"", b"", b"", b": ping\n\n", b": data: {\n"]) + event


@pytest.mark.parametrize(
    ("upstream", "caller"),
    [("chat", "messages"), ("messages", "chat"), ("chat", "responses"), ("messages", "responses")],
)
def test_a_stream_cut_at_random_bytes_assembles_to_the_plain_answer(upstream, caller):
    for seed in range(400):
        rng = random.Random(seed)
        whole = WHOLE[upstream](some_parts(rng, upstream), rng.choice([None, LENGTH[upstream]]))
        if upstream == "chat":
            events = with_calls_as_some_server_sends_them(rng, whole)
        else:
            events = EVENTS[upstream](whole, lambda text, rng=rng: cut_up(rng, text))
        raw = b"".join(respelt(rng, event) for event in events)
        raw = raw.replace(b"\n", rng.choice([b"\n", b"\n", b"\r\n"]))

        assembled = streamed(caller, upstream, cut_up(rng, raw, 40))

        plain = translation(caller, upstream).whole_answer(json.dumps(whole).encode(), USAGE)
        expected = {name: json.loads(plain)[name] for name in assembled}
        assert comparable(assembled) == comparable(expected), seed


def piece(arguments, name=None, **fields):
    return chat_chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def test_calls_with_neither_index_nor_id_are_told_apart():
    events = [piece("", "a"), piece("{}", "b"), piece('{"x":1}', "b", id=""), chat_chunk("stop")]
    message = streamed("messages", "chat", events)
    calls = [(block["name"], block["input"]) for block in message["content"]]
    assert calls == [("a", {}), ("b", {}), ("b", {"x": 1})]
    assert len({block["id"] for block in message["content"]}) == 3
    assert message["stop_reason"] == "tool_use"


def test_what_is_said_in_the_middle_of_a_call_follows_it():
    aside = [chat_chunk(reasoning_content="hm"), chat_chunk(content="so")]
    events = [piece('{"x"', "a", index=0, id="1"), *aside, piece(":1}", index=0)]
    call, thought, text = streamed("messages", "chat", events)["content"]
    assert (call["input"], thought["thinking"], text["text"]) == ({"x": 1}, "hm", "so")


def test_a_custom_tool_in_a_namespace_gets_its_free_text():
    tools = [{"type": "namespace", "name": "fs", "tools": [{"type": "custom", "name": "patch"}]}]
    events = chat_events(chat_whole([("call", "1", "fs__patch", {"input": "+ a\n"})]))
    (item,) = streamed("responses", "chat", events, tools=tools)["output"]
    wanted = {"type": "custom_tool_call", "namespace": "fs", "name": "patch", "input": "+ a\n"}
    assert wanted.items() <= item.items()


@pytest.mark.parametrize("caller", ["messages", "responses"])
@pytest.mark.parametrize("streams", [False, True])
def test_geminis_thought_signature_comes_back_with_its_call(caller, streams):
    whole = chat_whole([("call", "call_1", "find", {})])
    (call,) = whole["choices"][0]["message"]["tool_calls"]
    call["extra_content"] = {"google": {"thought_signature": "c2ln+/=="}}
    if streams:
        answer = streamed(caller, "chat", chat_events(whole))
    else:
        plain = translation(caller, "chat").whole_answer(json.dumps(whole).encode(), USAGE)
        answer = json.loads(plain)
    if caller == "messages":
        result = {"type": "tool_result", "tool_use_id": answer["content"][0]["id"]}
        turns = {"messages": [answer, {"role": "user", "content": [result]}]}
    else:
        result = {"type": "function_call_output", "call_id": answer["output"][0]["call_id"]}
        turns = {"input": [*answer["output"], result]}

    asked, answered = translation(caller, "chat", **turns).request["messages"]
    assert (asked["tool_calls"], answered["tool_call_id"]) == ([call], "call_1")
    elsewhere = translate(
        turns, DIALECTS[caller], DIALECTS["chat"], Target(habits=VENDORS["openai"].habits), False
    ).request
    assert elsewhere["messages"][0]["tool_calls"][0].keys() == {"id", "type", "function"}
