"""What a client offers, or what lies in its history, does not cost it the turn."""

import base64
import json
import random

import pytest

from fastproxy.config.vendors.table import UNKNOWN, VENDORS
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.endpoints import DIALECTS
from fastproxy.dialects.request.fields import Target
from fastproxy.dialects.translation import StreamTranslator, translate
from fastproxy.errors import Refusal
from tests.answers import EVENTS, WHOLE, assemble, chat_chunk, chat_whole, documents
from tests.harness import strict
from tests.harness.agent import Agent

HI = {"role": "user", "content": "Hi"}
USAGE = Usage(5, 5)
OPEN = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}
NESTED = {"type": "object", "properties": {"all": {"type": "array", "items": OPEN}}}
CLOSED = OPEN | {"additionalProperties": False, "required": ["n"]}
each_form = pytest.mark.parametrize("streams", [False, True], ids=["plain", "streamed"])


def toward(vendor, caller, request, provider="p"):
    """A translation that the vendor accepts."""
    row = VENDORS.get(vendor, UNKNOWN)
    spoken = DIALECTS["messages" if vendor == "anthropic" else "chat"]
    target = Target(row.is_engine, row.habits, provider)
    translation = translate(request, DIALECTS[caller], spoken, target, False)
    assert not strict.problems(
        vendor if vendor in strict.PROBLEMS else "openai", translation.request
    )
    return translation


def told(translation, caller, whole, streams, events=None):
    spoken = "chat" if "choices" in whole else "messages"
    if not streams:
        return json.loads(translation.whole_answer(json.dumps(whole).encode(), USAGE))
    return assemble(caller, streamed(translation, spoken, events or EVENTS[spoken](whole)))


def streamed(translation, spoken, events):
    translator = StreamTranslator(translation, DIALECTS[spoken].grammar)
    assert translator.feed(b"".join(events)) is None
    translator.end(USAGE)
    return translator.take()


def agent_after(caller, whole, vendor="llamacpp", streams=False, names=("look",), events=None):
    agent = Agent(caller, names)
    agent.say("Hi")
    translation = toward(vendor, caller, agent.request(stream=streams))
    _, calls = agent.hear(told(translation, caller, whole, streams, events))
    agent.give_results([(call[0], "done", False) for call in calls])
    return agent


def test_any_name_reaches_any_provider_and_comes_back():
    rng = random.Random(1)
    for vendor in ("openai", "anthropic") * 100:
        stem = "".join(rng.choices("ab_.é ", k=rng.choice([1, 60, 64, 128, 300])))
        names = [stem + "x" + stem, stem + "y" + stem, stem]
        translation = toward(vendor, "responses", Agent("responses", names).request(input="Hi"))
        sent = [tool.get("function", tool)["name"] for tool in translation.request["tools"]]
        whole = WHOLE["chat" if vendor == "openai" else "messages"](
            [("call", f"c{at}", name, {}) for at, name in enumerate(sent)]
        )
        answer = told(translation, "responses", whole, rng.random() < 0.5)
        assert [item["name"] for item in answer["output"]] == names


@pytest.mark.parametrize("caller", ["messages", "responses"])
@pytest.mark.parametrize("call_id", ["functions.look:0", "fp0_bG9vaw", "é" * 30])
def test_an_id_is_safe_for_each_provider_and_its_maker_gets_it_back(caller, call_id):
    agent = agent_after(caller, chat_whole([("call", call_id, "look", {})]))
    if caller == "messages":
        assert not strict.problems("anthropic", agent.request())
    for vendor in ("mistral", "openai", "gemini", *["anthropic"] * (caller != "messages")):
        toward(vendor, caller, agent.request())
    *_, asked, answered = toward("llamacpp", caller, agent.request()).request["messages"]
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"] == call_id


