"""Reaching a provider: its credentials, its address, TLS and outbound proxies."""

import base64
import socket

import pytest

from tests.harness.client import bearer, chat_body, refusal, text_of
from tests.harness.configs import chain, replicas
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS, replace_file
from tests.harness.replies import (
    DONE,
    FINISH,
    answer,
    delta,
    error,
    event,
    respond,
    script,
    stream,
    tunnel_to,
)
from tests.harness.waiting import wait_until


@pytest.fixture
def secret(tmp_path):
    """`secret(name, value)` writes a file as an editor would, and gives its path."""
    return lambda name, value: str(replace_file(tmp_path / name, value + "\n"))


def test_secrets_from_the_environment_are_sent_and_never_stored(launch, upstream):
    a = upstream(
        api_key_env="A_KEY",
        headers={"X-Team": "docs", "X-Token": {"env": "A_TOKEN"}},
        query={"region": "eu west", "sig": {"env": "A_SIG"}},
    )
    env = {"A_KEY": "MARKER-key", "A_TOKEN": "MARKER-token", "A_SIG": "MARKER&sig=/+"}
    gateway = launch(chain(a), env=env)
    assert text_of(gateway.chat(headers=bearer("the-callers"))) == a.name

    call = a.only_call
    assert call.headers["authorization"] == "Bearer MARKER-key"
    assert (call.headers["x-team"], call.headers["x-token"]) == ("docs", "MARKER-token")
    assert call.query == {"region": "eu west", "sig": "MARKER&sig=/+"}

    a.close()
    assert "MARKER" not in refusal(gateway.chat(), 502)
    gateway.stop()
    assert gateway.files_holding("MARKER") == []


def test_secret_files_are_read_again_when_they_change(serve, upstream, secret):
    a = upstream(
        api_key_file=secret("key", "old"),
        headers={"x-token": {"file": secret("token", "old")}},
        query={"sig": {"file": secret("sig", "old")}},
    )
    gateway = serve(chain(a))

    def sent():
        gateway.chat()
        call = a.calls[-1]
        return {call.key, call.headers["x-token"], call.query["sig"]}

    assert all(sent() == {"old"} for _ in range(ENOUGH_FOR_BOTH_WORKERS))
    for name in ("key", "token", "sig"):
        secret(name, "new")
    wait_until(
        lambda: all(sent() == {"new"} for _ in range(ENOUGH_FOR_BOTH_WORKERS)), "the new secrets"
    )


@pytest.mark.parametrize(
    "fields", [{"enabled": False}, {"api_key_env": "NEVER_SET_KEY"}], ids=["disabled", "keyless"]
)
def test_a_provider_that_cannot_be_used_is_skipped(serve, upstream, fields):
    a, b = upstream(**fields), upstream()
    gateway = serve(chain(a, b))
    assert text_of(gateway.chat()) == b.name
    assert refusal(gateway.chat(a.name), 503)
    assert a.calls == []


def test_a_provider_comes_into_use_when_its_key_file_appears(serve, upstream, tmp_path, secret):
    a = upstream(api_key_file=str(tmp_path / "late"))
    b = upstream()
    gateway = serve(chain(a, b))
    assert text_of(gateway.chat()) == b.name
    secret("late", "here-now")
    wait_until(lambda: text_of(gateway.chat()) == a.name, "the key to be noticed")
    assert a.only_call.key == "here-now"


def test_only_listed_client_headers_and_no_query_reach_the_provider(serve, upstream):
    passed = {
        "openai-beta": "assistants=v2",
        "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        "tracestate": "vendor=1",
    }
    kept = dict.fromkeys(["openai-organization", "x-forwarded-for", "x-fastproxy-tool"], "kept")
    a = upstream()
    serve(chain(a)).post("/v1/chat/completions?x=kept", json=chat_body(), headers=passed | kept)
    assert passed.items() <= a.only_call.headers.items()
    assert a.only_call.headers["host"] == a.authority
    assert b"kept" not in a.only_call.raw


def test_the_providers_own_headers_stay_behind(serve, upstream):
    private = {"set-cookie": "s=1", "openai-organization": "ours", "x-fastproxy-policy": "forged"}
    response = serve(chain(upstream(respond({}, headers=private)))).chat()
    assert not {"set-cookie", "openai-organization"} & set(response.headers)
    assert response.headers["x-fastproxy-policy"] == "allowed"


@pytest.mark.parametrize("base", ["", "/v1/", "/team/openai/v1"])
def test_the_base_urls_path_is_kept(serve, upstream, base):
    a = upstream()
    a.provider["base_url"] = a.origin + base
    serve(chain(a)).chat()
    assert a.only_call.target == base.rstrip("/") + "/chat/completions"


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
def test_connections_to_a_provider_are_reused(serve, upstream, streamed):
    a = upstream()
    with serve(chain(a)).client() as client:
        for _ in range(20):
            text_of(client.post("/v1/chat/completions", json=chat_body(stream=streamed)))
    assert sum(call.reused for call in a.calls) >= 10


