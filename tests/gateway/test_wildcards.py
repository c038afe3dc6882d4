import pytest

from tests.harness.client import bearer, refusal, text_of
from tests.harness.configs import callers, key_of
from tests.harness.gateway import replace_file, run
from tests.harness.money import rows_of
from tests.harness.replies import answer, error


def wildcards(*upstreams, models, **sections):
    providers = {each.name: each.provider for each in upstreams}
    return {"anonymous": "principals" not in sections, "providers": providers, "models": models} | (
        sections
    )


def test_the_longest_wildcard_serves_and_its_part_fills_the_star(serve, upstream):
    a, b = upstream(), upstream(kind="azure", query={"api-version": "2024-10-21"})
    b.provider["base_url"] = b.origin
    models = {
        "*": {"backends": [a.name]},
        "hosted/*": {"backends": [a.name], "model": "*"},
        "hosted/azure-*": {"backends": [b.name], "model": "prod-*"},
        "hosted/exact": {"backends": [a.name], "model": "named"},
    }
    gateway = serve(wildcards(a, b, models=models) | {"models": {"plain": models["*"]}})
    gateway.publish(wildcards(a, b, models=models))
    for asked, sent in (("x/y", "x/y"), ("hosted/gpt-4o", "gpt-4o"), ("hosted/exact", "named")):
        assert gateway.chat(asked).headers["x-fastproxy-served-model"] == asked
        assert a.calls[-1].json["model"] == sent
    for part in ("one", "a/../b"):
        text_of(gateway.chat("x", headers={"x-fastproxy-model": f"hosted/azure-{part}"}))
    assert [call.path.split("/deployments/")[1] for call in b.calls] == [
        "prod-one/chat/completions",
        "prod-a%2F..%2Fb/chat/completions",
    ]
    assert [card["id"] for card in gateway.get("/v1/models").json()["data"]] == ["hosted/exact"]
    assert rows_of(gateway, requested_model="hosted/gpt-4o")[-1]["model"] == "hosted/*"
    for name in ("..", "two words", "*", "a\r\nb"):
        refusal(gateway.chat(name), 404)


def test_a_wrong_name_starts_no_cooldown_and_each_name_has_its_own_cache(serve, upstream, tmp_path):
    a = upstream(error(404, "The model `nope` does not exist"), answer("one"), answer("two"))
    models = {"a/*": {"backends": [a.name], "model": "*"}, "b/*": {"backends": [a.name]}}
    access = callers(tmp_path, app={"models": ["a/*"]})
    gateway = serve(wildcards(a, models=models, cache={"enabled": True}, **access))
    app = bearer(key_of("app"))
    assert gateway.chat("a/nope", headers=app).status_code == 404
    assert [text_of(gateway.chat(f"a/{n}", headers=app)) for n in "121"] == ["one", "two", "one"]
    refusal(gateway.chat("b/1", headers=app), 403)


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"aliases": {"x": "a/*"}}, "only a client can fill in"),
        ({"frontend_models": {"x": {"fallback": ["a/long-name-of-one"]}}}, "serves only the names"),
        ({"pools": {"p*": {"members": ["a/*"]}}}, "only a model's name"),
        ({"models": {"a/*": {"backends": ["p"], "tier": 1}}}, "can't take part in `auto`"),
    ],
)
def test_a_wildcard_is_for_clients_alone(tmp_path, sections, cause):
    providers = {"p": {"base_url": "http://127.0.0.1:9/v1"}}
    config = {"providers": providers, "models": {"a/*": {"backends": ["p"]}}} | sections
    assert cause in run("check", replace_file(tmp_path / "c.json", config), status=1).output
