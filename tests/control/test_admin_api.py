"""Editing the configuration through the admin port."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema_rs
import pytest

from tests.harness.client import bearer, refusal, text_of
from tests.harness.commands import invoke, invoke_on
from tests.harness.configs import callers, chain, key_of
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS, Gateway, replace_file
from tests.malformed import MALFORMED_RULES

NOWHERE = {"base_url": "http://127.0.0.1:9/v1", "enabled": False}
BASE = {
    "providers": {"p": NOWHERE},
    "models": {"m": {"backends": ["p"]}},
    "frontend_models": {"chat": {"fallback": ["m"]}},
    "roles": {"all": {"models": ["*"]}},
    "principals": {"ci": {"roles": ["all"]}},
}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    gateway = Gateway(tmp_path_factory.mktemp("admin"), BASE)
    try:
        yield gateway.wait_until_ready()
    finally:
        gateway.stop()


@pytest.fixture
def gateway(running):
    running.admin.post("/admin/snapshots", json=BASE).raise_for_status()
    yield running
    running.check_log()


def version_of(gateway):
    return gateway.admin.get("/admin/snapshots/current").json()["version"]


def test_a_malformed_rule_is_refused_by_its_field_in_the_api_and_in_a_file(gateway, tmp_path):
    before = version_of(gateway)
    for change, field in MALFORMED_RULES:
        rule = {"targets": ["m"]} | change
        response = gateway.admin.post("/admin/frontend-models/chat/rules", json=rule)
        assert f"rules[0].{field}" in refusal(response, 400), rule
    assert version_of(gateway) == before

    plain = [each for each in MALFORMED_RULES if each[0].get("jump_to") != "chat"]
    frontends = {f"f{n}": {"rules": [{"targets": ["m"]} | r]} for n, (r, _) in enumerate(plain)}
    frontends["chat"] = {"fallback": ["m"]}
    file = replace_file(tmp_path / "bad.json", BASE | {"frontend_models": frontends})
    errors = json.loads(invoke_on(gateway, "check", file, "--json", status=1).stdout)["errors"]
    assert {error["path"] for error in errors} == {
        f"frontend_models.f{number}.rules[0].{field}" for number, (_, field) in enumerate(plain)
    }


@pytest.mark.parametrize(
    ("kind", "entry"),
    [
        ("providers", NOWHERE),
        ("models", {"backends": [{"provider": "p"}]}),
        ("pools", {"members": [{"model": "m"}]}),
        ("frontend-models", {"fallback": ["m"]}),
        ("aliases", "m"),
        ("roles", {"models": ["m"]}),
        ("principals", {"roles": ["all"]}),
        ("projects", {"local_only": True}),
        ("prompt-classes", {"examples": ["Why?"]}),
    ],
)
def test_an_entry_of_each_kind_comes_and_goes(gateway, kind, entry):
    admin, path = gateway.admin, f"/admin/{kind}/team/é"
    admin.post("/admin/snapshots", json=BASE | {"embedder": {"model": "m"}}).raise_for_status()
    created = admin.put(path, json=entry)
    assert created.status_code == 201, created.text
    served = {worker["snapshot_version"] for worker in gateway.fleet()["workers"]}
    assert served == {created.json()["version"]}
    assert admin.get(path).json() == entry == admin.get(f"/admin/{kind}").json()["team/é"]
    again = admin.put(path, json=entry)
    assert (again.status_code, again.json()["is_new"]) == (200, False)
    assert admin.delete(path).status_code == 200
    assert admin.get(path).status_code == admin.delete(path).status_code == 404


def test_twenty_concurrent_writes_lose_none(gateway):
    before, admin = version_of(gateway), gateway.admin

    def write(number):
        rule = {"min_prompt_tokens": number, "targets": ["m"], "tag": f"t{number}", "position": 0}
        return admin.post("/admin/frontend-models/chat/rules", json=rule).raise_for_status().json()

    with ThreadPoolExecutor(20) as pool:
        versions = sorted(answer["version"] for answer in pool.map(write, range(20)))
    assert versions == list(range(before + 1, before + 21))
    rules = admin.get("/admin/frontend-models/chat").json()["rules"]
    assert {rule["tag"] for rule in rules} == {f"t{number}" for number in range(20)}


def test_rules_are_inserted_moved_and_deleted_by_position(gateway):
    admin, path = gateway.admin, "/admin/frontend-models/chat/rules"

    def tags():
        return "".join(r["tag"] for r in admin.get("/admin/frontend-models/chat").json()["rules"])

    for tag, position in (("a", None), ("b", None), ("c", 1)):
        response = admin.post(path, json={"targets": ["m"], "tag": tag, "position": position})
        assert response.status_code == 201, response.text
    assert tags() == "acb"
    admin.put(f"{path}/0", json={"targets": ["m"], "tag": "d", "position": 2}).raise_for_status()
    assert tags() == "cbd"
    admin.delete(f"{path}/1").raise_for_status()
    assert tags() == "cd"
    assert "has 0, 1" in refusal(admin.delete(f"{path}/5"), 404)


def test_a_stale_if_match_changes_nothing(gateway):
    admin = gateway.admin
    seen = {"if-match": admin.get("/admin/models/m").headers["etag"]}
    assert admin.put("/admin/aliases/one", json="m", headers=seen).status_code == 201
    refusal(admin.put("/admin/aliases/two", json="m", headers=seen), 412)
    assert admin.get("/admin/aliases").json() == {"one": "m"}


@pytest.mark.parametrize(
    ("method", "path", "body", "cause"),
    [
        ("PUT", "aliases/one?dry_run=true", '"m"', "dry_run: this route has no such"),
        ("POST", "rollout/abort?dry_run=true", "", "dry_run: this route has no such"),
        ("POST", "snapshots?dryrun=true", "{}", "did you mean `dry_run`"),
        ("PUT", "principals/ci", "null", "must not be null"),
        ("PUT", "principals/ci", "", "body: is required"),
        ("PUT", "principals/ci/", "{}", "mistaken path"),
        ("PUT", "frontend-models/chat/rules", '{"rules": []}', "mistaken path"),
        ("POST", "keys", '{"principal": "ci"}', "Content-Type: application/json"),
        ("POST", "snapshots/last/rollback", "", "version: must be a whole number, or must be"),
    ],
)
def test_a_mistake_changes_nothing_and_is_named(gateway, method, path, body, cause):
    before = version_of(gateway)
    as_curl_does = {"content-type": "application/x-www-form-urlencoded"}
    response = gateway.admin.request(method, f"/admin/{path}", content=body, headers=as_curl_does)
    assert cause in refusal(response, 400)
    assert version_of(gateway) == before


def test_a_typed_data_dir_outranks_the_url_in_the_environment(gateway, tmp_path):
    before, folder = version_of(gateway), tmp_path / "other"
    env = {"FASTPROXY_URL": gateway.info["admin_url"], "FASTPROXY_ADMIN_TOKEN": gateway.admin_token}
    publish = ("publish", replace_file(tmp_path / "empty.json", {}), "--data-dir", folder)
    assert "would become version 1" in invoke(*publish, "--dry-run", env=env).stdout
    assert not folder.exists()
    assert "Version 1 is stored" in invoke(*publish, "--force", env=env).stdout
    shown = invoke("history", "--json", env=env | {"FASTPROXY_DATA_DIR": str(folder)})
    assert json.loads(shown.stdout)["current"] == before


def test_removing_a_principal_says_which_keys_go_with_it(gateway, tmp_path):
    gateway.admin.put("/admin/principals/temp", json={}).raise_for_status()
    key = gateway.admin.post("/admin/keys", json={"principal": "temp"}).json()
    preview = invoke_on(gateway, "publish", replace_file(tmp_path / "base.json", BASE), "--dry-run")
    assert "principal temp would revoke its key" in preview.stderr
    answer = gateway.admin.post("/admin/snapshots/previous/rollback").json()
    assert answer["revoked_keys"] == {key["id"]: "temp"}


def test_what_is_in_use_stays_but_a_jumps_destination_may_go(gateway):
    admin = gateway.admin
    admin.put("/admin/aliases/fast", json="m")
    message = refusal(admin.delete("/admin/models/m"), 409)
    assert "frontend_models.chat" in message
    assert "aliases.fast" in message
    admin.put(
        "/admin/frontend-models/hop", json={"rules": [{"action": "jump", "jump_to": "chat"}]}
    ).raise_for_status()
    assert "chat" in " ".join(admin.delete("/admin/frontend-models/chat").json()["warnings"])


@pytest.mark.parametrize("by_url", [False, True], ids=["locally", "by url"])
def test_the_commands_guard_edits_and_keep_a_history(gateway, tmp_path, by_url):
    def command(*args, **options):
        if not by_url:
            return invoke_on(gateway, *args, **options)
        env = {"FASTPROXY_ADMIN_TOKEN": gateway.admin_token}
        return invoke(*args, "--url", gateway.info["admin_url"], env=env, **options)

    rule = {"after": "22:00", "headers": {"x-no": "no"}, "targets": ["m"], "tag": "1e3"}
    author = {"x-fastproxy-author": "the%20pipeline"}
    path = "/admin/frontend-models/chat/rules"
    edited = gateway.admin.post(path, json=rule, headers=author).json()["version"]
    newest = json.loads(command("history", "--json").stdout)["snapshots"][0]
    assert (newest["version"], newest["author"]) == (edited, "the pipeline")
    assert "+ frontend_models.chat.rules" in command("history", "--limit", 1).stdout

    file = replace_file(tmp_path / "base.json", BASE)
    preview = command("publish", file, "--dry-run").output
    assert "- frontend_models.chat.rules" in preview
    assert "needs --force" in preview
    assert "the pipeline" in command("publish", file, status=1).output

    exported = replace_file(tmp_path / "exported.yaml", command("export").stdout)
    assert f"No change; version {edited} stays" in command("publish", exported).stdout
    assert f"Version {edited + 1} is live" in command("publish", file).stdout
    assert f"Version {edited + 2} is live" in command("rollback").stdout
    assert gateway.admin.get("/admin/frontend-models/chat").json()["rules"] == [rule]
    command("publish", file, status=1)
    assert f"Version {edited + 3} is live" in command("publish", file, "--force").stdout
    assert "there is no version 9999" in command("rollback", 9999, status=1).output

    key = json.loads(command("keys", "create", "ci", "--expires", "1d", "--json").stdout)
    assert gateway.get("/v1/models", headers=bearer(key["key"])).status_code == 200
    assert key["expires"] in command("keys", "list").stdout
    command("keys", "revoke", key["id"])
    assert gateway.get("/v1/models", headers=bearer(key["key"])).status_code == 401


def test_a_revoked_key_fails_everywhere_at_once_and_no_rollback_revives_it(gateway):
    admin, before = gateway.admin, version_of(gateway)
    revoked, orphaned = (admin.post("/admin/keys", json={"principal": "ci"}).json() for _ in "12")

    def statuses(key):
        tries = range(ENOUGH_FOR_BOTH_WORKERS)
        return {gateway.get("/v1/models", headers=bearer(key["key"])).status_code for _ in tries}

    assert statuses(revoked) == statuses(orphaned) == {200}
    admin.delete(f"/admin/keys/{revoked['id']}").raise_for_status()
    assert statuses(revoked) == {401}
    admin.delete("/admin/principals/ci").raise_for_status()
    admin.post(f"/admin/snapshots/{before}/rollback").raise_for_status()
    assert "ci" in admin.get("/admin/principals").json()
    assert statuses(revoked) == statuses(orphaned) == {401}
    assert revoked["key"] not in admin.get("/admin/keys").text
    assert gateway.files_holding(revoked["key"]) == []


def test_every_route_refuses_a_missing_token_and_a_clients_key(gateway):
    key = gateway.admin.post("/admin/keys", json={"principal": "ci"}).json()["key"]
    paths = gateway.admin.get("/openapi.json").json()["paths"] | {"/openapi.json": ["get"]}
    routes = [(method, re.sub(r"{\w+}", "1", path)) for path in paths for method in paths[path]]
    assert len(routes) > 60
    with gateway.client() as stranger:
        for method, path in routes:
            for headers in ({}, bearer(key)):
                answer = stranger.request(method, gateway.info["admin_url"] + path, headers=headers)
                assert answer.status_code == (200 if path == "/metrics" else 401), (method, path)


def test_a_reload_of_the_file_never_overwrites_an_admin_edit(launch, upstream, tmp_path):
    a, b = upstream(), upstream()
    config = chain(a, b, **callers(tmp_path, app={}))
    first = launch(config)
    first.admin.put("/admin/frontend-models/chat", json={"fallback": [b.name]}).raise_for_status()
    first.stop()
    second = launch(config | {"queue": {"max_waiting": 5}}, data_dir=first.data_dir)
    assert "publish --force" in second.log
    assert text_of(second.chat(headers=bearer(key_of("app")))) == b.name


def test_the_json_schema_agrees_with_the_validator():
    validator = jsonschema_rs.validator_for(json.loads(invoke("schema").stdout))
    assert validator.is_valid(BASE)
    assert not validator.is_valid(BASE | {"modles": {}})
    assert not validator.is_valid({"models": {"m": {"backends": ["p"], "tier": 9}}})
