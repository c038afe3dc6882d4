"""Whose fault each vendor's errors are, and what follows for the request and for the backend."""

import json

import pytest

from fastproxy.config.vendors.table import VENDORS
from fastproxy.dialects.endpoints import DIALECTS
from tests.answers import named
from tests.harness import vendor_errors as errors
from tests.harness.client import bearer, chat_body, events_of, refusal, text_of
from tests.harness.configs import callers, chain, key_of
from tests.harness.dialects import PROVIDERS, ask
from tests.harness.gateway import replace_file
from tests.harness.replies import ROLE, answer, delta, drop, error, event, respond, stream
from tests.harness.waiting import wait_until

RETRIES = {"max_retries": 1, "backoff_initial_ms": 1}


def sends(status, body):
    """An error under 200 is the first event of a stream."""

    def reply(call):
        is_event = status == 200 and call.json.get("stream")
        return (stream(ROLE, event(body)) if is_event else respond(body, status))(call)

    return reply


@pytest.fixture
def keys(tmp_path):
    return [{"file": str(replace_file(tmp_path / key, key))} for key in ("key-1", "key-2")]


def test_an_accounts_fault_gives_way_to_the_next_key_then_the_next_backend(serve, upstream, keys):
    a, b = upstream(keys=keys), upstream()
    gateway = serve(chain(a, b, retry=RETRIES))
    for name, (status, body) in errors.OF_THE_ACCOUNT.items():
        for reply in (sends(status, body), sends(200, body[0] if type(body) is list else body)):
            a.script(reply)
            a.calls.clear()
            assert text_of(gateway.chat(stream=True)) == b.name, name
            assert sorted(call.key for call in a.calls) == ["key-1", "key-2"], name
            if name == "bedrock":  # Its layout is no event.
                break


def test_a_backends_fault_under_4xx_gives_way_to_the_next(serve, upstream):
    a, b = upstream(), upstream()
    gateway = serve(chain(a, b))
    for name, (status, body) in errors.OF_THE_BACKEND.items():
        a.script(sends(status, body))
        a.calls.clear()
        assert (text_of(gateway.chat()), len(a.calls)) == (b.name, 1), name


def test_an_engine_that_keeps_crashing_under_424_is_ejected(serve, upstream):
    a, b = upstream(sends(*errors.OF_THE_BACKEND["tgi crash"])), upstream()
    gateway = serve(chain(a, b))
    assert {text_of(gateway.chat()) for _ in range(6)} == {b.name}
    assert len(a.calls) == 5


@pytest.mark.parametrize("streams", [False, True])
def test_a_requests_fault_is_not_retried_there_and_leaves_no_mark(serve, upstream, keys, streams):
    a, b = upstream(keys=keys), upstream()
    gateway = serve(chain(a, b, retry=RETRIES))
    for name, (status, body) in errors.OF_THE_REQUEST.items():
        a.script(sends(status, body))
        a.calls.clear()
        assert {text_of(gateway.chat(stream=streams)) for _ in range(5)} == {b.name}
        alone = gateway.chat(a.name, stream=streams)
        assert len(a.calls) == 6, name
        assert alone.status_code == (400 if status == 200 else status), name
        assert alone.headers.get("x-should-retry") == ("false" if status == 500 else None), name
        assert gateway.state_of(a.name)["healthy"], name


@pytest.mark.parametrize("has_output", [False, True])
def test_a_failed_response_for_a_bad_image_leaves_no_mark(serve, upstream, has_output):
    failed = {"status": "failed", "error": {"code": "invalid_image_url", "message": "No image."}}
    output = [named("response.output_text.delta", delta="x")] if has_output else []
    a = upstream(
        stream(*output, named("response.failed", response=failed)), **PROVIDERS["responses"]
    )
    gateway = serve(chain(a, retry=RETRIES))
    for _ in range(6):
        response = ask(gateway, "responses", stream=True)
        assert (response.status_code, "No image." in response.text) == (
            200 if output else 400,
            True,
        )
    assert len(a.calls) == 6
    assert gateway.state_of(a.name)["healthy"]


def test_a_crash_in_mid_stream_counts(serve, upstream):
    a = upstream(stream(delta("x"), event(errors.tgi("Request failed", "generation"))))
    gateway = serve(chain(a))
    assert all(events_of(gateway.chat(stream=True)).broken for _ in range(5))
    assert not gateway.state_of(a.name)["healthy"]


