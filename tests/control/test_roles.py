"""Who may do what on the admin port, and the trace that it leaves."""

import json
import re

import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient

from fastproxy.control import auditor
from fastproxy.control.errors import explain_errors
from fastproxy.control.roles import AdminRequest, authorize, visit
from fastproxy.services.admin.tokens import MAIN
from tests.harness.client import bearer
from tests.harness.cluster import needs_redis
from tests.harness.commands import invoke_on
from tests.harness.gateway import Gateway, run
from tests.harness.money import as_, code_of, each_call, priced
from tests.harness.upstream import Upstream
from tests.harness.waiting import wait_until

ROLES = ("viewer", "team-admin", "operator", "admin")
STATS = "GET /api/stats/(?!shadow).*|GET /admin/(me|status)"
VIEWING = f"{STATS}|GET .*/(shadow|(fleet|rollout|snapshots).*)|POST .*/(dry-run|evaluate)"
MAY = {
    None: "GET /metrics",
    "viewer": VIEWING,
    "team-admin": f"{STATS}|.* /admin/keys.*",
    "operator": f"{VIEWING}|.*/(drain|rollback|promote|abort)|DELETE /admin/cache",
    "admin": ".*",
}
WEBHOOK = "http://127.0.0.1:9/a-secret-path"


def company(folder, mock):
    """Everything of the other team's has "zebra" in its name, or 777 in its amount."""
    principals = {
        "app": {"project": "docs", "budget": {"daily_max_usd": 50}},
        "zebra-app": {"project": "zebra", "budget": {"daily_max_usd": 777}},
    }
    for each in principals.values():
        each["end_users"] = {"budget": each["budget"]}
    projects = {
        "docs": {"budget": {"daily_max_usd": 10}},
        "zebra": {"budget": {"daily_max_usd": 777}},
    }
    sections = {
        "projects": projects,
        "budgets": {"daily_max_usd": 777},
        "alerts": {"webhook": WEBHOOK},
    }
    config = priced(folder, {mock: each_call(1)}, principals, **sections)
    config["models"]["zebra-model"] = {"backends": [mock.name], "per_request_usd": 7.77}
    return config


def mint(gateway, role, name=None):
    wanted = {
        "name": name or f"the-{role}",
        "role": role,
        "project": "docs" if role == "team-admin" else None,
    }
    return gateway.admin.post("/admin/tokens", json=wanted).raise_for_status().json()