@each_form
def test_codexs_defaults_become_ordinary_functions(streams):
    search = {"type": "tool_search", "execution": "client", "parameters": OPEN}
    namespace = {
        "type": "namespace",
        "name": "n" * 60,
        "tools": [{"type": "function", "name": "find"}],
    }
    extra = {
        "type": "additional_tools",
        "role": "developer",
        "tools": [{"type": "custom", "name": "patch"}],
    }
    request = {"tools": [{"type": "web_search"}, search], "input": [extra, HI]}
    first = toward("openai", "responses", request)
    assert first.dropped == ["tools.web_search"]
    assert [t["function"]["name"] for t in first.request["tools"]] == ["tool_search", "patch"]

    whole = chat_whole([("call", "c1", "tool_search", {"n": 1})])
    if streams:
        [call] = documents(streamed(first, "chat", EVENTS["chat"](whole)))[-1]["response"]["output"]
    else:
        [call] = told(first, "responses", whole, False)["output"]
    assert (call["type"], call["execution"], call["arguments"]) == (
        "tool_search_call",
        "client",
        {"n": 1},
    )

    found = {
        "type": "tool_search_output",
        "execution": "client",
        "call_id": "c1",
        "tools": [namespace],
    }
    request["input"] += [{"type": "web_search_call", "id": "ws_1"}, call, found]
    second = toward("openai", "responses", request)
    assert second.dropped == ["tools.web_search", "input.web_search_call"]
    assert [turn["role"] for turn in second.request["messages"]] == ["user", "assistant", "tool"]
    name = second.request["tools"][-1]["function"]["name"]
    [call] = told(second, "responses", chat_whole([("call", "c2", name, {})]), streams)["output"]
    assert (call["namespace"], call["name"]) == ("n" * 60, "find")


def test_what_anthropics_own_tools_left_in_a_history_is_dropped_and_named():
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    found = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    said = {"role": "assistant", "content": [search, found, {"type": "text", "text": "Rain."}]}
    tools = [
        {"type": "web_search_20250305", "name": "web_search"},
        {"name": "f", "input_schema": OPEN},
    ]
    translation = toward("openai", "messages", {"messages": [HI, said, HI], "tools": tools})
    assert translation.request["messages"][1] == {"role": "assistant", "content": "Rain."}
    assert translation.dropped == [
        *("messages.server_tool_use", "messages.web_search_tool_result"),
        "tools.web_search_20250305",
    ]


@pytest.mark.parametrize("vendor", ["anthropic", "llamacpp"])
@pytest.mark.parametrize("arguments", ['{"path": "/et', "[1]"])
def test_a_conversation_goes_on_after_cut_off_arguments(vendor, arguments):
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": arguments}
    result = {"type": "function_call_output", "call_id": "c", "output": "Bad arguments."}
    sent = toward(vendor, "responses", {"input": [HI, call, result]}).request["messages"][1]
    given = sent["content"][0]["input"] if sent["content"] else None
    given = given or json.loads(sent["tool_calls"][0]["function"]["arguments"])
    assert given == {"invalid_arguments": arguments}


@pytest.mark.parametrize("vendor", ["anthropic", "openai"])
def test_a_call_or_a_result_that_lost_its_partner_is_no_reason_to_refuse(vendor):
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "gone", "output": "It is 42."}
    assert "It is 42." in json.dumps(
        toward(vendor, "responses", {"input": [result, call, HI]}).request
    )


@each_form
def test_mistrals_chunks_are_thinking_and_text(streams):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    chunks = [thought, {"type": "text", "text": "Yes."}]
    whole = chat_whole([])
    whole["choices"][0]["message"]["content"] = chunks
    events = [*(chat_chunk(content=[each]) for each in chunks), chat_chunk("stop")]
    answer = told(
        toward("mistral", "messages", {"messages": [HI]}), "messages", whole, streams, events
    )
    assert [block[block["type"]] for block in answer["content"]] == ["Hm.", "Yes."]


