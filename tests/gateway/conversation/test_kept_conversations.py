"""With `responses.store`, the gateway keeps the bridge's conversations for their owners."""

import json
import sqlite3
from contextlib import closing

import pytest

from fastproxy.state.backup import back_up, restore
from fastproxy.state.conversations import ENTRY_BYTES
from fastproxy.state.datadir import DataDir
from tests.harness.client import refusal
from tests.harness.cluster import needs_redis
from tests.harness.configs import callers, chain
from tests.harness.dialects import PROVIDERS, ask, fresh, said, says, whole_of
from tests.harness.money import as_, code_of
from tests.harness.replies import ROLE, delta, drop, respond, stream
from tests.harness.waiting import wait_until

STORE = {"store": True}
NOT_FOUND = (404, "response_not_found")
LOOK = [{"type": "function", "name": "look", "parameters": {"type": "object"}}]


def turn(gateway, prompt="Hello", after=None, **fields):
    fields |= {"previous_response_id": after["id"]} if after else {}
    return whole_of("responses", ask(gateway, "responses", prompt, **fields))


def go_on(gateway, after, **fields):
    return ask(gateway, "responses", previous_response_id=after["id"], **fields)


def references(response):
    return [{"type": "item_reference", "id": item["id"]} for item in response["output"]]


def heard(engine):
    return [message["content"] for message in engine.calls[-1].json["messages"]]


def path_of(response):
    return f"/v1/responses/{response['id']}"


def stored_bytes(gateway):
    with closing(sqlite3.connect(gateway.data_dir / "responses.sqlite")) as db:
        return db.execute("SELECT total(length(value)) FROM entries").fetchone()[0]


@pytest.mark.parametrize("streams", [False, True])
def test_a_conversation_goes_on_at_a_backend_of_each_dialect(serve, upstream, streams):
    engine = upstream(says("one"), says("four"))
    claude = upstream(says("two"), **PROVIDERS["messages"])
    native = upstream(says("three", id=fresh("resp_")), **PROVIDERS["responses"])
    gateway = serve(chain(engine, claude, native, responses=STORE))
    last = None
    for prompt, mock in zip("abcd", (engine, claude, native, engine), strict=True):
        before, fields = last, {"model": mock.name, "stream": streams, "input": prompt}
        last = turn(gateway, after=last, instructions=f"Rule {prompt}", **fields)
        assert gateway.get(path_of(last)).json() == last
    assert heard(engine) == ["Rule d", "a", "one", "b", "two", "c", "three", "d"]
    assert (last["store"], last["previous_response_id"]) == (True, before["id"])
    assert "previous_response_id" not in native.only_call.json
    assert len(native.only_call.json["input"]) == 5

    native.script(respond({"deleted": True}))
    assert gateway.http.delete(path_of(before)).json()["deleted"]
    assert native.calls[-1].method == "DELETE"
    assert code_of(gateway.get(path_of(before))) == NOT_FOUND


@pytest.mark.parametrize("store", [{}, STORE])
def test_a_tool_loop_may_refer_to_its_items(serve, upstream, store):
    engine = upstream(says("Looking", ("call", "c1", "look", {"at": 1})), says("Seen"))
    gateway = serve(chain(engine, responses=STORE))
    text, call = references(turn(gateway, tools=LOOK, stream=True, **store))
    result = {"type": "function_call_output", "call_id": "c1", "output": "a cat"}
    items = [{"role": "user", "content": "Hello"}, text, {"id": call["id"]}, result]
    assert said("responses", ask(gateway, "responses", input=items, tools=LOOK, **store)) == "Seen"
    assert heard(engine) == ["Hello", "Looking", "a cat"]
    [sent] = engine.calls[-1].json["messages"][1]["tool_calls"]
    assert json.loads(sent["function"]["arguments"]) == {"at": 1}


def test_only_its_owner_reads_continues_or_deletes_it(serve, upstream, tmp_path):
    engine = upstream(says("ok"))
    gateway = serve(chain(engine, responses=STORE, **callers(tmp_path, ada={}, bob={})))
    first = turn(gateway, headers=as_("ada"))

    def is_gone_for(headers):
        answers = (
            go_on(gateway, first, headers=headers),
            ask(gateway, "responses", headers=headers, input=references(first)),
            gateway.get(path_of(first), headers=headers),
            gateway.http.delete(path_of(first), headers=headers),
        )
        return {code_of(each) for each in answers} == {NOT_FOUND}

    assert is_gone_for(as_("bob"))
    second = turn(gateway, "More", first, headers=as_("ada"))
    with gateway.sdk(as_("ada")["authorization"].split()[1]) as sdk:
        assert sdk.responses.retrieve(first["id"]).output_text == "ok"
    deleted = gateway.http.delete(path_of(first), headers=as_("ada"))
    assert (deleted.json()["deleted"], deleted.headers["x-fastproxy-policy"]) == (True, "allowed")
    assert is_gone_for(as_("ada"))
    turn(gateway, "Again", second, headers=as_("ada"))
    assert heard(engine) == ["Hello", "ok", "More", "ok", "Again"]


def test_nothing_is_stored_unless_both_sides_allow_it_and_the_answer_is_whole(serve, upstream):
    engine, secret = upstream(says("ok")), fresh("never-stored-")
    gateway = serve(chain(engine))
    while_off = turn(gateway, secret)
    for refused in (
        go_on(gateway, while_off),
        ask(gateway, "responses", store=True),
        ask(gateway, "responses", input=references(while_off)),
    ):
        message = refusal(refused, 400)
        assert "`store: false`" in message and "`responses.store: true`" in message

    serve(chain(engine, responses=STORE))
    declined = turn(gateway, secret, turn(gateway), store=False)
    assert heard(engine) == ["Hello", "ok", secret]
    assert declined["store"] is False
    assert code_of(go_on(gateway, declined)) == NOT_FOUND
    engine.script(stream(ROLE, delta("begun"), drop))
    assert "event: error" in ask(gateway, "responses", secret, stream=True).text
    assert gateway.files_holding(secret) == []


