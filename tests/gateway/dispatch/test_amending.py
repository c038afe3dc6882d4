"""Refused fields that are left out, and output caps that are lowered to fit."""

import pytest

from tests.harness import vendor_errors as errors
from tests.harness.client import refusal, text_of
from tests.harness.configs import chain, replicas
from tests.harness.dialects import PROVIDERS, ask, each_route, said, says
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS
from tests.harness.replies import answer, error, respond

WINDOW = 131_072
CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
DEPRECATED = errors.REFUSALS["anthropic"][1]
TOOLS = [{"type": "function", "function": {"name": "look"}}]


def refusing(fields, body, otherwise=None):
    def reply(call):
        is_refused = call.json.keys() & set(fields)
        return (respond(body, 400) if is_refused else otherwise or answer("a"))(call)

    return reply


def cap_of(call):
    return next(call.json[name] for name in CAPS if name in call.json)


def counting(wording, prompt, window=WINDOW):
    """Refuses a prompt and a cap that reach the window together."""

    def reply(call):
        cap = cap_of(call)
        figures = {"window": window, "prompt": prompt, "cap": cap, "total": prompt + cap}
        message = errors.PAST_THE_WINDOW[wording].format(past=window - cap + 1, **figures)
        return (error(400, message) if prompt + cap >= window else says("fits"))(call)

    return reply


def dropped(response):
    assert response.status_code == 200, response.text
    return set(filter(None, response.headers.get("x-fastproxy-dropped", "").split(", ")))


@pytest.mark.parametrize("vendor", errors.REFUSALS)
def test_a_refused_field_is_left_out_named_and_remembered(serve, upstream, vendor):
    fields, body = errors.REFUSALS[vendor]
    a = upstream(refusing(fields, body))
    gateway = serve(chain(a))
    for _ in range(2):
        assert dropped(gateway.chat(max_tokens=9, **fields)) == set(fields)
    assert [call.json.keys() >= fields.keys() for call in a.calls] == [True, False, False]
    assert a.calls[-1].json["max_tokens"] == 9
    assert dropped(gateway.chat()) == set()


@pytest.mark.parametrize("streams", [False, True])
@each_route
def test_in_every_dialect_and_for_every_worker(serve, upstream, caller, spoken, streams):
    a = upstream(refusing(["temperature"], DEPRECATED, says("cool")), **PROVIDERS[spoken])
    gateway = serve(chain(a))
    count = ENOUGH_FOR_BOTH_WORKERS if caller == spoken == "chat" else 2
    for _ in range(count):
        response = ask(gateway, caller, temperature=0.5, stream=streams)
        assert (said(caller, response), dropped(response)) == ("cool", {"temperature"})
    assert len(a.calls) == count + 1


def test_fields_that_are_refused_one_by_one_all_go_even_from_a_large_hedged_stream(serve, upstream):
    top_p = refusing(["top_p"], errors.REFUSALS["openai"][1])
    a = upstream(refusing(["temperature"], DEPRECATED, top_p), max_inflight=1)
    gateway = serve(replicas(a, model={"hedge": {"after_ms": 60_000}}))
    for _ in range(2):
        response = gateway.chat(prompt="x" * 2**18, temperature=0, top_p=1, stream=True)
        assert (text_of(response), dropped(response)) == ("a", {"temperature", "top_p"})
    assert len(a.calls) == 4
    gateway.wait_for(a.name, inflight=0)


@pytest.mark.parametrize(("refused", "taken"), [CAPS[:2], CAPS[1::-1]])
def test_a_refused_cap_takes_its_other_name(serve, upstream, refused, taken):
    message = f"Unsupported parameter: '{refused}' is not supported. Use '{taken}' instead."
    a = upstream(refusing([refused], errors.openai(message)))
    assert dropped(serve(chain(a)).chat(**{refused: 9})) == {refused}
    assert a.calls[1].json[taken] == 9