def test_an_interim_response_is_passed_over(serve, upstream):
    a = upstream(script(b"HTTP/1.1 103 Early Hints\r\n\r\n", 0.02, answer("final")))
    assert text_of(serve(chain(a)).chat()) == "final"


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6(), reason="there is no IPv6 loopback")
def test_a_provider_at_an_ipv6_address(serve, upstream):
    a = upstream(host="::1")
    assert text_of(serve(chain(a)).chat()) == a.name
    assert a.only_call.headers["host"] == f"[::1]:{a.address[1]}"


@pytest.mark.parametrize(
    ("query", "target"),
    [
        (
            {"api-version": "2024-10-21"},
            "/openai/deployments/my-gpt/chat/completions?api-version=2024-10-21",
        ),
        ({}, "/openai/v1/chat/completions"),
        ({"api-version": "latest"}, "/openai/v1/chat/completions?api-version=latest"),
    ],
    ids=["deployments", "v1", "latest"],
)
def test_azure_has_its_own_addresses_and_key_header(serve, upstream, secret, query, target):
    filter_results = event({"choices": [], "prompt_filter_results": []})
    reply = stream(filter_results, delta("from azure"), FINISH, DONE)
    a = upstream(reply, kind="azure", query=query, api_key_file=secret("key", "azure-key"))
    a.provider["base_url"] = a.origin
    assert text_of(serve(replicas(a, model={"model": "my-gpt"})).chat(stream=True)) == "from azure"
    call = a.only_call
    assert (call.target, call.json["model"]) == (target, "my-gpt")
    assert (call.headers["api-key"], call.key) == ("azure-key", "")


def test_tls_is_verified_against_ca_file(serve, upstream, pki):
    a = upstream(tls=pki.server(), ca_file=pki.ca_file)
    gateway = serve(chain(a))
    assert text_of(gateway.chat()) == text_of(gateway.chat(stream=True)) == a.name


def test_a_certificate_from_an_unknown_authority_is_refused(serve, upstream, pki):
    a = upstream(tls=pki.server())
    assert "certificate" in refusal(serve(chain(a)).chat(), 502).lower()
    assert a.calls == []


def test_a_certificate_for_another_name_is_refused(serve, upstream, pki):
    a = upstream(tls=pki.server("elsewhere.test"), ca_file=pki.ca_file)
    assert "certificate" in refusal(serve(chain(a)).chat(), 502).lower()
    assert a.calls == []


def test_a_connection_is_not_lent_to_a_provider_that_would_not_trust_it(serve, upstream, pki):
    trusting = upstream(tls=pki.server(), ca_file=pki.ca_file)
    wary = upstream(base_url=trusting.url)
    with serve(chain(trusting, wary)).client() as client:
        assert client.post("/v1/chat/completions", json=chat_body(trusting.name)).is_success
        assert refusal(client.post("/v1/chat/completions", json=chat_body(wary.name)), 502)


PROXY_LOGIN = "Basic " + base64.b64encode(b"user:p@ss").decode()


def test_plain_http_goes_to_the_proxy_in_absolute_form(serve, upstream, secret):
    proxy = upstream(answer("by proxy"))
    a = upstream(proxy={"file": secret("proxy", f"http://user:p%40ss@{proxy.authority}")})
    assert text_of(serve(chain(a)).chat()) == "by proxy"
    call = proxy.only_call
    assert (call.target, call.headers["host"]) == (f"{a.url}/chat/completions", a.authority)
    assert call.headers["proxy-authorization"] == PROXY_LOGIN
    assert a.calls == []


def test_tls_goes_through_the_proxy_in_a_tunnel(serve, upstream, pki, secret):
    a = upstream(tls=pki.server(), ca_file=pki.ca_file, api_key_file=secret("key", "for-a-only"))
    proxy = upstream(tunnel_to(a))
    a.provider["proxy"] = {"file": secret("proxy", f"http://user:p%40ss@{proxy.authority}")}
    assert text_of(serve(chain(a)).chat(stream=True)) == a.name

    connect = proxy.calls[0]
    assert (connect.method, connect.target) == ("CONNECT", a.authority)
    assert connect.headers["proxy-authorization"] == PROXY_LOGIN
    assert b"for-a-only" not in connect.raw
    assert (a.only_call.target, a.only_call.key) == ("/v1/chat/completions", "for-a-only")
    assert "proxy-authorization" not in a.only_call.headers


def test_a_refused_tunnel_is_not_bypassed(serve, upstream, pki):
    proxy = upstream(error(407))
    a = upstream(tls=pki.server(), ca_file=pki.ca_file, proxy=proxy.origin)
    assert "proxy" in refusal(serve(chain(a)).chat(), 502).lower()
    assert a.calls == []
