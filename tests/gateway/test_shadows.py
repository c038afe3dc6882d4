"""Copies of requests for another model, which cost their callers nothing."""

from concurrent.futures import ThreadPoolExecutor

from tests.harness.client import chat_body, text_of
from tests.harness.money import METERED, as_, bill_of, each_call, metric, priced, rows_of
from tests.harness.replies import answer, error, hang, held
from tests.harness.waiting import wait_until


def shadowing(main, target, **sections):
    shadow = {"target": target, "percent": 100}
    return {"frontend_models": {"chat": {"fallback": [main.name], "shadow": shadow}}, **sections}


def test_a_shadow_is_compared_pair_by_pair_and_its_caller_does_not_pay(charge, upstream):
    main, trial = upstream(), upstream(answer("copy"), answer("copy"), error(500))
    gateway, name = charge(
        {main: METERED, trial: each_call(1)},
        None,
        shadowing(main, trial.name),
        budget={"daily_max_usd": 0.5},
    )
    first = gateway.chat(headers=as_(name))
    trial.wait_for_calls(1)
    body = chat_body("chat", stream=True, max_tokens=9)
    assert "copy" not in gateway.post("/v1/messages", json=body, headers=as_(name)).text
    trial.wait_for_calls(2)
    assert text_of(gateway.chat(headers=as_(name))) == main.name
    wait_until(lambda: len(rows_of(gateway, model=trial.name)) == 3, "the shadows' rows")

    assert trial.calls[0].json == main.calls[0].json | {"model": trial.name}
    assert rows_of(gateway, model=trial.name)[0]["shadow_of"] == first.headers["x-request-id"]
    assert bill_of(gateway, principal=name)["cost_usd"] == 3 * 0.000081
    assert bill_of(gateway, tag="shadow", model=trial.name, principal="")["cost_usd"] == 2
    [pairs] = gateway.admin.get("/api/stats/shadow", params={"model": trial.name}).json()["shadows"]
    assert (pairs["model"], pairs["pairs"], pairs["both_answered"]) == (main.name, 3, 2)
    both = [
        (pairs[side]["failures"], pairs[side]["cost_per_request_usd"])
        for side in ("primary", "shadow")
    ]
    assert both == [(0, 0.000081), (1, 1)]


def test_what_is_private_ungranted_or_over_the_gateways_budget_is_not_shadowed(
    launch, upstream, tmp_path
):
    main, trial = upstream(local=True), upstream(local=True)
    sections = shadowing(main, trial.name, privacy={"block_cloud_patterns": ["confidential"]})
    sections |= {
        "budgets": {"daily_max_usd": 1},
        "projects": {"strict": {"forbid_providers": [trial.name]}},
    }
    principals = {"app": {}, "narrow": {}, "strict": {"project": "strict"}}
    config = priced(tmp_path, {main: {}, trial: each_call(1)}, principals, **sections)
    config["roles"]["narrow"]["models"] = [main.name]
    gateway = launch(config, workers=1)
    for principal, text in (
        ("app", "confidential"),
        ("narrow", "Hi"),
        ("strict", "Hi"),
        ("app", "At last"),
    ):
        messages = [{"role": "user", "content": text}]
        shadow = gateway.dry_run(principal=principal, request={"messages": messages})["shadow"]
        assert bool(shadow) is (text == "At last")
        assert gateway.chat(headers=as_(principal), messages=messages).is_success
    wait_until(lambda: rows_of(gateway, tag="shadow"), "the shadow's row")
    assert gateway.chat(headers=as_("app")).is_success
    wait_until(lambda: metric(gateway, "shadows_dropped_total") == 1, "the budget to refuse one")
    assert b"At last" in trial.only_call.body


def test_shadows_that_hang_give_way_to_callers(charge, upstream, gate):
    main, trial = upstream(), upstream(hang, max_inflight=4)
    gateway, name = charge(
        {main: {}, trial: {}}, None, shadowing(main, trial.name, queue={"max_waiting": 0})
    )
    for count in range(10):
        assert gateway.chat(headers=as_(name)).is_success
        trial.wait_for_calls(min(count + 1, 2))
    assert len(trial.calls) == 2

    trial.script(held(gate))
    with ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(gateway.chat, trial.name, headers=as_(name)) for _ in range(4)]
        trial.wait_for_calls(6)
        wait_until(
            lambda: len(rows_of(gateway, model=trial.name, error="shadow_dropped")) == 2,
            "both to be cut",
        )
        gate.set()
    assert [each.result().status_code for each in callers] == [200] * 4
    assert gateway.state_of(trial.name)["inflight"] == 0
