"""A slow or broken hook costs its own request, and one that can't be made is refused."""

import json
import signal

import pytest

from tests.harness.client import chat_body, refusal, text_of
from tests.harness.commands import invoke_on
from tests.harness.configs import chain
from tests.harness.gateway import replace_file
from tests.harness.hooks import install_package, line_for, lines_of, publish, row_for
from tests.harness.money import code_of
from tests.harness.waiting import WAIT_SECONDS, wait_until

FAILED = (500, "hook_failed")


def merging(fields):
    return {"x-on-request": "merge", "x-fields": json.dumps(fields)}


def setting(headers):
    return {"x-on-upstream": "set_headers", "x-fields": json.dumps(headers)}


def test_a_failure_refuses_and_the_log_has_its_place_but_no_prompt(with_hooks, upstream):
    engine = upstream()
    gateway = with_hooks(chain(engine), {"use": "puppet", "timeout_ms": 50})
    for moment in ("request", "upstream", "response"):
        crashed = gateway.chat(prompt="my-own-words", headers={f"x-on-{moment}": "crash"})
        assert code_of(crashed) == FAILED
        late = gateway.chat(headers={f"x-on-{moment}": "stall"})
        assert code_of(late) == (504, "hook_timeout")
    assert len(engine.calls) == 2
    outcome = {"hook": "puppet", "method": "on_response", "outcome": "timed_out"}
    assert row_for(gateway, late)["hooks"] == [outcome]
    assert text_of(gateway.chat(prompt="my-own-words", headers={"x-on-finish": "crash"}))
    wait_until(lambda: "in on_finish, raised KeyError" in gateway.log, "the log")
    [line] = [each for each in gateway.log.splitlines() if "in on_request, raised KeyError" in each]
    assert "`puppet`" in line and "acme_hooks.py:" in line and " in crash" in line
    assert gateway.files_holding("my-own-words") == []
    counted = 'hook_outcomes_total{method="on_finish",outcome="failed"}'
    assert counted in gateway.admin.get("/metrics").text
    gateway.wait_for(engine.name, inflight=0)


def test_an_edit_that_cannot_stand_refuses(with_hooks, upstream):
    engine = upstream()
    gateway = with_hooks(chain(engine, limits={"max_request_bytes": 10_000}), "puppet")
    for headers in (
        merging({"stream": True}),
        merging({"model": 7}),
        merging({"Messages": []}),
        {"x-on-request": "unencodable"},
        setting({"x-a": "b\r\nx-c: d"}),
        setting({"x-a: b\r\nx-c": "d"}),
        setting({"x-a": 1}),
        *(setting({name: "1"}) for name in ("Content-Length", "transfer-encoding", "host")),
        setting({"Authorization": "Bearer other"}),
    ):
        assert code_of(gateway.chat(headers=headers)) == FAILED, headers
    assert code_of(gateway.chat(stream=True, headers=merging({"stream": False}))) == FAILED
    assert code_of(gateway.chat(headers={"x-on-request": "inflate"})) == (413, "request_too_large")
    assert engine.calls == []
    assert text_of(gateway.chat(headers=setting({"User-Agent": "mine"})))
    assert engine.only_call.headers["user-agent"] == "mine"


def test_skipping_undoes_that_hooks_edits_alone(with_hooks, upstream):
    engine = upstream()
    shaky = {"use": "puppet", "on_error": "skip", "timeout_ms": 50}
    gateway = with_hooks(chain(engine), "acme_guard", shaky)
    for headers in (
        {"x-on-request": "shout crash", "x-on-response": "shout crash"},
        {"x-on-request": "shout stall", "x-on-response": "shout unencodable"},
        merging({"stream": True, "messages": []}),
        setting({"x-attempt": "other", "x-bad": "\n"}),
    ):
        response = gateway.chat(prompt="Hi, Ann", headers=headers)
        assert response.json()["choices"][0]["message"]["content"] == engine.name
        assert engine.calls[-1].json == chat_body(engine.name, "Hi, [name]")
        assert engine.calls[-1].headers["x-attempt"] == f"1 at {engine.name}"
    row = row_for(gateway, response)
    assert (row["error"], [each["outcome"] for each in row["hooks"]]) == (None, ["failed"])
    assert refusal(gateway.chat(headers={"x-on-request": "refuse"}), 403)