@pytest.mark.parametrize("caller", ["messages", "responses"])
@pytest.mark.parametrize("vendor", [*strict.chat.VENDORS, "deepseek", "unknown"])
def test_earlier_reasoning_goes_where_it_is_taken_or_is_left_out(caller, vendor):
    agent = agent_after(caller, chat_whole([("thinking", "Hm."), ("call", "c", "look", {})]))
    turn = toward(vendor, caller, agent.request()).request["messages"][2]
    field = VENDORS.get(vendor, UNKNOWN).habits.reasoning_field
    assert [name for name, value in turn.items() if "Hm." in str(value)] == [field] * bool(field)
    assert field == {"deepseek": "reasoning_content", "unknown": None}.get(vendor, field)


@each_form
@pytest.mark.parametrize("caller", ["messages", "responses"])
def test_openrouters_reasoning_details_go_back_to_it_alone(caller, streams):
    signed = {"type": "reasoning.text", "index": 0, "text": "Hm. So.", "signature": "sig"}
    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "xyz"}
    whole = chat_whole([("call", "c", "look", {})])
    whole["choices"][0]["message"] |= {
        "reasoning": "Hm. So.",
        "reasoning_details": [signed, sealed],
    }
    pieces = [signed | {"text": "Hm.", "signature": None}, signed | {"text": " So."}]
    events = [chat_chunk(reasoning=each["text"], reasoning_details=[each]) for each in pieces]
    *calling, finish, _, _ = EVENTS["chat"](whole)
    events += [*calling, chat_chunk(reasoning_details=[sealed]), finish]
    request = agent_after(caller, whole, "unknown", streams, events=events).request()

    for vendor, provider in [("unknown", "p"), ("openrouter", "other")]:
        turn = toward(vendor, caller, request, provider).request["messages"][2]
        assert turn["reasoning_details"] == [signed, sealed]
    assert "xyz" not in json.dumps(toward("groq", caller, request, "other").request)
    if caller == "responses":
        toward("anthropic", caller, request, "other")


def test_thinking_is_switched_off_or_the_client_is_told():
    request = {
        "messages": [HI],
        "thinking": {"type": "disabled"},
        "output_config": {"effort": "high"},
    }
    sent = toward("llamacpp", "messages", request).request
    assert sent["chat_template_kwargs"] == {"enable_thinking": False}
    assert "reasoning_effort" not in sent
    assert toward("unknown", "messages", request).dropped == ["thinking"]


def test_streamed_thinking_ends_with_a_signature():
    events = EVENTS["chat"](chat_whole([("thinking", "Hm."), ("text", "Yes.")]))
    written = documents(
        streamed(toward("llamacpp", "messages", {"messages": [HI]}), "chat", events)
    )
    kinds = [each.get("delta", each).get("type") for each in written if each.get("index") == 0]
    assert kinds[-2:] == ["signature_delta", "content_block_stop"]


def test_schemas_are_closed_for_anthropic_and_strict_only_where_it_fits():
    def for_anthropic(schema):
        form = {"type": "json_schema", "json_schema": {"name": "r", "schema": schema}}
        tool = {"type": "function", "function": {"name": "f", "parameters": schema, "strict": True}}
        return toward(
            "anthropic", "chat", {"messages": [HI], "response_format": form, "tools": [tool]}
        )

    closed = for_anthropic(NESTED).request["output_config"]["format"]["schema"]
    assert closed["properties"]["all"]["items"]["properties"]["n"]["description"] == '{"minimum":1}'
    free_form = for_anthropic({"type": "object", "additionalProperties": {"type": "string"}})
    assert "additionalProperties" in free_form.request["system"][0]["text"]
    assert free_form.dropped == ["response_format", "tools.strict"]

    for schema in (OPEN, NESTED, CLOSED):
        config = {"format": {"type": "json_schema", "schema": schema}}
        tools = [{"name": "f", "input_schema": schema, "strict": True}]
        request = {"messages": [HI], "output_config": config, "tools": tools}
        sent = toward("openai", "messages", request).request["response_format"]["json_schema"]
        assert (sent["schema"], sent["strict"]) == (schema, schema is CLOSED)


