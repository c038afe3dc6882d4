"""The official SDKs before a llama.cpp engine, which speaks all three dialects."""

import anthropic
import httpx
import pytest

from tests.engine.test_real_engine import Engine, pytestmark  # noqa: F401
from tests.harness.gateway import Gateway
from tests.harness.money import rows_of
from tests.harness.waiting import wait_until

SYSTEM = "Answer briefly."
TURNS = [
    {"role": "user", "content": "What is the capital of Italy?"},
    {"role": "assistant", "content": "Rome."},
    {"role": "user", "content": "What is the capital of France?"},
]
CAP = 10

# Each is a model of that name, on a provider that is said to speak only so much.
PROVIDERS = {
    "all": {"dialects": ["chat", "messages", "responses"]},
    "chat": {},
    "messages": {"kind": "anthropic"},
}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    started = Engine(tmp_path_factory.mktemp("engine") / "engine.log")
    try:
        wait_until(started.ready, "llama-server to load", timeout=120, interval=0.1)
        yield started
    finally:
        started.kill()


@pytest.fixture(scope="module")
def gateway(engine, tmp_path_factory):
    address = {"base_url": f"{engine.origin}/v1", "local": True}
    config = {
        "anonymous": True,
        "providers": {name: address | fields for name, fields in PROVIDERS.items()},
        "models": {name: {"backends": [name], "model": "smol"} for name in PROVIDERS},
    }
    started = Gateway(tmp_path_factory.mktemp("gateway"), config)
    try:
        yield started.wait_until_ready()
    finally:
        started.stop()
    started.check_log()


def ask_directly(engine, turns):
    """The text, and the tokens of the prompt and of the answer."""
    messages = [{"role": "system", "content": SYSTEM}, *turns]
    body = {"messages": messages, "temperature": 0, "max_tokens": CAP}
    url = f"{engine.origin}/v1/chat/completions"
    answer = httpx.post(url, json=body, trust_env=False, verify=False, timeout=60).json()
    text, usage = answer["choices"][0]["message"]["content"], answer["usage"]
    return text, usage["prompt_tokens"], usage["completion_tokens"]


@pytest.fixture(scope="module")
def engines_own(engine):
    answer = ask_directly(engine, TURNS)
    assert "Paris" in answer[0]
    return answer


def anthropic_sdk(gateway):
    return anthropic.Anthropic(
        base_url=gateway.url,
        api_key="unused",
        max_retries=0,
        http_client=anthropic.DefaultHttpxClient(trust_env=False, verify=False),
    )


def ask_by_chat(gateway, model, streamed):
    messages = [{"role": "system", "content": SYSTEM}, *TURNS]
    request = {"model": model, "messages": messages, "temperature": 0, "max_tokens": CAP}
    with gateway.sdk() as sdk:
        if streamed:
            request["stream_options"] = {"include_usage": True}
            with sdk.chat.completions.stream(**request) as stream:
                answer = stream.until_done().current_completion_snapshot
        else:
            answer = sdk.chat.completions.create(**request)
    usage = answer.usage
    return answer.choices[0].message.content, usage.prompt_tokens, usage.completion_tokens


def ask_by_messages(gateway, model, streamed, turns=TURNS):
    request = {"model": model, "system": SYSTEM, "messages": turns, "max_tokens": CAP}
    request["extra_body"] = {"temperature": 0}
    with anthropic_sdk(gateway) as sdk:
        if streamed:
            with sdk.messages.stream(**request) as stream:
                answer = stream.get_final_message()
        else:
            answer = sdk.messages.create(**request)
    [block], usage = answer.content, answer.usage
    return block.text, usage.input_tokens + usage.cache_read_input_tokens, usage.output_tokens


def ask_by_responses(gateway, model, streamed):
    request = {"model": model, "instructions": SYSTEM, "temperature": 0, "max_output_tokens": CAP}
    request["input"] = [turn | {"type": "message"} for turn in TURNS]
    with gateway.sdk() as sdk:
        if streamed:
            events = list(sdk.responses.create(**request, stream=True))
            answer = events[-1].response
            deltas = [each.delta for each in events if each.type == "response.output_text.delta"]
            assert "".join(deltas) == answer.output_text
        else:
            answer = sdk.responses.create(**request)
    return answer.output_text, answer.usage.input_tokens, answer.usage.output_tokens


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("model", PROVIDERS)
@pytest.mark.parametrize("ask", [ask_by_chat, ask_by_messages, ask_by_responses])
def test_every_way_gives_the_engines_own_text_and_tokens(
    gateway, engines_own, ask, model, streamed
):
    earlier = len(rows_of(gateway))
    assert ask(gateway, model, streamed) == engines_own
    [row] = rows_of(gateway)[earlier:]
    assert (row["provider"], row["usage_estimated"]) == (model, False)
    assert (row["prompt_tokens"], row["completion_tokens"]) == engines_own[1:]


@pytest.mark.parametrize("model", PROVIDERS)
def test_tokens_are_counted_by_the_engine_if_it_speaks_messages(gateway, engines_own, model):
    with anthropic_sdk(gateway) as sdk:
        count = sdk.messages.with_raw_response.count_tokens
        reply = count(model=model, system=SYSTEM, messages=TURNS)
        tokens = reply.parse().input_tokens
    if model == "chat":
        assert reply.headers["x-fastproxy-estimated"] == "true"
        assert engines_own[1] / 3 < tokens < engines_own[1] * 3
    else:
        assert "x-fastproxy-estimated" not in reply.headers
        assert tokens == engines_own[1]


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
def test_a_prefilled_answer_is_continued(gateway, engine, streamed):
    begun = "It is the city of"
    turns = [*TURNS, {"role": "assistant", "content": begun}]
    own_text, *own_tokens = ask_directly(engine, turns)
    for model in PROVIDERS:
        text, *tokens = ask_by_messages(gateway, model, streamed, turns)
        # The engine repeats the beginning in a plain answer, and not in a stream.
        assert text.removeprefix(begun) == own_text.removeprefix(begun)
        assert text.removeprefix(begun).startswith(" Paris")
        assert tokens == own_tokens
