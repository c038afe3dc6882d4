"""Recorded requests under a candidate configuration."""

import copy
import itertools
import json

import pytest

from tests.harness.money import METERED, as_, priced
from tests.harness.replies import answer, error


@pytest.fixture
def recorded(launch, upstream, tmp_path):
    """32 requests over every kind of rule that depends on the request alone."""
    small, large, flaky = upstream(), upstream(), upstream(error(500), answer("late"))
    prices = {small: METERED, large: {"input_per_mtok": 2, "output_per_mtok": 20}, flaky: METERED}
    config = priced(tmp_path, prices, {"ada": {}, "bob": {}})
    config["pools"] = {"both": {"members": [small.name, large.name]}}
    config["frontend_models"] = {
        "chat": {
            "rules": [
                {"principals": ["bob"], "min_prompt_tokens": 100, "action": "deny"},
                {"headers": {"x-team": "red"}, "stream": True, "targets": ["both"]},
                {"class": "code_review", "action": "jump", "jump_to": "coder"},
                {"max_max_tokens": 5, "targets": [flaky.name, small.name], "tag": "short"},
                {"min_request_cost_micros": 10**6, "targets": [large.name], "tag": "dear"},
            ],
            "fallback": [small.name],
        },
        "coder": {"fallback": [large.name]},
    }
    gateway = launch(config)
    for who, (prompt, fields), stream, team in itertools.product(
        ("ada", "bob"),
        (("Hi", {}), ("Fix this bug", {}), ("word " * 200, {}), ("Hi", {"max_tokens": 5})),
        (False, True),
        ("red", "blue"),
    ):
        gateway.chat(prompt=prompt, stream=stream, headers=as_(who) | {"x-team": team}, **fields)
    return gateway, copy.deepcopy(config), small, large


def replay(gateway, config):
    response = gateway.admin.post("/admin/routing/replay", json={"config": config, "from": "1h"})
    assert response.status_code == 200, response.text
    return response.json()


def test_the_live_configuration_changes_nothing_of_its_own_traffic(recorded):
    gateway, config, *_ = recorded
    report = replay(gateway, config)
    assert (report["requests"], report["changed"], report["not_reproduced"]) == (32, 0, 0)
    assert report["not_judged"] == report["newly_denied"] == []
    assert [rule["tag"] for rule in report["rules_never_fired"]] == ["dear"]
    cost = report["cost"]
    assert cost["recorded_usd"] == cost["before_usd"] == cost["after_usd"] > 0


def test_a_candidate_shows_its_moves_denials_cost_and_assumptions(recorded):
    gateway, config, small, large = recorded
    chat = config["frontend_models"]["chat"]
    chat["fallback"] = [large.name]
    report = replay(gateway, config)
    # Of "Hi" by both and the long prompt by ada, all but the red team's streams.
    assert report["moves"]["model"] == [{"before": small.name, "after": large.name, "requests": 9}]
    assert report["cost"]["change_usd"] == pytest.approx(9 * (11 * 1 + 7 * 10) / 1e6)

    chat["rules"].insert(0, {"principals": ["ada"], "action": "deny", "deny_status": 451})
    chat["rules"].insert(0, {"headers": {"x-team": "blue"}, "targets": [small.name]})
    report = replay(gateway, config)
    assert report["newly_denied"] == [
        {"principal": "ada", "outcome": "451 denied_by_rule", "requests": 16}
    ]
    assert [each["condition"] for each in report["not_judged"]] == ["headers"]

    version = gateway.fleet()["workers"][0]["snapshot_version"]
    shown = gateway.publish(config, "--replay", "24h", "--dry-run")
    for part in ("Of 32 requests", "ada (451", "chat rule 0", "Not judged", "Cost: $"):
        assert part in shown.stdout
    assert "32/32" in shown.stderr
    assert gateway.fleet()["workers"][0]["snapshot_version"] == version

    gateway.stop()
    stopped = json.loads(gateway.publish(config, "--replay", "24h", "--json").stdout)
    assert (stopped["version"], stopped["replay"]["moves"]) == (version + 1, report["moves"])
    assert "`from` must be" in gateway.publish(config, "--replay", "soon", status=1).output