def test_a_part_of_a_field_can_go_alone(serve, upstream):
    refused = errors.openai("Unsupported parameter: 'reasoning.summary' is not supported.")
    a = upstream(respond(refused, 400), says("a"), **PROVIDERS["responses"])
    response = ask(serve(chain(a)), "responses", reasoning={"effort": "low", "summary": "auto"})
    assert dropped(response) == {"reasoning.summary"}
    assert a.calls[1].json["reasoning"] == {"effort": "low"}


def test_what_a_vendor_never_takes_is_not_sent(serve, upstream):
    a = upstream(vendor="mistral")
    response = serve(chain(a)).chat(store=False, max_completion_tokens=9)
    assert dropped(response) == {"store", "max_completion_tokens"}
    assert a.only_call.json.keys() == {"model", "messages", "max_tokens"}


def test_a_field_that_bears_on_the_meaning_never_goes(serve, upstream):
    a = upstream()
    gateway = serve(chain(a))
    for name, value in {
        "stop": ["x"],
        "response_format": {"type": "json_object"},
        "logprobs": True,
        "n": 2,
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "service_tier": "flex",
    }.items():
        a.script(refusing([name], errors.forbidden(name)))
        a.calls.clear()
        assert gateway.chat(tools=TOOLS, **{name: value}).status_code == 400
        assert len(a.calls) == 1, name


def test_a_cap_is_never_left_out(serve, upstream):
    a = upstream(lambda call: respond(errors.forbidden(*call.json.keys() & set(CAPS)), 422)(call))
    assert serve(chain(a)).chat(max_tokens=9).status_code == 422
    assert {cap_of(call) for call in a.calls} == {9}


def test_a_response_is_not_stored_against_its_request(serve, upstream):
    a = upstream(refusing(["store"], errors.forbidden("store")), **PROVIDERS["responses"])
    assert ask(serve(chain(a)), "responses", store=False).status_code == 400


ONE_REQUESTS_OWN = [
    ({"temperature": 200}, "Invalid 'temperature': decimal above maximum value.", 400),
    ({"reasoning_effort": "x"}, "Unsupported value: 'reasoning_effort' does not support 'x'.", 200),
    ({"temperature": 0, "top_p": 1}, "`temperature` and `top_p` cannot both be specified.", 200),
    ({"temperature": 0}, "`temperature` may only be set to 1 when thinking is enabled.", 200),
    ({"temperature": 0, "reasoning_effort": "low"}, "Unsupported parameter: 'temperature'", 200),
    ({"reasoning_effort": "reasoning_effort"}, "'reasoning_effort' is not supported.", 200),
    ({"user": "unknown parameter: user"}, "Invalid value 'unknown parameter: user'", 200),
    ({"top_p": 1, "prompt": "unknown parameter: top_p"}, "Bad: unknown parameter: top_p", 200),
]


def test_one_requests_values_cost_nobody_else_the_field(serve, upstream):
    a = upstream()
    gateway = serve(chain(a))
    for fields, message, status in ONE_REQUESTS_OWN:
        a.script(error(400, message), answer("a"))
        assert gateway.chat(**fields).status_code == status, message
        a.script(answer("a"))
        assert dropped(gateway.chat(temperature=1, top_p=1, user="u")) == set(), message
        assert "reasoning_effort" not in dropped(gateway.chat(reasoning_effort="low")), message


def test_a_refusal_is_not_remembered_unless_the_repeat_passes(serve, upstream):
    a = upstream(respond(DEPRECATED, 400), respond(DEPRECATED, 400), answer("a"))
    gateway = serve(chain(a))
    assert gateway.chat(temperature=0).status_code == 400
    assert dropped(gateway.chat(temperature=0)) == set()


