"""Dry runs: they agree with real requests, change nothing, and explain themselves."""

import json
import random

import pytest

from tests.harness.client import bearer, chat_body, refusal, text_of
from tests.harness.commands import invoke, invoke_on
from tests.harness.configs import callers, chain, key_of, spilling
from tests.harness.replies import error, held

MODELS = [f"m{number}" for number in range(6)]
POOLS = ["p0", "p1"]
FRONTENDS = ["f0", "f1", "f2"]
CALLERS = ["ann", "bob", "cy"]
# Not lowest-latency: with nothing ever answering, it would be round-robin again.
POLICIES = ["cache-affinity", "least-loaded", "round-robin", "weighted"]


def some(rng, names, most):
    return rng.sample(names, rng.randint(1, most))


def random_rule(rng, later_frontends):
    conditions = {
        "principals": some(rng, CALLERS, 2),
        "roles": some(rng, CALLERS, 2),
        "stream": rng.random() < 0.5,
        "headers": {"X-Team": rng.choice("ab")},
        rng.choice(["min_prompt_tokens", "max_prompt_tokens"]): 100,
        rng.choice(["min_max_tokens", "max_max_tokens"]): 50,
        rng.choice(["min_request_cost_micros", "max_request_cost_micros"]): 200,
    }
    route = {"targets": some(rng, MODELS + POOLS, 3)}
    actions = [route, route | {"max_inflight_per_backend": 5}]
    actions += [{"action": "deny", "deny_status": rng.choice([403, 413])}]
    actions += [{"action": "jump", "jump_to": name} for name in later_frontends]
    chosen = dict(some(rng, list(conditions.items()), 2))
    return chosen | rng.choice(actions) | {"position": rng.randrange(10)}


def random_config(rng, mocks, folder):
    def model():
        return {
            "backends": some(rng, [each.name for each in mocks], 2),
            "policy": rng.choice([*POLICIES, "cheapest"]),
            "context": rng.choice([None, None, 150]),
            **rng.choice([{}, {"input_per_mtok": 1, "output_per_mtok": rng.randint(1, 3)}]),
        }

    def pool():
        members = [{"model": m, "weight": rng.randint(1, 3)} for m in rng.sample(MODELS, 3)]
        return {"policy": rng.choice(POLICIES), "members": members}

    def frontend(later):
        rules = [random_rule(rng, later) for _ in range(rng.randint(2, 4))]
        return {"rules": rules, "fallback": rng.sample(MODELS + POOLS, rng.randint(0, 4))}

    config = chain(
        *mocks,
        models={name: model() for name in MODELS},
        pools={name: pool() for name in POOLS},
        frontend_models={name: frontend(FRONTENDS[at + 1 :]) for at, name in enumerate(FRONTENDS)},
        **callers(folder, ann={}, bob={"models": rng.sample(MODELS, 4)}, cy={"direct": False}),
    )
    config["providers"][mocks[0].name] = mocks[0].provider | {"enabled": rng.random() < 0.5}
    return config


def random_request(rng):
    prompt = f"{rng.random()} " + "word " * rng.choice([1, 100, 300])
    fields = {"stream": rng.random() < 0.5, **rng.choice([{}, {"max_tokens": rng.randint(49, 51)}])}
    headers = {"x-team": rng.choice("ab")}
    headers |= rng.choice(
        [{}] * 8 + [{"x-fastproxy-model": "m1"}, {"x-fastproxy-no-fallback": "1"}]
    )
    return chat_body(rng.choice(FRONTENDS * 4 + POOLS + ["m0"]), prompt, **fields), headers


def test_dry_runs_and_real_requests_agree(serve, upstream, tmp_path):
    mocks = [upstream(error(401)) for _ in range(4)]  # A 401 fails over, and never ejects.
    routes, longest = set(), 0
    for seed in range(8):
        rng = random.Random(seed)
        gateway = serve(random_config(rng, mocks, tmp_path))
        for _ in range(40):
            (body, headers), caller = random_request(rng), rng.choice(CALLERS)
            told = gateway.dry_run(None, request=body, headers=headers, principal=caller)
            for mock in mocks:
                mock.calls.clear()

            headers |= bearer(key_of(caller))
            real = gateway.post("/v1/chat/completions", json=body, headers=headers)

            calls = sorted(
                (c.time, c.json["model"], mock.name) for mock in mocks for c in mock.calls
            )
            foretold = [
                (model, name) for model in told["chain"] for name in told["backends"][model]
            ]
            assert [call[1:] for call in calls] == foretold, (seed, told)
            assert real.headers.get("x-fastproxy-route") == told["route"], (seed, told)
            if denied := told["denied"]:
                assert refusal(real, denied["status"]) == denied["message"]
            else:
                assert real.status_code == 401
            routes.add(told["route"] and told["route"].split(":")[0])
            longest = max(longest, len(told["chain"]))
    assert routes == {None, "default", "direct", "jump", "rule"}
    assert longest >= 4