TEXT = base64.b64encode("Grüße".encode()).decode()


@pytest.mark.parametrize(
    ("part", "kind", "media_type"),
    [
        ({"image_url": {"url": "data:application/pdf;base64,AAAA"}}, "document", "application/pdf"),
        ({"image_url": {"url": "data:image/jpg;base64,AAAA"}}, "image", "image/jpeg"),
        ({"image_url": {"url": "https://example.com/a.PDF?x=1"}}, "document", None),
        ({"file": {"file_data": f"data:text/csv;base64,{TEXT}"}}, "document", "text/plain"),
        ({"file": {"file_data": TEXT, "filename": "a.json"}}, "document", "text/plain"),
        ({"file": {"file_data": "data:image/png;base64,AAAA"}}, "image", "image/png"),
    ],
)
def test_a_file_becomes_a_block_that_anthropic_takes(part, kind, media_type):
    content = [{"type": next(iter(part))} | part]
    request = {"messages": [{"role": "user", "content": content}], "user": "ada@example.com"}
    [block] = toward("anthropic", "chat", request).request["messages"][0]["content"]
    assert (block["type"], block["source"].get("media_type")) == (kind, media_type)
    assert media_type != "text/plain" or block["source"]["data"] == "Grüße"


@each_form
@pytest.mark.parametrize(
    ("spoken", "ending", "status"),
    [
        *(("chat", each, "completed") for each in ("stop", "eos", "eos_token", "STOP")),
        *(("chat", each, "incomplete") for each in ("model_length", "SAFETY", "something_new")),
        *(("messages", each, "incomplete") for each in ("server_timeout", "something_new")),
        *sorted(
            {
                (vendor.dialects[0], each, "incomplete")
                for vendor in VENDORS.values()
                for each in set(vendor.endings) - {"error", "abort"}  # These fail the attempt.
            }
        ),
    ],
)
def test_an_ending_that_is_not_known_to_be_normal_never_looks_normal(
    spoken, ending, status, streams
):
    translation = toward(
        "anthropic" if spoken == "messages" else "mistral", "responses", {"input": "Hi"}
    )
    whole = WHOLE[spoken]([("text", "So")], ending)
    assert told(translation, "responses", whole, streams)["status"] == status


@each_form
@pytest.mark.parametrize("caller", ["messages", "responses"])
def test_an_unknown_provider_gets_back_only_the_reasoning_that_it_made(caller, streams):
    whole = chat_whole([("thinking", "Hm."), ("call", "c", "look", {})])
    request = agent_after(caller, whole, "unknown", streams).request()
    assert toward("unknown", caller, request).request["messages"][2]["reasoning_content"] == "Hm."
    assert "Hm." not in json.dumps(toward("unknown", caller, request, "other").request)
    assert (
        toward("openrouter", caller, request, "other").request["messages"][2]["reasoning"] == "Hm."
    )


@pytest.mark.parametrize("vendor", ["llamacpp", "anthropic"])
def test_a_codex_subagent_gets_its_task_unless_that_is_really_encrypted(vendor):
    def request(task):
        heading = {"type": "input_text", "text": "Message Type: NEW_TASK"}
        content = [heading, {"type": "encrypted_content", "encrypted_content": task}]
        names = {"author": "/root", "recipient": "/root/pears"}
        return {"input": [{"type": "agent_message", "content": content, **names}]}

    [message] = toward(vendor, "responses", request("Name a pear.")).request["messages"]
    assert message["role"] == "user"
    assert "NEW_TASK" in str(message["content"]) and "Name a pear." in str(message["content"])
    with pytest.raises(Refusal, match="encrypted"):
        toward(vendor, "responses", request("gAAAAABpUgc3"))
