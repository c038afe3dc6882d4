"""How a name in a request becomes a model, and what the response says about it."""

import pytest

from tests.harness.client import refusal, text_of
from tests.harness.configs import chain, replicas
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS
from tests.harness.replies import error

PREFIXES = ["x-fastproxy", "x-llmux"]


def labels(response):
    names = ("served-model", "policy", "route")
    return tuple(response.headers[f"x-fastproxy-{name}"] for name in names)


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
def test_the_response_says_who_answered_and_why(serve, upstream, streamed):
    a, b = upstream(), upstream()
    gateway = serve(chain(a, b, aliases={"fast": b.name}))
    assert labels(gateway.chat(stream=streamed)) == (a.name, "allowed", "default")
    assert labels(gateway.chat(b.name, stream=streamed)) == (b.name, "allowed", "direct")
    assert labels(gateway.chat("fast", stream=streamed)) == (b.name, "forced", "direct")
    assert [call.json["model"] for call in b.calls] == [b.name, b.name]


def test_every_response_has_a_request_id_of_its_own(serve, upstream):
    gateway = serve(chain(upstream()))
    responses = [gateway.chat(name) for name in ["chat", "unknown"] * ENOUGH_FOR_BOTH_WORKERS]
    assert len({each.headers["x-request-id"] for each in responses}) == len(responses)


def test_a_backend_may_know_the_model_by_another_name(serve, upstream):
    a = upstream()
    backends = [{"provider": a.name, "model": "the-backends"}]
    serve(replicas(a, model={"model": "the-models", "backends": backends})).chat()
    assert a.only_call.json["model"] == "the-backends"


def test_an_unknown_model_is_a_404_that_names_it(serve, upstream):
    a = upstream()
    gateway = serve(chain(a))
    response = gateway.chat("nonesuch")
    assert "nonesuch" in refusal(response, 404)
    assert response.headers["x-fastproxy-policy"] == "rejected"
    assert "model" in refusal(gateway.chat_bytes(b'{"messages": []}'), 404)
    assert a.calls == []


def test_default_model_serves_unknown_and_missing_names(serve, upstream):
    a, b = upstream(), upstream()
    gateway = serve(chain(a, b, default_model=b.name))
    assert text_of(gateway.chat("nonesuch")) == b.name
    assert text_of(gateway.chat_bytes(b'{"messages": []}')) == b.name
    assert text_of(gateway.chat()) == a.name
    assert [call.json["model"] for call in b.calls] == [b.name, b.name]


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_header_pins_the_model(serve, upstream, prefix):
    a, b = upstream(), upstream()
    response = serve(chain(a, b)).chat(headers={f"{prefix}-model": b.name})
    assert text_of(response) == b.only_call.json["model"] == b.name
    assert labels(response)[:2] == (b.name, "forced")


def test_a_pin_to_nothing_is_refused(serve, upstream):
    a = upstream()
    response = serve(chain(a)).chat(headers={"x-fastproxy-model": "nonesuch"})
    assert "nonesuch" in refusal(response, 404)
    assert a.calls == []


@pytest.mark.parametrize("prefix", PREFIXES)
def test_no_fallback_keeps_to_the_first_model(serve, upstream, prefix):
    a, b = upstream(error(503)), upstream()
    gateway = serve(chain(a, b))
    assert gateway.chat(headers={f"{prefix}-no-fallback": "true"}).status_code == 503
    assert b.calls == []
    assert text_of(gateway.chat(headers={f"{prefix}-no-fallback": "false"})) == b.name


def test_a_frontend_model_without_a_fallback_has_no_route(serve, upstream):
    response = serve(chain(upstream(), frontend_models={"chat": {}})).chat()
    assert refusal(response, 503)
    assert response.json()["error"]["code"] == "no_route"


def test_models_are_listed_with_the_smallest_window_they_reach(serve, upstream):
    a = upstream()
    models = {
        "org/large": {"backends": [a.name], "context": 32768},
        "small": {"backends": [a.name], "context": 4096},
    }
    frontend_models = {"chat": {"fallback": ["org/large", "small"]}}
    gateway = serve(
        chain(a, models=models, frontend_models=frontend_models, aliases={"big": "org/large"})
    )
    listing = gateway.get("/v1/models").json()
    assert listing["object"] == "list"
    entries = {entry["id"]: entry for entry in listing["data"]}
    for name, window in {"org/large": 32768, "small": 4096, "chat": 4096, "big": 32768}.items():
        assert entries[name]["object"] == "model"
        assert entries[name]["max_model_len"] == window
        assert gateway.get(f"/v1/models/{name}").json() == entries[name]
    assert "nonesuch" in refusal(gateway.get("/v1/models/nonesuch"), 404)