def test_a_private_conversation_stays_local(serve, upstream):
    cloud, local = upstream(says("cloud")), upstream(says("local"), local=True)
    scan = {"privacy": {"block_cloud_patterns": ["codename"]}}
    gateway = serve(chain(cloud, local, responses=STORE, **scan))
    assert said("responses", go_on(gateway, turn(gateway))) == "cloud"
    # Tools don't carry over, so no later scan could find this.
    first = turn(gateway, tools=[LOOK[0] | {"description": "codename"}])
    second = turn(gateway, after=first)
    serve(chain(cloud, local, responses=STORE))
    items = [*references(second), {"role": "user", "content": "And?"}]
    assert said("responses", ask(gateway, "responses", input=items)) == "local"
    assert code_of(go_on(gateway, second, model=cloud.name)) == (403, "local_only")
    assert len(cloud.calls) == 2


def test_routing_and_limits_see_the_whole_conversation(serve, upstream):
    small, large = upstream(says("small")), upstream(says("large"))
    rule = {"min_prompt_tokens": 20_000, "targets": [large.name]}
    chat = {"chat": {"rules": [rule], "fallback": [small.name]}}
    limits = {"max_request_bytes": 300_000}
    gateway = serve(chain(small, large, responses=STORE, frontend_models=chat, limits=limits))
    first = turn(gateway, "word " * 40_000)
    assert said("responses", go_on(gateway, first)) == "large"
    question = {"previous_response_id": first["id"], "input": "And?"}
    assert gateway.dry_run(request=question)["chain"] == [large.name]
    too_large = (413, "request_too_large")
    assert code_of(go_on(gateway, first, input="word " * 30_000)) == too_large
    assert code_of(ask(gateway, "responses", input=references(first) * 3000)) == too_large


@pytest.mark.parametrize("resends", [False, True])
def test_a_long_chain_takes_linear_space(serve, upstream, resends):
    engine = upstream(says("ok"))
    gateway = serve(chain(engine, responses=STORE))
    turn(gateway)
    before, last, items = stored_bytes(gateway), None, []
    for _ in range(30):
        items.append({"role": "user", "content": fresh("x" * 10_000)})
        last = (
            turn(gateway, input=items) if resends else turn(gateway, after=last, input=items[-1:])
        )
        items += references(last)
    assert len(heard(engine)) == 59
    assert 30 * 10_000 < stored_bytes(gateway) - before < 30 * 12_000


def test_the_oldest_go_past_the_size_and_all_go_in_time(serve, upstream):
    engine, secret = upstream(says("ok")), fresh("erased-")
    gateway = serve(chain(engine, responses=STORE | {"max_bytes": 50_000}))
    made = [turn(gateway, fresh(secret) + "x" * 20_000) for _ in range(3)]
    too_large = turn(gateway, "x" * 60_000)
    statuses = [gateway.get(path_of(each)).status_code for each in (*made, too_large)]
    assert statuses == [404, 200, 200, 404]
    assert gateway.files_holding(secret)

    serve(chain(engine, responses=STORE | {"ttl_seconds": 1}))
    wait_until(lambda: not gateway.files_holding(secret), "the text to be erased")
    assert code_of(go_on(gateway, made[-1])) == NOT_FOUND
    assert stored_bytes(gateway) == 0


def test_a_conversation_outlives_a_kill_a_backup_and_a_restore(launch, upstream, tmp_path):
    engine = upstream(says("ok"))
    first = launch(chain(engine, responses=STORE), workers=1)
    made = turn(first, stream=True)
    first.process.kill()
    first.process.wait()
    back_up(DataDir(first.data_dir), tmp_path / "backup")
    restore(tmp_path / "backup", DataDir(tmp_path / "restored"))
    turn(launch(data_dir=tmp_path / "restored", workers=1), "More", made)
    assert heard(engine) == ["Hello", "ok", "More"]


@needs_redis
def test_a_cluster_shares_conversations_and_their_deletion(cluster, upstream):
    engine = upstream(says("ok"))
    a, b = cluster.form(chain(engine, responses=STORE | {"max_bytes": 50_000}), count=2)
    first = turn(a, "a")
    second = turn(b, "b", first, stream=True)
    third = turn(a, after=second, input=[*references(second), {"role": "user", "content": "c"}])
    assert heard(engine) == ["a", "ok", "b", "okok", "c"]
    assert b.get(path_of(third)).json() == third
    assert b.http.delete(path_of(first)).is_success
    assert code_of(a.get(path_of(first))) == NOT_FOUND
    assert code_of(ask(a, "responses", input=references(first))) == NOT_FOUND

    made = [turn(a, fresh("x" * 20_000)) for _ in range(3)]
    assert [b.get(path_of(each)).status_code for each in made] == [404, 200, 200]
    redis = cluster.redis.client
    entries = redis.keys("fastproxy:conversations:1:" + "?" * 32)
    size = sum(redis.hstrlen(name, "value") + ENTRY_BYTES for name in entries)
    assert int(redis.get("fastproxy:conversations:1:bytes")) == size <= 50_000
    dates = "fastproxy:conversations:1:dates"
    redis.zadd(dates, dict.fromkeys(redis.zrange(dates, 0, -1), 1))
    wait_until(lambda: not redis.exists(*entries), "what has expired to be erased")

    cluster.redis.kill()
    assert said("responses", go_on(a, made[-1])) == "ok"
    assert code_of(a.http.delete(path_of(made[-1]))) == (503, "unavailable")
