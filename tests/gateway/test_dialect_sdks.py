"""The official SDKs run a streamed tool loop against each kind of upstream."""

import json

import pytest

from tests.harness.configs import chain
from tests.harness.dialects import PROVIDERS, anthropic_sdk, dialect_of, fresh, says

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
FUNCTION = {"name": "weather", "parameters": SCHEMA, "strict": True}
QUESTION = {"role": "user", "content": "Where is it warmer?"}


def chat_loop(gateway, run):
    messages = [{"role": "system", "content": "Be brief"}, QUESTION]
    options = {"model": "chat", "tools": [{"type": "function", "function": FUNCTION}]}
    with gateway.sdk() as sdk:
        while True:
            with sdk.chat.completions.stream(messages=messages, **options) as events:
                (choice,) = events.get_final_completion().choices
            if choice.finish_reason != "tool_calls":
                return choice.message.content
            messages.append(choice.message.model_dump(exclude_none=True))
            for call in choice.message.tool_calls:
                output = run(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": output})


def messages_loop(gateway, run):
    messages = [QUESTION]
    options = {"model": "chat", "max_tokens": 2000, "system": "Be brief"}
    options["tools"] = [{"name": "weather", "input_schema": SCHEMA}]
    with anthropic_sdk(gateway) as sdk:
        while True:
            with sdk.messages.stream(messages=messages, **options) as events:
                message = events.get_final_message()
            assert (message.usage.input_tokens, message.usage.output_tokens) == (30, 7)
            if message.stop_reason != "tool_use":
                return message.content[-1].text
            results = [
                {"type": "tool_result", "tool_use_id": use.id, "content": run(use.name, use.input)}
                for use in message.content
                if use.type == "tool_use"
            ]
            messages.append({"role": "assistant", "content": message.content})
            messages.append({"role": "user", "content": results})


def responses_loop(gateway, run):
    items = [QUESTION]
    options = {"model": "chat", "instructions": "Be brief", "store": False}
    options["tools"] = [{"type": "function", **FUNCTION}]
    with gateway.sdk() as sdk:
        while True:
            with sdk.responses.stream(input=items, **options) as events:
                list(events)  # Events that nobody looks at are checked less.
                response = events.get_final_response()
            assert (response.usage.input_tokens, response.usage.output_tokens) == (100, 7)
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                return response.output_text
            items += response.output
            for call in calls:
                output = run(call.name, json.loads(call.arguments))
                items.append(
                    {"type": "function_call_output", "call_id": call.call_id, "output": output}
                )


@pytest.mark.parametrize("spoken", PROVIDERS)
@pytest.mark.parametrize("loop", [chat_loop, messages_loop, responses_loop])
def test_a_streamed_tool_loop(serve, upstream, loop, spoken):
    signature, ran = fresh("sig"), []
    both = [("call", f"t{n}", "weather", {"city": city}) for n, city in enumerate(["東京", "Oslo"])]
    mock = upstream(
        says(("thinking", "Two cities.", signature), "Let me look.", *both),
        says(("call", "t2", "weather", {}), signatures=[signature]),
        says("In 東京.", signatures=[signature]),
        **PROVIDERS[spoken],
    )

    def run(name, arguments):
        ran.append((name, arguments))
        return f"result-{len(ran)}"

    assert loop(serve(chain(mock)), run) == "In 東京."

    assert ran == [("weather", {"city": "東京"}), ("weather", {"city": "Oslo"}), ("weather", {})]
    _, _, last = mock.calls
    for words in ("Be brief", "Two cities.", "Let me look.", "result-1", "result-2", "result-3"):
        assert words.encode() in last.body
    assert (signature.encode() in last.body) == (dialect_of(last) != "chat")


def test_the_anthropic_sdk_lists_models_and_counts_tokens(serve, upstream):
    with anthropic_sdk(serve(chain(upstream()))) as sdk:
        models = {model.id: model for model in sdk.models.list()}
        assert (models["chat"].display_name, models["chat"].type) == ("chat", "model")
        assert models["chat"].created_at.year >= 2025
        assert sdk.messages.count_tokens(model="chat", messages=[QUESTION]).input_tokens == 5
