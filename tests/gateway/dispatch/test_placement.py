"""`cache-affinity` through a real gateway, whose two workers share what they know."""

import json
from collections import Counter

import pytest

from tests.harness.client import chat_body, text_of
from tests.harness.configs import chain, replicas
from tests.harness.fleets import document
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS
from tests.harness.money import metric
from tests.harness.replies import (
    DONE,
    FINISH,
    answer,
    completion,
    delta,
    error,
    hang,
    held,
    respond,
    script,
    stream,
)
from tests.harness.waiting import wait_until


def placement(gateway, prompt):
    found = gateway.dry_run(request=chat_body(prompt=prompt))["placement"]["chat"]
    return {each["provider"]: each for each in found}


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def metrics_page(tokens_read, started=1):
    page = "vllm:num_requests_running 0\nvllm:num_requests_waiting 0\n"
    page += f"vllm:prompt_tokens_total {tokens_read}\nprocess_start_time_seconds {started}\n"
    return respond(page.encode(), headers={"content-type": "text/plain"})


def test_questions_on_one_document_meet_at_one_engine_and_documents_spread(serve, upstream):
    mocks = [upstream(local=True) for _ in range(3)]
    gateway = serve(replicas(*mocks))
    served = [
        {text_of(gateway.chat(prompt=f"{document(seed)} Question {n}?")) for n in range(5)}
        for seed in range(24)
    ]
    assert {len(each) for each in served} == {1}
    assert len(set.union(*served)) == 3

    [holder], found = served[0], placement(gateway, f"{document(0)} And?")
    assert next(iter(found)) == holder
    assert found.pop(holder)["cached_tokens"] == pytest.approx(1500, rel=0.1)
    assert [each["cached_tokens"] for each in found.values()] == [0, 0]
    printed = gateway.run("dry-run", "chat", "--prompt", document(0)).output
    assert f"{holder}: holds about 1," in printed


@pytest.mark.parametrize("path", ["chat/completions", "messages", "responses", "completions"])
def test_a_conversation_follows_its_prefix_in_every_dialect(serve, upstream, path):
    dialects = ["chat", "messages", "responses"]
    mocks = [upstream(respond({}), local=True, dialects=dialects) for _ in range(4)]
    gateway = serve(replicas(*mocks))
    for seed in range(6):
        texts = [document(f"{path} {seed} {n}", 2000) for n in range(5)]
        for count in (1, 3, 5):
            said = turns(*texts[:count])
            marked = {"type": "text", "text": texts[count - 1], "cache_control": {"type": "x"}}
            said[-1]["content"] = [marked]
            field = {"responses": "input", "completions": "prompt"}.get(path, "messages")
            prompt = "".join(texts[:count]) if field == "prompt" else said
            body = json.dumps({"model": "chat", field: prompt}, indent=count - 1 or None)
            assert gateway.post(f"/v1/{path}", content=body).status_code == 200
        asked = [sum(texts[0].encode() in call.body for call in each.calls) for each in mocks]
        assert sorted(asked) == [0, 0, 0, 3]


def test_a_streams_tokens_wait_until_its_first_output_and_turn_others_away(serve, upstream, gate):
    mocks = [upstream(stream(gate, delta("a"), hang), local=True) for _ in range(2)]
    gateway = serve(replicas(*mocks))
    gateway.begin(prompt=document("long", 400_000), stream=True)
    wait_until(lambda: any(each.calls for each in mocks), "the long prompt")
    idle, busy = sorted(mocks, key=lambda each: len(each.calls))
    assert gateway.state_of(busy.name)["waiting_tokens"] == 100_000
    assert placement(gateway, "Hi")[busy.name]["waiting_tokens"] == 100_000

    for number in range(1, 9):  # By requests, the other would be the busier after two.
        gateway.begin(prompt=f"Question {number}", stream=True)
        idle.wait_for_calls(number)
    gate.set()
    gateway.wait_for(busy.name, waiting_tokens=0, inflight=1)