def test_a_dry_run_takes_no_turn_and_sends_nothing(serve, upstream):
    a, b, c = upstream(), upstream(), upstream()
    pool = {"policy": "round-robin", "members": [a.name, b.name, c.name]}
    gateway = serve(chain(a, b, c, pools={"chat": pool}, frontend_models={}))

    first, *others = (gateway.dry_run() for _ in range(5))

    assert others == [first] * 4
    assert a.calls + b.calls + c.calls == []
    assert [each["inflight"] for each in gateway.fleet()["providers"]] == [0, 0, 0]
    assert [text_of(gateway.chat()) for _ in range(3)] == first["chain"]


def test_the_command_explains_live_load_unless_told_to_ignore_it(launch, upstream, gate):
    local, cloud = upstream(held(gate)), upstream()
    gateway = launch(spilling(local, cloud, 1))
    gateway.begin()
    local.wait_for_calls()

    trace = gateway.run("dry-run", "chat", "--prompt", "Hello").stdout
    assert f"rule 0 fails: max_inflight_per_backend: 1, but {local.name} has load 1" in trace
    assert "prefix affinity" in trace
    assert f"Chain:  {cloud.name}" in trace

    remote = ("dry-run", "chat", "--idle", "--json", "--url", gateway.info["admin_url"])
    idle = json.loads(invoke(*remote, env={"FASTPROXY_ADMIN_TOKEN": gateway.admin_token}).stdout)
    assert (idle["route"], idle["rule_index"], idle["chain"]) == ("rule:0", 0, [local.name])
    assert idle == gateway.dry_run(live=False)
    assert "FASTPROXY_ADMIN_TOKEN" in invoke(*remote, status=1).output
    assert "wrong" in invoke(*remote, env={"FASTPROXY_ADMIN_TOKEN": "guess"}, status=1).output


def test_a_dry_run_can_be_set_at_another_time(serve, upstream):
    night, day = upstream(), upstream()
    rule = {"after": "22:00", "before": "06:00", "timezone": "Europe/Berlin", "tag": "night"}
    chat = {"rules": [rule | {"targets": [night.name]}], "fallback": [day.name]}
    gateway = serve(chain(night, day, frontend_models={"chat": chat}))

    assert gateway.dry_run(at="2030-01-31T21:00:00Z")["tag"] == "night"
    assert gateway.dry_run(at="2030-01-31T20:59:59Z")["chain"] == [day.name]


def test_bad_questions_are_refused_by_field(serve, upstream):
    gateway = serve(chain(upstream()))
    faults = {
        "model": None,
        "principal": "nobody",
        "roles": ["nothing"],
        "prompt_tokens": -1,
        "at": "2030-01-31T22:00:00",
        "request": [],
        "promt": "misspelt",
    }
    for field, value in faults.items():
        response = gateway.admin.post(
            "/admin/routing/dry-run", json={"model": "chat", field: value}
        )
        assert field in refusal(response, 400)
    assert "body" in refusal(gateway.admin.post("/admin/routing/dry-run", content=b"{"), 400)
    assert gateway.dry_run("missing")["denied"]["status"] == 404


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--header", "no-value"], "NAME=VALUE"),
        (["--request", "absent.json"], "can't read absent.json"),
        (["--principal", "nobody"], "`nobody` is not configured"),
    ],
)
def test_the_command_refuses_bad_input(serve, upstream, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    gateway = serve(chain(upstream()))
    assert message in invoke_on(gateway, "dry-run", "chat", *flags, status=1).output


def test_the_command_says_when_there_is_no_gateway(upstream, tmp_path):
    assert "no gateway" in invoke("dry-run", "chat", "--data-dir", tmp_path, status=1).output
    remote = ("dry-run", "chat", "--url", upstream(down=True).origin)
    assert "can't reach" in invoke(*remote, env={"FASTPROXY_ADMIN_TOKEN": "any"}, status=1).output
