"""What a request becomes in another dialect, and that a malformed one is only ever refused."""

import copy
import json
import random

import pytest

from fastproxy.config.vendors.table import VENDORS
from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.request.fields import Target
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prompt import conversation_hash, estimate_prompt_tokens
from fastproxy.dialects.request.texts import last_user_text, needed_capabilities
from fastproxy.dialects.signatures import find_signatures, without_signatures
from fastproxy.dialects.translation import translate
from fastproxy.errors import Refusal

OPENAI = VENDORS["openai"].habits
PNG = "data:image/png;base64,AAAA"
SOURCE = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
SCHEMA = {"type": "object", "properties": {"z": {}, "a": {}}, "additionalProperties": False}
THOUGHT = {"type": "thinking", "thinking": "hm", "signature": "sig"}
CALL = {"id": "t1", "type": "function", "function": {"name": "f", "arguments": '{"a":1}'}}
USE = {"type": "tool_use", "id": "t1", "name": "f", "input": {"a": 1}}
HI = {"role": "user", "content": "Hi"}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def turn(role, *content):
    return {"role": role, "content": list(content)}


def result(call_id, *content):
    return {"type": "tool_result", "tool_use_id": call_id, "content": list(content)}


IMAGE = {"type": "image", "source": SOURCE}
IMAGE_URL = {"type": "image_url", "image_url": {"url": PNG}}
REQUESTS = {
    "chat": {
        "messages": [
            {"role": "developer", "content": "Be brief"},
            turn("user", text("Look"), IMAGE_URL),
            {"role": "assistant", "tool_calls": [CALL], "thinking_blocks": [THOUGHT]},
            {"role": "tool", "tool_call_id": "t1", "content": "done"},
            HI,
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "parallel_tool_calls": False,
        "response_format": {"type": "json_schema", "json_schema": {"name": "r", "schema": SCHEMA}},
        "reasoning_effort": "minimal",
        "max_completion_tokens": 50,
        "stop": "END",
        "temperature": 0,
    },
    "messages": {
        "system": [text("Be brief")],
        "messages": [
            turn("user", text("Look"), IMAGE),
            turn("assistant", THOUGHT, USE),
            turn("user", result("t1", text("done")), text("Hi")),
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "max_tokens": 50,
        "stop_sequences": ["END"],
        "temperature": 0,
    },
    "responses": {
        "instructions": "Be brief",
        "input": [
            turn("user", text("Look", "input_text"), {"type": "input_image", "image_url": PNG}),
            {
                "type": "reasoning",
                "summary": [text("hm", "summary_text")],
                "encrypted_content": "fastproxy-signed:sig",
            },
            {"type": "function_call", "call_id": "t1", "name": "f", "arguments": '{"a":1}'},
            {"type": "function_call_output", "call_id": "t1", "output": "done"},
            HI,
        ],
        "tools": [{"type": "function", "name": "f", "parameters": SCHEMA}],
        "tool_choice": {"type": "function", "name": "f"},
        "parallel_tool_calls": False,
        "text": {"format": {"type": "json_schema", "name": "r", "schema": SCHEMA}},
        "reasoning": {"effort": "low"},
        "max_output_tokens": 50,
        "temperature": 0,
    },
}
ROUTES = [
    ("chat", "messages"),
    ("messages", "chat"),
    ("responses", "chat"),
    ("responses", "messages"),
]


def translated(request, source, destination, **target):
    return translate(
        request, DIALECTS[source], DIALECTS[destination], Target(**target), False
    ).request


def without(request, *names):
    return {name: value for name, value in request.items() if name not in names}


def test_images_tools_thinking_and_schemas_reach_messages():
    assert translated(REQUESTS["chat"], "chat", "messages") == REQUESTS["messages"]
    bridged = translated(REQUESTS["responses"], "responses", "messages")
    assert bridged == without(REQUESTS["messages"], "stop_sequences")


@pytest.mark.parametrize("source", ["messages", "responses"])
def test_images_tools_and_schemas_reach_chat(source):
    chat = translated(REQUESTS[source], source, "chat", habits=OPENAI)
    assert chat["messages"] == [
        {"role": "system", "content": "Be brief"},
        turn("user", text("Look"), IMAGE_URL),
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        *REQUESTS["chat"]["messages"][3:],
    ]
    for name in ("tools", "tool_choice", "parallel_tool_calls", "max_completion_tokens"):
        assert chat[name] == REQUESTS["chat"][name]
    assert list(chat["response_format"]["json_schema"]["schema"]["properties"]) == ["z", "a"]
    assert chat["reasoning_effort"] == "low"


def test_nothing_stands_between_calls_and_their_results():
    messages = [
        HI,
        turn("assistant", text("First"), USE),
        turn("assistant", USE | {"id": "t2"}),
        turn("user", result("t1", IMAGE), result("t2")),
    ]
    _, asked, *rest = translated({"messages": messages}, "messages", "chat")["messages"]
    assert (asked["content"], [c["id"] for c in asked["tool_calls"]]) == ("First", ["t1", "t2"])
    assert [each["role"] for each in rest] == ["tool", "tool", "user"]
    assert rest[-1]["content"][-1] == IMAGE_URL


@pytest.mark.parametrize(
    ("source", "destination", "fields"),
    [
        ("chat", "messages", {"n": 2}),
        ("chat", "messages", {"temperature": 1.5}),
        ("chat", "messages", {"stop": ["\n"]}),
        ("chat", "messages", {"messages": [{"role": "system", "content": "Alone"}]}),
        ("messages", "chat", {"tools": [{"type": "web_search_20250305", "name": "f"}]}),
        ("messages", "chat", {"stop_sequences": list("abcde")}),
        ("messages", "chat", {"messages": [HI, turn("assistant", text("Well,"))]}),
        ("responses", "chat", {"store": True}),
        ("responses", "chat", {"input": [{"type": "item_reference", "id": "msg_1"}]}),
    ],
)
def test_what_would_change_its_meaning_is_refused_by_name(source, destination, fields):
    with pytest.raises(Refusal) as raised:
        translated(REQUESTS[source] | fields, source, destination, habits=OPENAI)
    assert (raised.value.code, raised.value.param) == ("untranslatable", *fields)


def test_a_zero_is_a_value_and_its_loss_is_told():
    request = {"messages": [HI], "seed": 0, "store": False, "metadata": {}, "prediction": None}
    assert translate(request, DIALECTS["chat"], DIALECTS["messages"], Target(), False).dropped == [
        "seed"
    ]


JUNK = [
    None,
    True,
    0,
    -1,
    1.5,
    10**30,
    "",
    " ",
    "{",
    "[1]",
    [],
    [[]],
    [None],
    [{}],
    {},
    {"type": []},
]
KINDS = """text image image_url file document tool_use tool_result thinking redacted_thinking
    refusal reasoning message function_call custom_tool_call custom_tool_call_output input_file
    namespace custom json_object enabled url system assistant tool user""".split()  # noqa: SIM905


def places(value):
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    for key, each in inner:
        yield value, key
        if isinstance(each, dict | list):
            yield from places(each)


@pytest.mark.parametrize(("source", "destination"), ROUTES)
def test_a_malformed_request_is_refused_or_translated_and_never_crashes(source, destination):
    rng, refused, runs = random.Random(7), 0, 1500
    every = [place for request in REQUESTS.values() for place in places(request)]
    names = [key for _, key in every if isinstance(key, str)] + ["thinking", "cache_control"]
    values = [holder[key] for holder, key in every]
    for _ in range(runs):
        request = json.loads(json.dumps(REQUESTS[source]))
        for holder, key in rng.sample(list(places(request)), rng.randint(1, 3)):
            if isinstance(holder, dict) and rng.random() < 0.3:
                key = rng.choice(names)
            holder[key] = copy.deepcopy(rng.choice(rng.choice([JUNK, KINDS, values])))
        body = JsonBody(json.dumps(request).encode())
        for read in (conversation_hash, estimate_prompt_tokens, needed_capabilities):
            read(body)
        last_user_text(body, 2)
        if find_signatures(body, DIALECTS[source])[0]:
            assert not find_signatures(
                without_signatures(body, DIALECTS[source], lambda signature: True), DIALECTS[source]
            )[0]
        try:
            json.dumps(translated(request, source, destination, is_local=rng.random() < 0.5))
        except Refusal as refusal:
            refused += refusal.status == 400
    assert 0 < refused < runs