def test_a_plain_calls_tokens_are_released_while_it_is_still_open(serve, upstream, gate):
    mocks = [upstream(held(gate), local=True) for _ in range(2)]
    gateway = serve(replicas(*mocks))
    gateway.begin(prompt=document("plain"))
    wait_until(lambda: any(each.calls for each in mocks), "the call")
    [busy] = (each for each in mocks if each.calls)
    gateway.wait_for(busy.name, waiting_tokens=0, inflight=1)


def test_a_killed_worker_and_a_client_that_leaves_leave_no_tokens_counted(launch, upstream):
    mocks = [upstream(hang, local=True) for _ in range(2)]
    gateway = launch(replicas(*mocks))

    def waiting():
        return sum(each["waiting_tokens"] for each in placement(gateway, "Hi").values())

    for end in (gateway.hang_up, lambda: [gateway.kill_child(f"worker-{n}") for n in (0, 1)]):
        for seed in range(6):
            gateway.begin(prompt=document(seed), stream=True)
        wait_until(lambda: waiting() > 0, "waiting tokens")
        wait_until(lambda: sum(each.active for each in mocks) == 6, "six calls")
        end()
        wait_until(lambda: waiting() == 0 and not any(m.active for m in mocks), "no tokens")


def test_a_failed_attempt_leaves_no_prefix_behind(serve, upstream):
    broken, working = upstream(error(429), local=True), upstream(local=True)
    gateway = serve(replicas(broken, working))
    seed = 0
    while not broken.calls:
        seed += 1
        assert text_of(gateway.chat(prompt=document(seed))) == working.name
    found = placement(gateway, document(seed))
    assert (found[broken.name]["cached_tokens"], found[broken.name]["waiting_tokens"]) == (0, 0)
    assert found[working.name]["cached_tokens"] > 1000


@pytest.mark.parametrize("restarted", [metrics_page(3), metrics_page(900, started=2)])
def test_an_engine_that_restarts_is_forgotten(launch, upstream, restarted):
    mocks = [upstream(), upstream()]
    for each in mocks:
        each.pages["/metrics"] = metrics_page(500)
    gateway = launch(replicas(*mocks), "--engine-scrape-interval", 0.05)
    for each in mocks:
        gateway.wait_for(each.name, state="active")
    holder = text_of(gateway.chat(prompt=document(1)))
    assert placement(gateway, document(1))[holder]["cached_tokens"] > 1000

    for each in mocks:
        each.pages["/metrics"] = restarted
    wait_until(lambda: not placement(gateway, document(1))[holder]["cached_tokens"], "forgetting")


def test_predicted_cached_tokens_stand_beside_the_reported(launch, upstream):
    usage = {"prompt_tokens": 2000, "prompt_tokens_details": {"cached_tokens": 1900}}
    cached = respond(completion("ok") | {"usage": usage | {"completion_tokens": 1}})
    mocks = [upstream(cached, local=True) for _ in range(2)]
    gateway = launch(replicas(*mocks))
    for _ in range(3):
        gateway.chat(prompt=document(1))
    assert metric(gateway, "predicted_cached_tokens_total") == pytest.approx(4000, rel=0.1)
    [holder] = (gateway.state_of(each.name) for each in mocks if each.calls)
    assert holder["cached_share"] == 0.95
    assert holder["predicted_cached_share"] == pytest.approx(0.65, abs=0.05)


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("local", [False, True], ids=["hosted", "engines"])
def test_of_two_engines_the_one_that_is_a_second_slower_gets_little(
    launch, upstream, streams, local
):
    slow, quick = upstream(script(1, answer("slow")), local=local), upstream(local=local)
    gateway = launch(replicas(slow, quick))
    for number in range(100):
        gateway.chat(prompt=f"Question {number}", stream=streams).raise_for_status()
    assert len(slow.calls) <= 15
    assert gateway.state_of(slow.name)["slowness"] > gateway.state_of(quick.name)["slowness"]


def test_at_hosted_providers_a_conversation_stays_whatever_the_load(serve, upstream, gate):
    mocks = [upstream(), upstream()]
    gateway = serve(replicas(*mocks))
    gateway.chat(messages=turns("Hello"))
    other, first = sorted(mocks, key=lambda each: len(each.calls))
    first.script(held(gate))
    for count in range(2, 12):
        gateway.begin(messages=turns("Hello", "Yes?", f"Question {count}"))
        first.wait_for_calls(count)
    assert not other.calls
    assert {each["waiting_tokens"] for each in placement(gateway, "Hello").values()} == {None}


