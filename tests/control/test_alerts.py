"""Alerts: what raises one, and that each arrives once."""

from tests.harness.money import as_, code_of, each_call, priced
from tests.harness.replies import error, respond
from tests.harness.waiting import wait_until


def test_each_alert_arrives_once_through_a_failing_webhook_and_a_restart(
    launch, upstream, tmp_path
):
    hook, paid, refusing = upstream(error(500), respond(b"ok")), upstream(), upstream(error(401))
    env, name = {"ALERT_URL": f"{hook.url}/a-secret-path"}, "<!here>"
    principals = {"app": {"project": name}}
    sections = {"projects": {name: {"budget": {"daily_max_usd": 1}}}}
    config = priced(
        tmp_path, {paid: each_call(0.4), refusing: each_call(0)}, principals, **sections
    )
    config["alerts"] = {"webhook": {"env": "ALERT_URL"}}
    gateway = launch(config, env=env, workers=1)

    def spend():
        return code_of(gateway.chat(paid.name, headers=as_("app")))

    assert [spend(), spend()] == [(200, None)] * 2
    warning = hook.wait_for_calls(2).json
    assert warning == hook.calls[0].json
    assert (
        warning["text"] == "The daily budget of the project `&lt;!here&gt;` has reached 80%: "
        "$0.80 of $1.00 is spent."
    )
    assert {
        "kind": "budget",
        "name": name,
        "spent_usd": 0.8,
        "max_usd": 1,
    }.items() <= warning.items()
    assert spend() == (402, "budget_exhausted")
    assert "has run out" in hook.wait_for_calls(3).json["text"]
    wait_until(
        lambda: (gateway.data_dir / "alerts.json").read_text().count("budget the") == 2,
        "its record",
    )
    assert "alert: The daily budget" in gateway.log
    assert gateway.files_holding("a-secret-path") == []

    gateway.stop()
    gateway = launch(config, env=env, workers=1, data_dir=gateway.data_dir)
    spend()
    gateway.chat(refusing.name, headers=as_("app"))
    assert hook.wait_for_calls(4).json["state"] == "key_refused"
    paid.script(error(500))
    config["projects"][name] = {}
    gateway.publish(config)
    for _ in range(5):
        spend()
    down = hook.wait_for_calls(5).json
    assert (down["kind"], down["provider"], down["state"]) == ("provider", paid.name, "down")
    (gateway.data_dir / "ledger.sqlite").unlink()
    wait_until(lambda: "ledger" in [call.json["kind"] for call in hook.calls], "the ledger's alert")
    assert [call.json["kind"] for call in hook.calls].count("budget") == 3