def test_every_vendors_prompt_that_is_too_long_is_recognised(serve, upstream):
    assert errors.TOO_LONG.keys() >= VENDORS.keys()
    a, b = upstream(), upstream()
    gateway = serve(chain(a, b, retry={"on_context_overflow": True} | RETRIES))
    for name, (status, body) in errors.TOO_LONG.items():
        a.script(sends(status, body))
        a.calls.clear()
        assert text_of(gateway.chat()) == b.name, name
        told = ask(gateway, "messages", model=a.name).json()["error"]
        assert told["code"] == "context_length_exceeded", name
        assert told["message"].startswith("prompt is too long"), name
        assert len(a.calls) == 2, name


def two_models(a, b, **fields):
    models = {name: {"backends": [a.name], **fields} for name in ("broken", "sound")}
    names = {
        name: {"fallback": [name.removeprefix("via-"), b.name]}
        for name in ("via-broken", "via-sound")
    }
    return chain(a, b, models=models | {b.name: {"backends": [b.name]}}, frontend_models=names)


def test_500_for_one_model_ejects_only_that_backend(serve, upstream):
    a = upstream(lambda call: (error(500) if call.json["model"] == "broken" else answer("a"))(call))
    b = upstream()
    gateway = serve(two_models(a, b))
    assert {text_of(gateway.chat("via-broken")) for _ in range(6)} == {b.name}
    assert len(a.calls) == 5
    assert text_of(gateway.chat("via-sound")) == "a"
    state = gateway.state_of(a.name)
    assert (state["healthy"], state["ejected_models"]) == (True, ["broken"])


def test_another_models_answers_do_not_hide_one_that_always_fails(serve, upstream):
    a = upstream(lambda call: (error(500) if call.json["model"] == "broken" else answer("a"))(call))
    gateway = serve(two_models(a, upstream()))
    for name in ["via-broken", "via-sound"] * 5:
        gateway.chat(name)
    assert gateway.state_of(a.name)["ejected_models"] == ["broken"]


def test_lost_connections_eject_the_whole_server(serve, upstream):
    a, b = upstream(drop), upstream()
    gateway = serve(two_models(a, b))
    for name in ["via-broken"] * 5 + ["via-sound"]:
        assert text_of(gateway.chat(name)) == b.name
    assert len(a.calls) == 5


def test_auto_leaves_out_an_ejected_backend_alone(serve, upstream):
    a = upstream(lambda call: (error(500) if call.json["model"] == "broken" else answer("a"))(call))
    prices = {"broken": 1, "sound": 2}
    models = {
        name: {"backends": [a.name], "tier": 5, "input_per_mtok": usd, "output_per_mtok": usd}
        for name, usd in prices.items()
    }
    gateway = serve(chain(a, models=models, frontend_models={}))
    assert gateway.dry_run("auto")["chain"][0] == "broken"
    for _ in range(5):
        gateway.chat("broken")
    wait_until(lambda: gateway.dry_run("auto")["chain"][0] == "sound", "auto to notice")


ECHOED = [
    errors.LOW_CREDIT,
    "API key not valid.",
    "insufficient_quota",
    "rate_limit_exceeded",
    "model_not_found",
    "The model `other` does not exist.",
    json.dumps(errors.openai("No.", "model_not_found")),
]


@pytest.mark.parametrize("status", [400, 404])
@pytest.mark.parametrize("quoting", ["{}", "{}: Extra inputs are not permitted", "No file '{}'"])
def test_echoed_words_rest_nothing(serve, upstream, status, quoting):
    a, b = upstream(), upstream()
    gateway = serve(chain(a, b))
    for words in ECHOED:
        escaped = "".join(f"\\u{ord(each):04x}" for each in words)
        tool = {"type": "function", "function": {"name": "HERE"}}
        for place in ({"prompt": "Say HERE now"}, {"HERE": 1}, {"tools": [tool]}):
            a.script(error(status, quoting.format(words), {"retry-after": 60}), answer("a"))
            gateway.chat_bytes(json.dumps(chat_body(**place)).replace("HERE", escaped))
            assert text_of(gateway.chat()) == "a", (words, place)


def test_words_in_the_middle_of_a_message_are_the_requests_fault(serve, upstream):
    a, b = upstream(error(400, f"Invalid value: '{errors.LOW_CREDIT}'")), upstream()
    assert serve(chain(a, b)).chat(prompt=errors.LOW_CREDIT).status_code == 400
    assert b.calls == []


