"""Calls under `auth`, on one gateway that has credentials for all three clouds."""

import contextlib
import json
from types import SimpleNamespace

import pytest

from tests.harness.client import text_of
from tests.harness.clouds import Aws, Azure, Google, only_loopback
from tests.harness.configs import chain, replicas
from tests.harness.dialects import ask, said, says
from tests.harness.gateway import Gateway
from tests.harness.replies import answer, error, respond
from tests.harness.upstream import Upstream
from tests.harness.waiting import wait_until


@pytest.fixture(scope="module")
def site(tmp_path_factory, pki):
    folder = tmp_path_factory.mktemp("clouds")
    with contextlib.ExitStack() as cleanup:

        def upstream(*replies, **options):
            return cleanup.enter_context(contextlib.closing(Upstream(*replies, **options)))

        aws, google, azure = Aws(upstream), Google(upstream, folder), Azure(upstream, pki)
        elsewhere = upstream(error(502))
        env = aws.env | google.env | azure.env | only_loopback(elsewhere)
        gateway = Gateway(folder, {"anonymous": True}, env=env, workers=1)
        cleanup.callback(gateway.stop)
        gateway.wait_until_ready()

        def serve(config):
            gateway.reload(config)
            return gateway

        yield SimpleNamespace(aws=aws, google=google, azure=azure, serve=serve)
        gateway.check_log()
        assert elsewhere.calls + elsewhere.gets == []


@pytest.mark.parametrize(
    ("host", "service"),
    [
        ("bedrock-runtime.eu-west-1.amazonaws.com", "bedrock"),
        ("bedrock-mantle.eu-west-1.api.aws", "bedrock-mantle"),
    ],
)
def test_sigv4_is_accepted_for_plain_streamed_and_large_calls(site, upstream, host, service):
    reply = site.aws.guard(answer("signed"), service=service)
    a = upstream(reply, auth=Aws.auth, headers={"host": host}, query={"b": "x y", "a": "é"})
    gateway = site.serve(replicas(a))
    for stream in (False, True):
        for prompt in ("Grüße", "long " * 60_000):
            assert text_of(gateway.chat(prompt=prompt, stream=stream)) == "signed"
    assert len(a.calls) == 4


def test_the_sigv4_mock_refuses_a_changed_request(site, upstream):
    def changed(call):
        call.headers["content-type"] = "text/plain"
        site.aws.guard(answer("signed"))(call)

    response = site.serve(replicas(upstream(changed, auth=Aws.auth))).chat()
    assert (response.status_code, site.aws.refused[-1]) == (403, "the signature does not match")


@pytest.mark.parametrize("caller", ["chat", "messages", "responses"])
def test_claude_on_bedrock_is_signed_after_translation(site, upstream, caller):
    betas = {"anthropic-beta": "ours"}
    a = upstream(site.aws.guard(says("hi")), kind="anthropic", auth=Aws.auth, headers=betas)
    gateway = site.serve(replicas(a))
    for stream in (False, True):
        response = ask(gateway, caller, stream=stream, headers={"anthropic-beta": "theirs"})
        assert said(caller, response) == "hi"
    assert a.calls[-1].headers["anthropic-beta"] == "ours,theirs"
    assert "x-api-key" not in a.calls[-1].headers


def test_azure_gets_a_token_for_the_service_that_is_called(site, upstream):
    a = upstream(site.azure.guard(answer("gpt")), kind="azure", auth=Azure.auth)
    b = upstream(site.azure.guard(says("claude")), kind="anthropic", auth=Azure.auth)
    gateway = site.serve(chain(a, b))
    assert [text_of(gateway.chat(each.name)) for each in (a, b)] == ["gpt", "claude"]
    assert a.only_call.key != b.only_call.key
    assert site.azure.scopes == {
        "https://cognitiveservices.azure.com/.default",
        "https://ai.azure.com/.default",
    }


@pytest.mark.parametrize("name", ["aws", "google", "azure"])
def test_probes_and_the_classifier_carry_credentials(site, upstream, name):
    cloud = getattr(site, name)
    judge, a = upstream(cloud.guard(answer("summarize")), auth=cloud.auth, local=True), upstream()
    judge.pages["/v1/models"] = cloud.guard(respond({"data": []}))
    llm = {"enabled": True, "model": judge.name, "timeout_ms": 30_000}
    config = chain(judge, a, classifier={"llm": llm})
    config["models"][a.name]["tier"] = 5
    accepted, refused = len(cloud.accepted), len(cloud.refused)
    gateway = site.serve(config)
    wait_until(lambda: len(cloud.accepted) > accepted, "a probe")
    assert text_of(gateway.chat("auto")) == a.name
    assert (len(judge.calls), len(cloud.refused)) == (1, refused)


@pytest.mark.parametrize("name", ["aws", "google", "azure"])
def test_a_token_that_an_error_quotes_reaches_no_client_or_file(site, upstream, name):
    def quote_headers(call):
        body = json.dumps({"error": {"message": str(call.headers)}})
        respond((body.replace("/", "\\/") if name == "aws" else body).encode(), 400)(call)

    cloud = getattr(site, name)
    gateway = site.serve(replicas(upstream(cloud.guard(quote_headers), auth=cloud.auth)))
    response = gateway.chat()
    token = cloud.accepted[-1].removeprefix("token/")
    assert "[redacted]" in response.text and token not in response.text
    assert gateway.files_holding(token) == []
