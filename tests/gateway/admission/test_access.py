"""Keys and grants."""

import json

import pytest

from tests.harness.client import bearer, chat_body, refusal, text_of
from tests.harness.configs import chain
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS, replace_file
from tests.harness.replies import answer, error
from tests.harness.waiting import wait_until

KEY = "sk-MARKER-0123456789abcdef0123456789"
EVERYTHING = {"all": {"models": ["*"]}}


@pytest.fixture
def callers(tmp_path):
    """`callers(name=[roles])` is a `principals` section; `as_(name)` calls as one of them."""

    def section(**roles_of):
        return {
            name: {"roles": roles, "key_file": str(replace_file(tmp_path / name, f"{KEY}{name}\n"))}
            for name, roles in roles_of.items()
        }

    return section


def as_(name):
    return bearer(KEY + name)


def listed(gateway, name):
    return {entry["id"] for entry in gateway.get("/v1/models", headers=as_(name)).json()["data"]}


def test_a_key_comes_in_any_of_three_headers_and_must_be_right(launch, upstream):
    a = upstream()
    principals = {"ci": {"roles": ["all"], "key_env": "CI_KEY"}}
    gateway = launch(chain(a, roles=EVERYTHING, principals=principals), env={"CI_KEY": KEY})

    for header, form in [("authorization", "Bearer {}"), ("x-api-key", "{}"), ("api-key", "{}")]:
        assert text_of(gateway.chat(headers={header: form.format(KEY)})) == a.name
        for wrong in (KEY[:-1], KEY + "0", KEY.lower()):
            assert "key" in refusal(gateway.chat(headers={header: form.format(wrong)}), 401)

    assert "key" in refusal(gateway.chat(), 401)
    assert refusal(gateway.chat("nonesuch"), 401)
    assert refusal(gateway.get("/v1/models"), 401)
    assert len(a.calls) == 3
    assert [gateway.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_a_principal_whose_key_is_unset_or_empty_lets_nobody_in(launch, upstream):
    principals = {name: {"roles": ["all"], "key_env": name} for name in ("UNSET_KEY", "EMPTY_KEY")}
    config = chain(upstream(), roles=EVERYTHING, principals=principals)
    gateway = launch(config, env={"EMPTY_KEY": ""})
    for headers in ({}, {"x-api-key": ""}, {"authorization": "Bearer"}, bearer("None")):
        assert refusal(gateway.chat(headers=headers), 401)


def test_a_minted_key_works_until_it_is_revoked_and_is_never_stored(launch, upstream):
    gateway = launch(chain(upstream(), roles=EVERYTHING, principals={"ci": {"roles": ["all"]}}))

    def statuses(minted):
        headers = bearer(minted["key"])
        return {gateway.chat(headers=headers).status_code for _ in range(ENOUGH_FOR_BOTH_WORKERS)}

    first, second = (json.loads(gateway.run("keys", "create", "ci", "--json").stdout) for _ in "12")
    assert statuses(first) == statuses(second) == {200}

    listing = gateway.run("keys", "list", "--json").stdout
    assert {first["id"], second["id"]} <= {entry["id"] for entry in json.loads(listing)}
    assert first["key"] not in listing
    assert gateway.files_holding(first["key"][-20:]) == []

    gateway.run("keys", "revoke", first["id"])
    assert (statuses(first), statuses(second)) == ({401}, {200})

    assert "nobody" in gateway.run("keys", "create", "nobody", status=1).output
    assert "no key" in gateway.run("keys", "revoke", "no-such-id", status=1).output

    gateway.publish(chain(upstream(), roles=EVERYTHING, principals={"cd": {"roles": ["all"]}}))
    assert statuses(second) == {401}


def test_a_principals_key_file_is_read_again_when_it_changes(serve, upstream, callers, tmp_path):
    gateway = serve(chain(upstream(), roles=EVERYTHING, principals=callers(ci=["all"])))

    def always(key, status):
        tries = range(ENOUGH_FOR_BOTH_WORKERS)
        return all(gateway.chat(headers=bearer(key)).status_code == status for _ in tries)

    assert always(KEY + "ci", 200)
    replace_file(tmp_path / "ci", KEY + "rotated")
    wait_until(lambda: always(KEY + "rotated", 200), "the new key to work")
    assert always(KEY + "ci", 401)


def test_the_callers_secrets_go_nowhere(launch, upstream):
    a = upstream(answer("ok"), error(500))
    principals = {"ci": {"roles": ["all"], "key_env": "CI_KEY"}}
    gateway = launch(chain(a, roles=EVERYTHING, principals=principals), env={"CI_KEY": KEY})

    def call(key):
        names = ("x-api-key", "api-key", "x-goog-api-key", "proxy-authorization", "cookie")
        return gateway.post(
            "/v1/chat/completions",
            json=chat_body(),
            headers=bearer(key) | dict.fromkeys(names, key),
            params={"key": key, "api-key": key},
        )

    responses = [call(KEY), call(KEY), call("sk-MARKER-wrong")]
    a.close()
    responses.append(call(KEY))
    assert [each.status_code for each in responses] == [200, 500, 401, 502]

    gateway.stop()
    assert not any(b"MARKER" in each.raw or "authorization" in each.headers for each in a.calls)
    assert not any("MARKER" in f"{each.headers.raw} {each.text}" for each in responses)
    assert gateway.files_holding("MARKER") == []


def test_failover_never_reaches_a_model_the_key_may_not_use(serve, upstream, callers):
    local, cloud = upstream(down=True, local=True), upstream()
    roles = {"local-only": {"models": [local.name]}, **EVERYTHING}
    principals = callers(intern=["local-only"], boss=["all"])
    gateway = serve(chain(local, cloud, roles=roles, principals=principals))

    for streamed in [False, True] * 5:
        assert refusal(gateway.chat(stream=streamed, headers=as_("intern")), 502)
    assert cloud.calls == []
    assert text_of(gateway.chat(headers=as_("boss"))) == cloud.name


def test_no_way_of_naming_a_model_gets_around_its_grant(serve, upstream, callers):
    dear, cheap = upstream(), upstream()
    config = chain(
        dear,
        cheap,
        aliases={"best": dear.name},
        default_model=dear.name,
        roles={"thrifty": {"models": [cheap.name]}},
        principals=callers(ci=["thrifty"]),
    )
    gateway = serve(config)
    twice = f'{{"model":"{cheap.name}","messages":[],"model":"{dear.name}"}}'

    assert dear.name in refusal(gateway.chat(dear.name, headers=as_("ci")), 403)
    assert refusal(gateway.chat("best", headers=as_("ci")), 403)
    assert refusal(gateway.chat("served-by-default", headers=as_("ci")), 403)
    assert refusal(gateway.chat(headers=as_("ci") | {"x-fastproxy-model": dear.name}), 403)
    assert refusal(gateway.chat_bytes(twice.encode(), as_("ci")), 403)
    assert text_of(gateway.chat(headers=as_("ci"))) == cheap.name
    assert dear.calls == []

    assert listed(gateway, "ci") == {"chat", cheap.name}
    assert refusal(gateway.get(f"/v1/models/{dear.name}", headers=as_("ci")), 404)


def test_grants_are_globs_that_add_up_over_roles(serve, upstream, callers):
    a = upstream()
    names = ["gemma-2b", "gemma-9b", "qwen", "qwen-large"]
    config = chain(
        a,
        models={name: {"backends": [a.name]} for name in names},
        frontend_models={"chat": {"fallback": ["qwen-large"]}},
        roles={"gemmas": {"models": ["gemma-*"]}, "qwen": {"models": ["qwen"]}},
        principals=callers(one=["gemmas"], both=["gemmas", "qwen"], none=[]),
    )
    gateway = serve(config)
    for caller, granted in {"one": names[:2], "both": names[:3], "none": []}.items():
        statuses = {n: gateway.chat(n, headers=as_(caller)).status_code for n in [*names, "chat"]}
        assert statuses == {name: 200 if name in granted else 403 for name in statuses}
        assert listed(gateway, caller) == set(granted)


def test_any_role_with_direct_false_confines_a_caller_to_frontend_models(serve, upstream, callers):
    a = upstream()
    roles = {"routed": {"models": ["*"], "direct": False}, **EVERYTHING}
    principals = callers(app=["all", "routed"])
    gateway = serve(chain(a, aliases={"fast": a.name}, roles=roles, principals=principals))

    assert refusal(gateway.chat(a.name, headers=as_("app")), 403)
    assert refusal(gateway.chat("fast", headers=as_("app")), 403)
    assert refusal(gateway.chat(headers=as_("app") | {"x-fastproxy-model": a.name}), 403)
    assert a.calls == []
    assert text_of(gateway.chat(headers=as_("app"))) == a.name
    assert listed(gateway, "app") == {"chat"}


def test_a_role_may_list_the_frontend_models_it_can_name(serve, upstream, callers):
    a = upstream()
    config = chain(
        a,
        frontend_models={name: {"fallback": [a.name]} for name in ("team-chat", "board-chat")},
        roles={"team": {"models": ["*"], "frontend_models": ["team-*"]}},
        principals=callers(app=["team"]),
    )
    gateway = serve(config)
    assert text_of(gateway.chat("team-chat", headers=as_("app"))) == a.name
    assert "board-chat" in refusal(gateway.chat("board-chat", headers=as_("app")), 403)
    assert listed(gateway, "app") == {"team-chat", a.name}
