"""Canaries under load: the bad ones are withdrawn, and the sound one is promoted."""

import itertools
import json
import os
import pty
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from tests.harness.client import chat_body, text_of
from tests.harness.cluster import needs_redis
from tests.harness.commands import invoke_on
from tests.harness.configs import chain
from tests.harness.gateway import FASTPROXY, environment, replace_file
from tests.harness.money import as_, code_of, each_call, priced, rows_of
from tests.harness.replies import answer, error, respond, script
from tests.harness.waiting import wait_until

QUICK = {"canary": "25,40", "bake": "0s", "min_requests": 30}


def opening(number):
    return [{"role": "user", "content": f"Conversation {number}"}]


@contextmanager
def load_on(nodes):
    """Yields each answer's status and text so far."""
    numbers, answers, enough = itertools.count(), [], threading.Event()

    def keep_calling(node):
        with node.client() as client:
            while not enough.is_set():
                body = chat_body("chat", messages=opening(next(numbers)))
                try:
                    reply = client.post("/v1/chat/completions", json=body)
                    answers.append((reply.status_code, reply.text))
                except httpx.TransportError:
                    answers.append((None, ""))

    with ThreadPoolExecutor(6) as pool:
        running = [pool.submit(keep_calling, node) for node in (nodes * 6)[:6]]
        try:
            yield answers
        finally:
            enough.set()
        for each in running:
            each.result()


def begin(gateway, config, **plan):
    return gateway.admin.post("/admin/snapshots", json=config, params=QUICK | plan)


def rollout_of(gateway):
    return gateway.admin.get("/admin/rollout").raise_for_status().json()


def verdict_at(gateway):
    wait_until(lambda: rollout_of(gateway)["state"] != "running", "a verdict")
    return rollout_of(gateway)


def fleet_of(upstream):
    """The stable configuration, and a function that gives a candidate whose `main` has moved."""
    old, spare, hook = upstream(script(0.1, answer("old"))), upstream(), upstream(respond({}))

    def config_with(mock, usd=0.001):
        config = chain(spare, alerts={"webhook": hook.url})
        config["providers"]["main"] = mock.provider
        config["models"][spare.name] |= each_call(0.001)
        config["models"]["main"] = {"backends": ["main"], **each_call(usd)}
        config["frontend_models"]["chat"]["fallback"].insert(0, "main")
        return config

    return config_with(old), config_with, hook


def try_four_candidates(nodes, upstream, config_with, hook):
    flaky = upstream()
    flaky.script(*[*[script(0.1, answer("new"))] * 4, error(500)] * 1000)
    sound = upstream(script(0.1, answer("new")))
    with load_on(nodes) as answers:
        for mock, usd, reason in (
            (flaky, 0.001, "failures: "),
            (upstream(script(0.3, answer("new"))), 0.001, "time to first token: "),
            (
                upstream(script(0.1, answer("new"))),
                0.003,
                "cost a request: $0.003000 against $0.001000",
            ),
        ):
            before = len(answers)
            assert (
                begin(nodes[0], config_with(mock, usd), canary="30", bake="1h").status_code == 201
            )
            verdict = verdict_at(nodes[-1])
            assert verdict["state"] == "rolled_back"
            assert reason in verdict["reason"]
            assert len(mock.calls) < 0.3 * (len(answers) - before) + 4 * len(mock.calls) ** 0.5
            newest, tried = nodes[-1].admin.get("/admin/snapshots?limit=2").json()["snapshots"]
            assert reason in newest["note"]
            assert tried["version"] == verdict["version"]
            wait_until(
                lambda v=verdict: any(v["reason"] in c.json["text"] for c in hook.calls),
                "the alert",
            )
        assert begin(nodes[-1], config_with(sound), min_requests=15).status_code == 201
        assert verdict_at(nodes[0])["state"] == "promoted"
    assert {status for status, _ in answers} == {200}
    for node in nodes:
        wait_until(lambda node=node: text_of(node.chat()) == "new", "the promotion")
    entries = nodes[0].admin.get("/admin/audit").json()["entries"]
    decided = [entry["action"] for entry in entries if entry["token"] == "rollout"]
    assert decided == ["rollout.promote", "rollout.step", *["rollout.abort"] * 3]
    wait_until(
        lambda: sum(call.json["kind"] == "rollout" for call in hook.calls) == 4, "four alerts"
    )


def test_bad_candidates_are_rolled_back_and_a_sound_one_is_promoted(launch, upstream):
    stable, config_with, hook = fleet_of(upstream)
    try_four_candidates([launch(stable)], upstream, config_with, hook)


@needs_redis
def test_three_nodes_reach_one_verdict(cluster, upstream):
    stable, config_with, hook = fleet_of(upstream)
    try_four_candidates(cluster.form(stable), upstream, config_with, hook)


