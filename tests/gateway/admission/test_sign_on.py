"""Tokens from an issuer of the test's own, on both ports."""

import hmac
import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from fastproxy.config.difference import changes
from tests.harness.client import bearer
from tests.harness.issuer import KEYS, Issuer
from tests.harness.money import as_, code_of, each_call, priced, rows_of
from tests.harness.replies import error
from tests.harness.waiting import wait_until


@pytest.fixture
def site(launch, upstream, tmp_path):
    issuer = Issuer(upstream())
    principals = {"engineers": {"end_users": {"budget": {"daily_max_usd": 100}}}, "staff": {}}
    config = priced(tmp_path, {upstream(): each_call(1)}, principals, projects={"docs": {}})
    config["oidc"] = {
        "issuer": issuer.url,
        "audience": "fastproxy",
        "groups_claim": "realm.groups",
        "groups": {"eng": "engineers", "finance": "staff"},
        "admin_groups": {"ops": "operator", "leads": {"role": "team-admin", "project": "docs"}},
    }
    return launch(config), issuer, config


def on_both_ports(gateway, token):
    answers = (
        gateway.chat(headers=bearer(token)),
        gateway.admin.get("/admin/me", headers=bearer(token)),
    )
    return {answer.status_code for answer in answers}


def signed_with_the_public_key(token):
    pem = (
        KEYS["RS256"]
        .public_key()
        .public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    head = jwt.utils.base64url_encode(json.dumps({"alg": "HS256", "kid": "RS256"}).encode())
    signed = head + b"." + token.split(".")[1].encode()
    return (signed + b"." + jwt.utils.base64url_encode(hmac.digest(pem, signed, "sha256"))).decode()


def test_a_token_names_the_principal_the_end_user_and_the_role(site):
    gateway, issuer, _ = site
    brief = issuer.token(exp=time.time() + 3)
    assert gateway.chat(headers=bearer(brief), user="somebody-else").is_success
    assert gateway.chat(
        headers={"x-api-key": issuer.token(realm={"groups": "finance"}, sub="bob")}
    ).is_success
    assert gateway.chat(headers=as_("staff"), user="not-asked-for").is_success
    callers = [(row["principal"], row["end_user"]) for row in rows_of(gateway)]
    assert callers == [("engineers", "ann"), ("staff", "bob"), ("staff", None)]
    assert (
        gateway.get("/v1/usage?user=bob", headers=bearer(issuer.token())).json()["end_user"]
        == "ann"
    )

    good = issuer.token()
    head, _, signature = good.split(".")
    for bad in (
        issuer.token(exp=time.time() - 1),
        issuer.token(exp=None),
        issuer.token(exp="soon"),
        issuer.token(nbf=time.time() + 300),
        issuer.token(aud="other"),
        issuer.token(aud=None),
        issuer.token(iss=issuer.url[:-3]),
        issuer.token(sub=None),
        issuer.token("none", kid="RS256"),
        issuer.token("HS256", b"s" * 33, "shared"),
        issuer.token(key=rsa.generate_private_key(65537, 2048)),
        signed_with_the_public_key(good),
        f"{head}.{issuer.token(sub='boss').split('.')[1]}.{signature}",
        "eyJ.e.",
        issuer.token(padding="x" * 16_000),
    ):
        assert on_both_ports(gateway, bad) == {401}, bad
    assert on_both_ports(gateway, issuer.token(realm={"groups": [["eng"], "guests"]})) == {403}

    proxied = {
        "authorization": "",
        "x-forwarded-access-token": issuer.token(realm={"groups": ["leads", "ops"]}),
    }
    assert gateway.admin.get("/admin/me", headers=proxied).json()["role"] == "operator"
    for forged in ({"sec-fetch-site": "cross-site"}, {"origin": "http://elsewhere.example"}):
        assert code_of(gateway.admin.delete("/admin/cache", headers=proxied | forged)) == (
            403,
            "forbidden",
        )
    assert gateway.admin.delete(
        "/admin/cache", headers=proxied | {"sec-fetch-site": "same-origin"}
    ).is_success
    assert gateway.admin.get("/admin/audit").json()["entries"][0]["token"] == "ann"
    assert gateway.files_holding(signature) == []
    with gateway.client(headers=bearer(brief)) as one_worker:
        wait_until(lambda: one_worker.get("/v1/models").status_code == 401, "it to expire")


def test_keys_rotate_and_are_kept_through_an_outage_and_a_restart(site, launch):
    gateway, issuer, config = site
    old, new = issuer.token(), issuer.token("ES256")
    assert on_both_ports(gateway, old) == {200}
    issuer.lists("RS256", "ES256")
    assert on_both_ports(gateway, new) == on_both_ports(gateway, old) == {200}
    issuer.lists("ES256", "EdDSA")
    assert on_both_ports(gateway, issuer.token("EdDSA")) == {200}
    issuer.server.pages["/keys"] = error(503)
    assert {status for _ in range(10) for status in on_both_ports(gateway, old)} == {401}

    before, began = issuer.fetches(), time.monotonic()
    for number in range(50):
        assert on_both_ports(gateway, issuer.token("ES256", kid=f"unknown{number}")) == {401}
    assert issuer.fetches() - before <= 3 + time.monotonic() - began
    assert on_both_ports(gateway, issuer.token("ES256", sub="cat")) == {200}

    gateway.stop()
    gateway = launch(config, data_dir=gateway.data_dir, workers=1)
    assert on_both_ports(gateway, new) == {200}
    # The old issuer's keys are not the new one's.
    moved = config["oidc"] | {"issuer": f"{issuer.url}other"}
    gateway.admin.post("/admin/snapshots", json=config | {"oidc": moved}).raise_for_status()
    assert on_both_ports(gateway, issuer.token("ES256", iss=moved["issuer"])) == {503}


def test_a_new_order_of_groups_is_a_change():
    before, after = ({"oidc": {"groups": dict.fromkeys(order, "app")}} for order in ("ab", "ba"))
    assert [change.path for change in changes(before, after)] == ["oidc.groups"]