def test_a_prompt_about_credit_does_not_hide_an_empty_account(serve, upstream):
    a, b = upstream(sends(*errors.OF_THE_ACCOUNT["anthropic credit"])), upstream()
    assert text_of(serve(chain(a, b)).chat(prompt=errors.LOW_CREDIT)) == b.name


def test_another_missing_model_that_the_request_names_rests_nothing(serve, upstream):
    missing = error(404, "The model `advisor-9` does not exist.", code="model_not_found")
    a, b = upstream(missing, answer("a")), upstream()
    gateway = serve(chain(a, b))
    gateway.chat(tools=[{"type": "image_generation", "engine": "advisor-9"}])
    assert text_of(gateway.chat()) == "a"


def test_a_models_name_under_a_wildcard_rests_nothing(serve, upstream):
    a = upstream()
    models = {a.name: {"backends": [a.name]}, "any/*": {"backends": [a.name], "model": "*"}}
    gateway = serve(chain(a, models=models))
    for name in ("insufficient_quota", "model_not_found", "rate_limit_exceeded"):
        for status in (400, 404):
            a.script(error(status, name, {"retry-after": 60}), answer("a"))
            assert gateway.chat(f"any/{name}").status_code == status
            assert text_of(gateway.chat("any/real")) == "a"


@pytest.mark.parametrize(
    ("status", "advice", "calls"), [(503, "false", 1), (429, "false", 1), (409, "true", 2)]
)
def test_x_should_retry_is_obeyed_and_relayed(serve, upstream, status, advice, calls):
    # openai/openai-python, _base_client.py: the header overrides the status.
    a, b = upstream(error(status, headers={"x-should-retry": advice})), upstream()
    with serve(chain(a, b, retry=RETRIES)).client() as client:
        for _ in range(10):  # Earns this worker a retry, whatever earlier tests have spent.
            client.post("/v1/chat/completions", json=chat_body(b.name))
        response = client.post("/v1/chat/completions", json=chat_body(a.name))
        assert (response.headers["x-should-retry"], len(a.calls)) == (advice, calls)
        assert text_of(client.post("/v1/chat/completions", json=chat_body())) == b.name


def test_a_429_keeps_its_quota_headers(serve, upstream, tmp_path):
    quota = {
        "x-ratelimit-remaining-requests": "0",
        "x-ratelimit-reset-tokens": "6m0s",
        "anthropic-ratelimit-unified-status": "rejected",
        "retry-after": "30",
    }
    a = upstream(error(429, headers=quota | {"openai-organization": "ours", "set-cookie": "a=b"}))
    config = chain(a, **callers(tmp_path, ada={}))
    config["principals"]["ada"]["limits"] = {"requests_per_minute": 50}
    gateway = serve(config)
    headers = gateway.chat(headers=bearer(key_of("ada"))).headers
    assert {name: headers[name] for name in quota} == quota
    assert "openai-organization" not in headers
    assert "set-cookie" not in headers


@pytest.mark.parametrize(
    "body",
    [
        errors.routed(errors.anthropic("the reason")),
        {"error": {"message": "Provider returned error", "metadata": {"raw": "the reason"}}},
        {"detail": [{"loc": ["body", "n"], "msg": "the reason", "input": "a secret prompt"}]},
        {"detail": "the reason"},
        {"message": {"detail": [{"loc": ["body"], "msg": "the reason"}]}, "object": "error"},
        {"error": "Bad Request", "message": "the reason"},
        {"Message": "the reason"},
        {"errors": [{"message": "the reason"}]},
        {"error": {"code": "x", "innererror": {"message": "the reason"}}},
        {"unheard_of": "the reason"},
        errors.google("the reason"),
        errors.tgi("the reason"),
    ],
)
def test_a_reshaped_error_keeps_its_reason(body):
    for dialect in DIALECTS.values():
        told = json.loads(dialect.translated_error(400, json.dumps(body).encode()))
        assert "the reason" in told["error"]["message"]
        assert "secret" not in told["error"]["message"]
        assert b"the reason" in dialect.error_event(json.dumps(body).encode(), b"")


def test_a_routers_inner_reason_reaches_a_client_of_another_dialect(serve, upstream):
    a = upstream(sends(400, errors.routed(errors.openai("Unknown tool `look`"))))
    told = refusal(ask(serve(chain(a)), "messages"), 400)
    assert told == "Provider returned error; Unknown tool `look`"
