import json
import random

import pytest

from tests.harness.client import bearer, chat_body, refusal, text_of
from tests.harness.configs import callers, chain, key_of
from tests.harness.replies import answer, drop, error, respond

PRIVACY = {"block_cloud_patterns": ["Project Bluebird"], "detectors": ["credit_cards"]}
SECRET = "about PROJECT bluebird"
HELLO = {"role": "user", "content": "Hello"}


def call_with(arguments):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


FLAGGED = [
    ("chat/completions", {"messages": [{"role": "user", "content": SECRET}, HELLO]}),
    ("chat/completions", {"messages": [HELLO, {"role": "tool", "content": SECRET}]}),
    ("chat/completions", {"messages": [call_with(json.dumps({"q": SECRET})), HELLO]}),
    ("chat/completions", {"messages": [call_with('{"q": "project \\u0062luebird"}'), HELLO]}),
    ("chat/completions", {"messages": [HELLO], "tools": [{"function": {"description": SECRET}}]}),
    ("chat/completions", {"messages": [{"role": "user", "content": "4111 1111 1111 1111"}]}),
    ("completions", {"prompt": ["fine", SECRET]}),
    ("completions", {"prompt": [1, 2, 3]}),
    ("embeddings", {"input": SECRET}),
    ("rerank", {"query": "q", "documents": [{"text": SECRET}]}),
    ("moderations", {"input": [{"type": "text", "text": SECRET}]}),
    ("images/generations", {"prompt": SECRET}),
    ("audio/speech", {"input": SECRET, "voice": "v"}),
]


def test_flagged_text_stays_local_wherever_it_stands(serve, upstream):
    cloud, local = upstream(), upstream(local=True)
    gateway = serve(chain(cloud, local, privacy=PRIVACY))
    for path, body in FLAGGED:
        response = gateway.post(f"/v1/{path}", json={"model": "chat", **body})
        assert response.headers["x-fastproxy-served-model"] == local.name, (path, body)
    escaped = json.dumps(chat_body(prompt=SECRET)).replace("blue", "\\u0062\\u006Cue")
    assert text_of(gateway.chat_bytes(escaped)) == local.name
    local.script(respond({"text": "heard"}))
    form = {"data": {"model": "chat", "prompt": SECRET}, "files": {"file": ("a.wav", b"RIFF")}}
    assert gateway.post("/v1/audio/transcriptions", **form).json() == {"text": "heard"}
    assert not cloud.calls
    assert text_of(gateway.chat(prompt="about a blue bird")) == cloud.name
    assert not gateway.files_holding(SECRET)


def test_with_no_local_model_left_the_request_fails_without_naming_the_text(serve, upstream):
    cloud, local = upstream(), upstream(error(503), local=True)
    gateway = serve(chain(local, cloud, privacy=PRIVACY))
    assert gateway.chat(prompt=SECRET).status_code == 503
    message = refusal(gateway.chat(prompt=SECRET, headers={"x-fastproxy-model": cloud.name}), 403)
    assert "privacy" in message
    assert "bluebird" not in message.lower()
    assert not cloud.calls


def test_a_project_binds_every_route_and_a_header_cannot_change_a_principals(
    serve, upstream, tmp_path
):
    cloud, local = upstream(), upstream(local=True)
    people = callers(tmp_path, ada={}, bob={})
    people["principals"]["ada"]["project"] = "closed"
    projects = {"closed": {"local_only": True}, "wary": {"forbid_providers": [cloud.name]}}
    gateway = serve(chain(cloud, local, projects=projects | {"open": {}}, **people))

    def ask(who, project, model="chat"):
        return gateway.chat(model, headers=bearer(key_of(who)) | {"x-fastproxy-project": project})

    assert text_of(ask("ada", "open")) == text_of(ask("bob", "wary")) == local.name
    assert "closed" in refusal(ask("ada", "open", cloud.name), 403)
    assert "wary" in refusal(ask("bob", "wary", cloud.name), 403)
    assert "nope" in refusal(ask("bob", "nope"), 400)
    assert not cloud.calls
    assert text_of(ask("bob", "open")) == cloud.name


def random_routes(rng, upstreams):
    providers = [each.name for each in upstreams]
    models = {
        f"m{n}": {
            "backends": rng.sample(providers, rng.randint(1, 3)),
            "policy": rng.choice(["cache-affinity", "round-robin", "cheapest", "least-loaded"]),
            "tier": rng.randint(1, 5),
            "input_per_mtok": rng.random(),
            "output_per_mtok": 1,
        }
        for n in range(5)
    }
    pools = {"pool": {"members": rng.sample(list(models), 3), "policy": "round-robin"}}
    targets = [*models, "pool", "auto"]
    conditions = [{"stream": True}, {"class": "private_sensitive"}, {"max_prompt_tokens": 9}]
    ceiling = {"max_inflight_per_backend": 1, "targets": rng.sample(list(models), 2)}

    def frontend(*more):
        rules = [each | {"targets": rng.sample(targets, 2)} for each in rng.sample(conditions, 2)]
        return {"rules": [*more, *rules], "fallback": rng.sample(targets, 3)}

    jump = {"stream": False, "action": "jump", "jump_to": "other"}
    return {
        "models": models,
        "pools": pools,
        "aliases": {"alias": rng.choice(list(models))},
        "frontend_models": {"chat": frontend(jump), "other": frontend(), "busy": frontend(ceiling)},
        "default_model": rng.choice(targets),
        "retry": {"max_retries": 1, "backoff_initial_ms": 0, "on_context_overflow": True},
        "cache": {"enabled": rng.random() < 0.5},
    }


@pytest.mark.parametrize("seed", range(6))
def test_no_mix_of_rules_pins_pools_and_failures_sends_flagged_text_out(serve, upstream, seed):
    rng, luck = random.Random(seed), random.Random(seed)
    overflow = error(400, "maximum context length exceeded", code="context_length_exceeded")
    replies = [answer("ok")] * 5 + [error(500), error(429), error(401), overflow, drop]

    def flaky(call):
        luck.choice(replies)(call)

    local, cloud = [upstream(flaky, local=True) for _ in "ab"], [upstream(flaky) for _ in "ab"]
    routes = random_routes(rng, local + cloud)
    gateway = serve(chain(*local, *cloud, privacy=PRIVACY, **routes))
    names = [*routes["models"], "pool", "auto", "alias", "chat", "other", "busy", "unknown"]
    for number in range(80):
        options = {
            "x-fastproxy-model": rng.choice([*routes["models"], "alias"]),
            "x-fastproxy-session": rng.choice("st"),
            "x-fastproxy-profile": "interactive",
            "x-fastproxy-no-fallback": "true",
        }
        headers = {name: value for name, value in options.items() if rng.random() < 0.3}
        prompt = f"{rng.choice([SECRET, 'hello'])} {number}"
        gateway.chat(rng.choice(names), prompt=prompt, stream=rng.random() < 0.5, headers=headers)

    def received(upstreams, text):
        return sum(text.encode() in call.body for each in upstreams for call in each.calls)

    assert received(cloud, SECRET) == 0
    assert received(local, SECRET) > 5
    assert received(cloud, "hello") > 5