def audit_of(gateway):
    return gateway.admin.get("/admin/audit", params={"limit": 10_000}).json()["entries"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, mock = tmp_path_factory.mktemp("roles"), Upstream()
    gateway = Gateway(folder, company(folder, mock), workers=1)
    try:
        gateway.wait_until_ready()
        gateway.mock = mock
        gateway.as_ = {role: bearer(mint(gateway, role)["token"]) for role in ROLES}
        gateway.as_[None] = bearer("wrong")
        yield gateway
    finally:
        gateway.stop()
        mock.close()
    gateway.check_log()


def operations(gateway):
    paths = gateway.admin.get("/openapi.json").json()["paths"]
    return [(method.upper(), path, each) for path in paths for method, each in paths[path].items()]


def test_every_route_under_every_role_and_with_none(site):
    routes, before = operations(site), len(audit_of(site))
    assert len(routes) > 60
    for method, path, operation in routes:
        is_write = method != "GET" and not re.search("dry-run|evaluate|replay", path)
        assert bool(operation.get("x-action")) is is_write, path
        for role, may in MAY.items():
            answer = site.admin.request(
                method, re.sub(r"\{\w+\}", "99", path), headers=site.as_[role]
            )
            if re.fullmatch(f"{may}|GET /metrics", f"{method} {path}"):
                assert answer.status_code in (200, 400, 404, 409), (role, method, path, answer.text)
            else:
                assert answer.status_code == (403 if role else 401), (role, method, path)
    writes = sum(bool(operation.get("x-action")) for _, _, operation in routes)
    assert len(audit_of(site)) - before == writes * len(MAY)


def test_a_route_that_declares_no_role_is_closed():
    async def as_admin():
        visit.set(AdminRequest(MAIN, None, None))

    app = FastAPI(dependencies=[Depends(as_admin), Depends(authorize)])
    explain_errors(app)
    app.get("/new")(lambda: "open")
    assert code_of(TestClient(app).get("/new")) == (403, "forbidden")


def test_a_team_admin_finds_nothing_of_another_project(site):
    theirs = site.admin.post("/admin/keys", json={"principal": "zebra-app", "name": "zebra"}).json()
    labels = {"x-fastproxy-session": "zebra-session", "x-fastproxy-tool": "zebra-tool"}
    secret = site.chat("zebra-model", headers=bearer(theirs["key"]) | labels, user="zebra-user")
    site.chat(headers=as_("app"), user="ann")
    lead = site.as_["team-admin"]
    probes = {
        "principal": "zebra-app",
        "model": "zebra-model",
        "project": "",
        "key_id": theirs["id"],
    }
    probes |= {"end_user": "zebra-user", "id": secret.headers["x-request-id"], "format": "csv"}
    groupings = ("project", "principal,model", "end_user", "key_id,end_user,day", "provider,tag")
    queries = [{}, *({name: value} for name, value in probes.items())]
    queries += [
        {"group_by": by, **more}
        for by in groupings
        for more in ({}, {"limit": 1}, {"format": "csv"})
    ]
    leaks = re.compile(f"zebra|777\\.0|[78]\\.77\\b|{theirs['id']}|{probes['id']}")
    seen_by_admin = set()
    for method, path, _ in operations(site):
        for query in queries if method == "GET" and path != "/metrics" else ():
            answer = site.admin.get(path, params=query, headers=lead)
            assert not leaks.search(answer.text), (path, query)
            if answer.status_code == 403 and not query:
                break
        if path.startswith("/api") and leaks.search(site.admin.get(path).text):
            seen_by_admin.add(path)
    assert len(seen_by_admin) >= 10

    overview = site.admin.get("/api/stats/overview", headers=lead).json()
    assert (overview["total_requests"], overview["cost_today"], overview["budget_pressure"]) == (
        1,
        1,
        0.1,
    )
    listed = site.admin.get("/api/stats/budgets", headers=lead).json()["budgets"]
    assert {each["name"] for each in listed} == {"docs", "app", "ann"}

    # What exists elsewhere is answered as what does not exist.
    def alike(ask, one, other):
        first, second = (ask(each) for each in (one, other))
        assert not first.is_success
        assert first.text.replace(one, other) == second.text

    alike(
        lambda it: site.admin.post("/admin/keys", json={"principal": it}, headers=lead),
        "zebra-app",
        "zebra-ap",
    )
    alike(lambda it: site.admin.delete(f"/admin/keys/{it}", headers=lead), theirs["id"], "key_0")
    alike(
        lambda it: site.admin.get(f"/api/stats/usage?project={it}", headers=lead), "zebra", "zebr"
    )
    own = site.admin.post(
        "/admin/keys", json={"principal": "app", "name": "laptop"}, headers=lead
    ).json()
    assert [key["name"] for key in site.admin.get("/admin/keys", headers=lead).json()["keys"]] == [
        "laptop"
    ]
    assert site.admin.get("/admin/me", headers=bearer(own["key"])).status_code == 401
    assert site.chat(headers=lead).status_code == 401
    assert site.admin.delete(f"/admin/keys/{own['id']}", headers=lead).is_success
    assert site.chat(headers=bearer(theirs["key"])).is_success


def test_lesser_roles_see_no_webhook_and_cannot_roll_back_into_a_higher_role(site):
    for path in ("/admin/snapshots", "/admin/snapshots/1"):
        assert WEBHOOK in site.admin.get(path).text
        assert WEBHOOK not in site.admin.get(path, headers=site.as_["viewer"]).text
    config = site.admin.get("/admin/snapshots/current").json()["config"]
    oidc = {"issuer": "http://127.0.0.1:9", "audience": "a", "admin_groups": {"ops": "admin"}}
    for each in (config | {"oidc": oidc}, config):
        site.admin.post("/admin/snapshots", json=each).raise_for_status()
    rollback = site.admin.post("/admin/snapshots/previous/rollback", headers=site.as_["operator"])
    assert code_of(rollback) == (403, "forbidden")
    assert "oidc" not in site.admin.get("/admin/snapshots/current").json()["config"]


def test_the_audit_log_names_the_token_beside_the_author_and_holds_no_secret(site, tmp_path):
    made = json.loads(
        invoke_on(
            site, "tokens", "create", "ops", "--role", "operator", "--expires", "1h", "--json"
        ).stdout
    )
    ops = bearer(made["token"]) | {"x-fastproxy-author": "the-boss"}
    site.admin.put("/admin/aliases/a", json=site.mock.name)
    site.admin.post("/admin/snapshots/previous/rollback", headers=ops).raise_for_status()
    site.admin.post(f"/admin/providers/{site.mock.name}/drain", headers=ops).raise_for_status()
    site.admin.post("/admin/tokens", json={"name": "me", "role": "admin"}, headers=ops)
    key = site.admin.post("/admin/keys", json={"principal": "app"}).json()
    site.admin.delete(f"/admin/keys/{key['key']}")
    site.admin.post("/admin/snapshots?dry_run=true", json={})
    invoke_on(site, "tokens", "revoke", made["id"])
    assert site.admin.delete("/admin/cache", headers=ops).status_code == 401

    entries = audit_of(site)[:9][::-1]
    assert [(e["token"], e["action"], e["object"], e["outcome"]) for e in entries] == [
        ("local", "tokens.create", made["id"], "done"),
        ("admin", "aliases.put", "a", "done"),
        ("ops", "rollback", "previous", "done"),
        ("ops", "drain", site.mock.name, "done"),
        ("ops", "tokens.create", None, "refused"),
        ("admin", "keys.create", key["id"], "done"),
        ("admin", "keys.revoke", "[secret]", "refused"),
        ("local", "tokens.revoke", made["id"], "done"),
        (None, "cache.empty", None, "refused"),
    ]
    assert (entries[4]["author"], entries[4]["details"]) == (
        "the-boss",
        {"status": 403, "code": "forbidden"},
    )
    assert "ops (the-boss)" in invoke_on(site, "history").output
    assert re.search(r"ops +the-boss +drain", invoke_on(site, "audit").output)
    assert site.files_holding(made["token"]) == site.files_holding(key["key"]) == []
    page = site.admin.get("/admin/audit", params={"before": entries[1]["id"], "limit": 1}).json()
    assert page == {"entries": entries[:1], "has_more": True}

    site.run("backup", tmp_path / "copy")
    run("restore", tmp_path / "copy", "--data-dir", tmp_path / "restored")
    restored = run("audit", "--json", "--limit", 10_000, "--data-dir", tmp_path / "restored")
    assert json.loads(restored.stdout)["entries"] == audit_of(site)


def test_a_flood_of_refused_writes_does_not_fill_the_store(site):
    flooder, before = bearer(mint(site, "viewer", "flooder")["token"]), len(audit_of(site))
    for _ in range(auditor._REFUSALS_AT_ONCE + 20):
        site.admin.delete("/admin/cache", headers=flooder)
    site.admin.delete("/admin/cache", headers=site.as_["viewer"])
    assert audit_of(site)[0]["token"] == "the-viewer"
    assert 0 < len(audit_of(site)) - before - auditor._REFUSALS_AT_ONCE < 5


@needs_redis
def test_a_cluster_shares_tokens_and_the_audit_log_even_of_an_outage(cluster, upstream, tmp_path):
    first, second = cluster.form(company(tmp_path, upstream()), 2)
    kept, doomed = (mint(first, "viewer", name) for name in ("kept", "doomed"))
    assert second.admin.get("/admin/me", headers=bearer(doomed["token"])).json()["name"] == "doomed"
    second.admin.delete(f"/admin/tokens/{doomed['id']}").raise_for_status()
    assert first.admin.get("/admin/me", headers=bearer(doomed["token"])).status_code == 401

    cluster.redis.kill()
    cluster.wait_for("unreachable")
    assert second.admin.delete("/admin/cache", headers=bearer(kept["token"])).status_code == 403
    cluster.redis.start()
    cluster.wait_for("lost")
    first.publish(company(tmp_path, upstream()), "--force")
    wait_until(lambda: audit_of(first) == audit_of(second), "one log")
    actions = [entry["action"] for entry in audit_of(first)]
    assert actions == ["publish", "cache.empty", "tokens.revoke", *["tokens.create"] * 2, "publish"]