def test_a_candidate_whose_backend_is_dead_is_not_saved_by_its_fallback(launch, upstream):
    stable, config_with, _ = fleet_of(upstream)
    gateway = launch(stable, workers=1)
    flags = "--canary", "30", "--bake", "1h", "--min-requests", "30", "--wait"
    with load_on([gateway]) as answers:
        shown = gateway.publish(config_with(upstream(down=True)), *flags, status=1).stdout
    assert {status for status, _ in answers} == {200}
    assert "Version 2 was rolled back: failures: 100.0% against 0.0%" in shown
    assert "candidate" in shown.splitlines()[-1]

    # The file on disk is the withdrawn one, and neither a restart nor a rollback brings it back.
    gateway.stop()
    gateway = launch(
        json.loads(gateway.config_file.read_text()), workers=1, data_dir=gateway.data_dir
    )
    assert text_of(gateway.chat()) == "old"
    assert gateway.admin.post("/admin/snapshots/previous/rollback").status_code == 404
    assert invoke_on(gateway, "publish", replace_file(gateway.config_file, config_with(upstream())))


def test_a_rollout_keeps_its_sides_through_kills_and_a_restart(launch, upstream, tmp_path):
    old, new = upstream(answer("old")), upstream(answer("new"))
    stable, candidate = (priced(tmp_path, {mock: {}}, {"app": {}}) for mock in (old, new))
    gateway = launch(stable)

    def sides(turns=0):
        later = [
            {"role": "assistant", "content": "Well?"},
            {"role": "user", "content": "Go on"},
        ] * turns
        return [
            text_of(gateway.chat(headers=as_("app"), messages=opening(n) + later))
            for n in range(40)
        ]

    for wrong, code in (
        (begin(gateway, candidate | {"budgets": {"daily_max_usd": 1}}), "not_for_a_canary"),
        (begin(gateway, candidate, canary="25,5"), "invalid_field"),
        (begin(gateway, candidate, max_ttft_ratio="nan"), "invalid_field"),
        (gateway.admin.post("/admin/snapshots?bake=1h", json=candidate), "invalid_field"),
    ):
        assert code_of(wrong) == (400, code)
    assert rollout_of(gateway)["state"] == "none"
    begin(gateway, candidate, canary="50,100", bake="1h").raise_for_status()
    first = sides()
    assert 5 < first.count("new") < 35
    assert {(row["model"], row["snapshot_version"]) for row in rows_of(gateway)} == {
        (old.name, 1),
        (new.name, 2),
    }
    asked = [gateway.dry_run(principal="app", candidate=each)["chain"] for each in (False, True)]
    assert asked == [[old.name], [new.name]]
    assert code_of(gateway.admin.post("/admin/snapshots", json=stable)) == (409, "rollout_running")
    assert code_of(gateway.admin.put("/admin/aliases/a", json=old.name)) == (409, "rollout_running")
    assert gateway.admin.post("/admin/keys", json={"principal": "app"}).is_success

    for child in ("control", "worker-0"):
        gateway.kill_child(child)
    assert sides(turns=1) == first
    assert rollout_of(gateway)["candidate"]["requests"] == 2 * first.count("new")
    gateway.stop()
    gateway = launch(stable, data_dir=gateway.data_dir, workers=1)
    assert sides(turns=2) == first
    assert "was promoted: decided by" in invoke_on(gateway, "rollout", "promote").output
    assert set(sides()) == {"new"}
    assert code_of(gateway.admin.post("/admin/rollout/abort")) == (409, "no_rollout")


def test_a_stored_response_is_continued_on_the_side_that_made_it(serve, upstream):
    def engine(name):
        numbers = itertools.count()
        fields = {"object": "response", "status": "completed", "output": [], "by": name}
        return upstream(
            lambda call: respond(fields | {"id": f"resp_{name}{next(numbers)}"})(call),
            dialects=["responses"],
        )

    gateway = serve(chain(engine("old")))
    begin(gateway, chain(engine("new")), canary="50", bake="1h").raise_for_status()
    try:
        pairs = set()
        for number in range(25):
            first = gateway.post(
                "/v1/responses", json={"model": "chat", "input": f"Hi {number}"}
            ).json()
            turn = {"model": "chat", "input": "Go on", "previous_response_id": first["id"]}
            pairs.add((first["by"], gateway.post("/v1/responses", json=turn).json().get("by")))
        assert pairs == {("old", "old"), ("new", "new")}
    finally:
        gateway.admin.post("/admin/rollout/abort").raise_for_status()


def test_a_change_that_revokes_keys_is_previewed_and_asks_at_a_terminal(launch, upstream, tmp_path):
    mock = upstream()
    first = priced(tmp_path, {mock: {}}, {"app": {}})
    first["providers"][mock.name] |= {"api_key_env": "UNSET_KEY"}
    gateway = launch(first, workers=1)
    gateway.admin.post(
        "/admin/snapshots", json=priced(tmp_path, {mock: {}}, {"app": {}, "bot": {}})
    )
    key = gateway.admin.post("/admin/keys", json={"principal": "bot"}).json()["id"]
    preview = gateway.admin.post("/admin/snapshots/1/rollback?dry_run=true").json()
    assert preview["revoked_keys"] == {key: "bot"}
    assert "UNSET_KEY is not set" in preview["unreadable_secrets"][0]

    for reply, version in ((b"n\n", 2), (b"y\n", 3)):
        ours, theirs = pty.openpty()
        os.write(ours, reply)
        command = [*FASTPROXY, "rollback", "--data-dir", gateway.data_dir]
        done = subprocess.run(
            command, stdin=theirs, capture_output=True, text=True, env=environment(), check=False
        )
        os.close(ours), os.close(theirs)
        assert f"{key} of bot" in done.stderr
        assert gateway.admin.get("/admin/snapshots").json()["current"] == version