def test_a_waiting_hook_holds_up_nobody_else_and_ends_when_its_caller_leaves(
    with_hooks, upstream, notes
):
    gateway = with_hooks(chain(upstream()), "puppet")
    client = gateway.begin(headers={"x-on-request": "report stall", "x-on-finish": "report"})
    wait_until(lambda: lines_of(notes), "the hook")
    assert text_of(gateway.chat())
    client.close()
    wait_until(lambda: len(lines_of(notes)) == 2, "on_finish")


def test_an_instance_outlasts_a_publish_that_leaves_its_settings(with_hooks, upstream, notes):
    def calls_so_far(hook):
        gateway = with_hooks(chain(upstream()), hook)
        return line_for(notes, gateway.chat(headers={"x-on-request": "report"}))["calls"]

    assert [calls_so_far("puppet"), calls_so_far("puppet")] == [1, 2]
    assert calls_so_far({"use": "puppet", "with": {"token": {"env": "GOOD_TOKEN"}}}) == 1


@pytest.mark.parametrize(
    ("hook", "words"),
    [
        ({"use": "pupet"}, "hooks[0].use: `pupet` is neither installed nor in a --hooks file; did"),
        ({"use": "acme_hooks:Guard"}, "is neither installed"),
        ({"use": "not_a_hook"}, "is not a subclass"),
        ({"use": "puppet"}, "hooks[0].with: `puppet` can't take these settings"),
        ({"use": "puppet", "with": {"notes": "n", "token": {"env": "BAD_TOKEN"}}}, "ValueError at"),
        ({"use": "puppet", "with": {"notes": "n", "token": {"env": "UNSET"}}}, "UNSET is not set"),
    ],
)
def test_a_hook_that_cannot_be_made_is_not_published(hooked_gateway, hook, words):
    config = {"anonymous": True, "hooks": [hook]}
    before = hooked_gateway.admin.get("/admin/snapshots").json()["current"]
    by_command = publish(hooked_gateway, config, status=1).output
    by_api = refusal(hooked_gateway.admin.post("/admin/snapshots", json=config), 400)
    assert words in by_command and words in by_api and "bad-0123" not in by_command + by_api
    assert hooked_gateway.admin.get("/admin/snapshots").json()["current"] == before


def test_a_reload_refuses_an_unknown_hook(hooked_gateway):
    replace_file(hooked_gateway.config_file, {"anonymous": True, "hooks": [{"use": "Missing"}]})
    hooked_gateway.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "hooks[0].use: `Missing` is neither" in hooked_gateway.log, "the refusal")


def test_a_hook_that_breaks_later_fails_closed(with_hooks, upstream, tmp_path):
    secret = replace_file(tmp_path / "token", "good-one")
    hook = {"use": "puppet", "with": {"token": {"file": str(secret)}}, "on_error": "skip"}
    config = chain(upstream(), projects={"support": {}})
    gateway = with_hooks(config, hook | {"projects": ["support"]})

    def outcome():
        return code_of(gateway.chat(headers={"x-fastproxy-project": "support"}))

    replace_file(secret, "worn-out")
    wait_until(lambda: outcome() == (503, "hook_unavailable"), "the refusal")
    assert text_of(gateway.chat())
    with_hooks(config)
    assert "can't be made" in invoke_on(gateway, "rollback", status=1).output
    assert "can't be made" in refusal(gateway.admin.post("/admin/snapshots/previous/rollback"), 400)
    assert gateway.files_holding("worn-out") == []


def test_on_finish_delays_no_answer_and_gets_a_moment_at_shutdown(
    launch, upstream, notes, tmp_path
):
    hook = {"use": "puppet", "with": {"notes": str(notes)}, "timeout_ms": 60_000}
    gateway = launch(chain(upstream(), hooks=[hook]), env=install_package(tmp_path), workers=1)
    headers = {"x-on-finish": "await_file report", "x-file": str(tmp_path / "go")}
    response = gateway.chat(headers=headers)
    assert text_of(response)
    gateway.process.terminate()

    def is_closed():
        try:
            gateway.connect().close()
        except ConnectionError:
            return True

    wait_until(is_closed, "the port to close")
    (tmp_path / "go").touch()
    assert gateway.process.wait(WAIT_SECONDS) == 0
    assert [each["id"] for each in lines_of(notes)] == [response.headers["x-request-id"]]
