"""Credentials that expire, that can't be renewed, and that are not there."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fastproxy.config.loading import load_text
from fastproxy.config.problems import InvalidConfig
from tests.harness.client import refusal, text_of
from tests.harness.clouds import CLIENT_SECRET, Aws, Azure, Google, only_loopback
from tests.harness.configs import chain
from tests.harness.gateway import REPOSITORY, replace_file, run
from tests.harness.replies import answer, error
from tests.harness.waiting import wait_until

NAMES = {"AWS": Aws, "Google": Google, "Azure": Azure}


@pytest.fixture
def site(upstream, launch, tmp_path, pki):
    """`site(lifetime)` gives the clouds, a provider in each, and a gateway for them."""
    elsewhere = upstream(error(502))

    def start(lifetime, **options):
        clouds = (
            Aws(upstream, lifetime),
            Google(upstream, tmp_path, lifetime),
            Azure(upstream, pki, lifetime),
        )
        providers = [upstream(each.guard(answer("ok")), auth=each.auth) for each in clouds]
        env = {name: value for each in clouds for name, value in each.env.items()}
        gateway = launch(chain(*providers), env=env | only_loopback(elsewhere), **options)
        return clouds, providers, gateway

    yield start
    assert elsewhere.calls + elsewhere.gets == []


def test_credentials_are_renewed_under_load_and_kept_while_that_fails(site):
    clouds, providers, gateway = site(lifetime=12, workers=1)
    enough = threading.Event()

    def keep_calling(number):
        while not enough.wait(0.01):
            assert text_of(gateway.chat(providers[number % 3].name, stream=number < 3)) == "ok"

    def has_outlived_its_first_token(cloud):
        return cloud.last_accepted_at > cloud.expiries[cloud.accepted[0]]

    def each_has_failed_once():
        """By the log, since another process may have failed to get its first token instead."""
        log = gateway.log.lower()
        failed = [f"can't renew the {type(cloud).__name__.lower()}" in log for cloud in clouds]
        for cloud, has_failed in zip(clouds, failed, strict=True):
            cloud.is_down = bool(cloud.accepted) and not has_failed
        return all(failed)

    with ThreadPoolExecutor(6) as pool:
        running = [pool.submit(keep_calling, number) for number in range(6)]
        try:
            wait_until(each_has_failed_once, "failed renewals")
            wait_until(lambda: all(map(has_outlived_its_first_token, clouds)), "new tokens")
        finally:
            enough.set()
    for each in running:
        each.result()
    assert [cloud.refused for cloud in clouds] == [[], [], []]
    assert "credentials, which are kept until they expire" in gateway.log
    for secret in (CLIENT_SECRET, *(cloud.accepted[0] for cloud in clouds)):
        assert gateway.files_holding(secret) == []


def test_a_gateway_recovers_from_a_failed_issuer_and_a_revoked_token(upstream, launch):
    aws = Aws(upstream)
    aws.is_down = True
    a = upstream(aws.guard(answer("ok")), auth=aws.auth)
    gateway = launch(chain(a), env=aws.env, workers=1)
    assert "has no AWS credentials" in refusal(gateway.chat(), 502)
    aws.is_down = False
    wait_until(lambda: gateway.chat().is_success, "credentials", interval=0.1)
    aws.expiries.clear()
    assert gateway.chat().status_code == 403
    wait_until(lambda: gateway.chat().is_success, "a new token", interval=0.1)


def test_without_credentials_the_next_backend_answers_and_all_say_why(serve, upstream):
    lacking, spare = [upstream(auth=each.auth) for each in NAMES.values()], upstream()
    gateway = serve(chain(*lacking, spare))
    assert text_of(gateway.chat()) == spare.name
    checked = run("check", gateway.config_file).stderr
    for name, provider in zip(NAMES, lacking, strict=True):
        cause = f"no {name} credentials: none were found; set "
        response = gateway.chat(provider.name)
        assert cause in refusal(response, 502)
        assert response.json()["error"]["code"] == "upstream_credentials"
        assert checked.count(cause) == 1
        wait_until(lambda cause=cause: cause in gateway.log, "a line in the log")
        assert provider.calls + provider.gets == []


def test_a_missing_extra_is_named(upstream, launch, tmp_path):
    hidden = "import sys; sys.modules.update(dict.fromkeys(['botocore', 'google', 'azure']))"
    replace_file(tmp_path / "sitecustomize.py", hidden)
    env = {"PYTHONPATH": f"{tmp_path}:{REPOSITORY}"}
    lacking, spare = [upstream(auth=each.auth) for each in NAMES.values()], upstream()
    gateway = launch(chain(*lacking, spare), env=env, workers=1)
    assert text_of(gateway.chat()) == spare.name
    checked = run("check", gateway.config_file, env=env).stderr
    for name, provider in zip(NAMES, lacking, strict=True):
        cure = f"install `fastproxy[{name.lower()}]`"
        assert cure in refusal(gateway.chat(provider.name), 502)
        assert checked.count(cure) == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"auth": {}}, "exactly one of"),
        ({"auth": Google.auth | Azure.auth}, "exactly one of"),
        ({"auth": {"aws": {}}}, "region"),
        ({"auth": Aws.auth, "api_key_env": "KEY"}, "not both"),
        ({"auth": Aws.auth, "headers": {"Authorization": {"env": "KEY"}}}, "not both"),
        ({"kind": "vertex-anthropic", "dialects": ["chat"]}, "speaks only `messages`"),
    ],
)
def test_a_provider_that_could_not_work_is_refused(tmp_path, fields, message):
    config = {"providers": {"a": {"base_url": "http://a.test/v1", **fields}}}
    with pytest.raises(InvalidConfig, match=message):
        load_text(json.dumps(config), tmp_path)