def test_a_refusal_holds_for_one_model_and_one_api_version(serve, upstream):
    a = upstream(respond(DEPRECATED, 400), says("a"), kind="anthropic")
    models = {a.name: {"backends": [a.name]}, "claude-*": {"backends": [a.name]}}
    gateway = serve(chain(a, models=models))

    def asked(model, version):
        headers = {"anthropic-version": version}
        return dropped(ask(gateway, "messages", headers=headers, model=model, temperature=0))

    assert asked("claude-new", "2026-10-21") == asked("claude-new", "2026-10-21") == {"temperature"}
    assert asked("claude-old", "2026-10-21") == asked("claude-new", "2023-06-01") == set()


def test_the_next_backend_gets_the_request_whole(serve, upstream):
    a, b = upstream(respond(DEPRECATED, 400), error(500)), upstream()
    assert dropped(serve(chain(a, b)).chat(temperature=0)) == set()
    assert b.only_call.json["temperature"] == 0


def test_a_cap_past_the_window_is_lowered_by_the_upstreams_figures(serve, upstream):
    a = upstream()
    gateway = serve(chain(a))
    for wording in errors.PAST_THE_WINDOW:
        a.script(counting(wording, 20_000))
        a.calls.clear()
        response = ask(gateway, "messages", max_tokens=128_000, stream=True)
        assert (said("messages", response), dropped(response)) == ("fits", {"max_tokens"}), wording
        lowered = 64_000 if "no further" in wording else WINDOW - 20_001
        assert list(map(cap_of, a.calls)) == [128_000, lowered], wording


def test_a_prompt_that_is_truly_too_long_still_says_so(serve, upstream):
    a = upstream()
    gateway = serve(chain(a))
    for wording in errors.PAST_THE_WINDOW:
        for prompt in (WINDOW + 1, WINDOW - 10):
            a.script(counting(wording, prompt))
            a.calls.clear()
            response = ask(gateway, "messages", "four" * prompt, max_tokens=128_000)
            assert refusal(response, 400).startswith("prompt is too long"), wording
            assert len(a.calls) == 1, wording


def test_a_cap_past_the_models_most_is_lowered_to_that(serve, upstream):
    a = upstream()
    gateway = serve(chain(a))
    for vendor, message in errors.PAST_8192.items():
        a.script(error(400, message), says("a"))
        response = ask(gateway, "responses", max_output_tokens=128_000)
        assert (dropped(response), cap_of(a.calls[-1])) == ({"max_output_tokens"}, 8192), vendor


def test_an_engine_may_refuse_the_cap_alone_and_then_with_the_prompt(serve, upstream):
    alone = error(
        400, "max_tokens is too large: 128000.This model supports at most 32768 completion tokens."
    )
    a = upstream(alone, counting("sglang", 20_000, 32_768))
    assert dropped(serve(chain(a)).chat(max_tokens=128_000)) == {"max_tokens"}
    assert list(map(cap_of, a.calls)) == [128_000, 32_768, 12_767]


@each_route
def test_a_known_window_spares_the_refusal(serve, upstream, caller, spoken):
    a = upstream(counting("vllm", 24_000), **PROVIDERS[spoken])
    gateway = serve(replicas(a, model={"context": WINDOW}))
    name = "max_output_tokens" if caller == "responses" else "max_tokens"
    assert dropped(ask(gateway, caller, "four" * 20_000, **{name: 128_000})) == {name}
    assert cap_of(a.only_call) > 100_000
    assert dropped(ask(gateway, caller, "four" * 20_000, **{name: 100_000})) == set()
    assert cap_of(a.calls[-1]) == 100_000


def test_a_thinking_budget_stays_below_a_lowered_cap(serve, upstream):
    a = upstream(counting("anthropic", 191_999, 200_000), kind="anthropic")
    thinking = {"type": "enabled", "budget_tokens": 31_999}
    response = ask(serve(chain(a)), "messages", max_tokens=32_000, thinking=thinking)
    assert dropped(response) == {"max_tokens", "thinking.budget_tokens"}
    assert (cap_of(a.calls[1]), a.calls[1].json["thinking"]["budget_tokens"]) == (8000, 6000)