def test_a_pool_with_cache_affinity_finds_the_member_that_holds_a_document(serve, upstream):
    mocks = [upstream(local=True) for _ in range(3)]
    pool = {"members": [each.name for each in mocks], "policy": "cache-affinity"}
    gateway = serve(chain(*mocks, frontend_models={}, pools={"chat": pool}))
    for seed in range(6):
        assert len({text_of(gateway.chat(prompt=f"{document(seed)} {n}")) for n in range(5)}) == 1


def test_split_request_divides_questions_after_one_shared_example(serve, upstream):
    usual, trial = upstream(), upstream()
    members = [{"model": usual.name, "weight": 95}, {"model": trial.name, "weight": 5}]

    def served(**split):
        pools = {"chat": {"members": members, **split}}
        gateway = serve(chain(usual, trial, frontend_models={}, pools=pools))
        questions = (turns("2+2?", "4", f"{n}+{n}?") for n in range(100))
        return Counter(text_of(gateway.chat(messages=each)) for each in questions)

    assert len(served()) == 1
    assert served(split="request")[trial.name] in (4, 5, 6)


@pytest.mark.parametrize("among", ["members", "backends"])
def test_weight_zero_outranks_a_session(serve, upstream, among):
    first, second = upstream(), upstream()

    def served(first_weight, second_weight):
        weights = {first.name: first_weight, second.name: second_weight}
        config = chain(first, second, frontend_models={})
        members = [{"model": name, "weight": weight} for name, weight in weights.items()]
        if among == "backends":
            backends = [{"provider": name, "weight": weight} for name, weight in weights.items()]
            config["models"], members = {"both": {"backends": backends}}, ["both"]
        gateway = serve(config | {"pools": {"chat": {"members": members}}})
        session = {"x-fastproxy-session": first.name}
        return {text_of(gateway.chat(headers=session)) for _ in range(ENOUGH_FOR_BOTH_WORKERS)}

    assert served(1, 0) == {first.name}
    assert served(0.001, 1) == {first.name}
    assert served(0, 1) == {second.name}


def test_when_the_leader_is_full_or_fails_the_others_are_tried(serve, upstream, gate):
    whole = stream(delta("ok"), FINISH, DONE)
    mocks = [upstream(script(gate, whole), local=True, max_inflight=1) for _ in range(3)]
    gateway = serve(replicas(*mocks))
    for _ in range(4):
        gateway.begin(prompt=document("full"), stream=True)
    gateway.wait_for_queue(1)
    assert [each.wait_for_calls() and len(each.calls) for each in mocks] == [1, 1, 1]
    gate.set()
    wait_until(lambda: sum(len(each.calls) for each in mocks) == 4, "the queued request")
    for each in mocks:
        each.script(error(500))
        gateway.wait_for(each.name, inflight=0, waiting_tokens=0)
    assert gateway.chat(prompt=document("full")).status_code == 500
    assert sum(len(each.calls) for each in mocks) == 7


@pytest.mark.parametrize("path", ["chat/completions", "completions", "messages", "responses"])
def test_a_prompt_of_any_shape_is_placed_or_refused(serve, upstream, path):
    dialects = ["chat", "messages", "responses"]
    mocks = [upstream(respond(completion("x")), local=True, dialects=dialects) for _ in range(2)]
    gateway = serve(replicas(*mocks))
    values = [
        "null",
        "1e999",
        "9" * 30,
        '"\\ud800"',
        "[]",
        "{}",
        '[1,"a"]',
        "[-1]",
        '[{"role":{}}]',
    ]
    values += ['{"type":"image","x":%s}' % ("9" * 30), "[" * 900 + "]" * 900]
    fields = ["messages", "prompt", "input", "tools", "system", "cache_salt"]
    with gateway.client() as client:
        statuses = {
            client.post(f"/v1/{path}", content=f'{{"model":"chat","{field}":{value}}}').status_code
            for field in fields
            for value in values
        }
    assert {200} <= statuses <= {200, 400, 403}
