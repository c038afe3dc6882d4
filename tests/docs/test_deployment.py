"""The files in docker/ agree with the gateway."""

import json
import re
import sys

import pytest
from ruamel.yaml import YAML

from tests.harness.cluster import needs_redis
from tests.harness.configs import chain
from tests.harness.gateway import REPOSITORY, run
from tests.harness.money import METERED

DOCKER = REPOSITORY / "docker"
HELPER_STOP_SECONDS = 5


@pytest.mark.parametrize("name", ["docker/fastproxy.yaml", "examples/tiers.yaml"])
def test_the_shipped_configurations_are_valid(name, tmp_path):
    run("check", REPOSITORY / name, "--data-dir", tmp_path)


@needs_redis
def test_grafana_asks_only_for_metrics_and_labels_that_exist(cluster, upstream):
    engine = upstream()
    config = chain(engine, budgets={"daily_max_usd": 5})
    config["models"][engine.name] |= METERED
    [node] = cluster.form(config, count=1)
    node.chat(stream=True).raise_for_status()
    page = node.admin.get("/metrics").text
    panels = json.loads((DOCKER / "grafana/fastproxy.json").read_text())["panels"]
    for query in (target["expr"] for panel in panels for target in panel["targets"]):
        [name] = re.findall(r"fastproxy_\w+", query)
        sample = re.search(rf"^{name}[{{ ].*", page, re.MULTILINE)
        assert sample, query
        for label in set(re.findall(r"by \((\w+)\)", query)) - {"instance"}:
            assert f'{label}="' in sample[0], query


def test_the_health_check_follows_readiness(launch, upstream, pki):
    tls = ("--tls-cert", pki.cert_file, "--tls-key", pki.key_file)
    gateway = launch(None, *tls, workers=1)

    def check(status):
        command = (sys.executable, "-I", DOCKER / "healthcheck.py")
        env = {"FASTPROXY_DATA_DIR": str(gateway.data_dir)}
        return run(command=command, env=env, status=status).output

    assert "503" in check(1)
    gateway.publish(chain(upstream()))
    check(0)
    gateway.stop()
    assert "does not answer" in check(1)


def test_a_pod_has_time_to_drain_and_gets_no_service_variables():
    stateful_set, *_ = YAML(typ="safe").load_all((DOCKER / "kubernetes.yaml").read_text())
    pod = stateful_set["spec"]["template"]["spec"]
    flags = dict(arg.split("=") for arg in pod["containers"][0]["args"][1:])
    drain = int(flags["--drain-delay"]) + int(flags["--drain-seconds"])
    assert pod["terminationGracePeriodSeconds"] > drain + HELPER_STOP_SECONDS
    assert pod["enableServiceLinks"] is False
