"""A late stream gets a second attempt. However it ends, nothing is lost or counted twice."""

import itertools
import json
import threading

import pytest

from tests.harness.client import (
    chat_body,
    chat_request,
    events_of,
    receive_status,
    request_head,
    text_of,
)
from tests.harness.configs import callers, replicas
from tests.harness.dialects import refuses
from tests.harness.money import METERED, as_, metric, rows_of
from tests.harness.replies import (
    DONE,
    FINISH,
    ROLE,
    answer,
    delta,
    drop,
    error,
    hang,
    script,
    stream,
)
from tests.harness.waiting import in_parallel, wait_until

# The mocks report 11 prompt tokens and 7 of output.
PROMPT_USD, ANSWER_USD = 11e-6, 81e-6
STALL = stream(ROLE, hang)


@pytest.fixture
def hedged(launch, upstream, tmp_path):
    """`hedged(first, second)`: the first backend leads, since the second has weight 0."""

    def start(first_reply, second_reply, hedge=None, **second_fields):
        first, second = upstream(first_reply), upstream(second_reply, **second_fields)
        backends = [{"provider": first.name}, {"provider": second.name, "weight": 0}]
        model = {"backends": backends, "hedge": hedge or {"after_ms": 50}, **METERED}
        config = replicas(first, second, model=model, **callers(tmp_path, ada={}))
        # Room for two holds, so that one which is never freed would soon show.
        config["principals"]["ada"]["budget"] = {"daily_max_usd": 0.1}
        return launch(config), first, second

    return start


def ask(gateway, **fields):
    return gateway.chat(headers=as_("ada"), **{"stream": True} | fields)


def only_row(gateway, *mocks):
    """Also checks that every slot and hold is free, and that the budget has the row's cost."""
    [row] = wait_until(lambda: rows_of(gateway), "the row")
    for each in mocks:
        gateway.wait_for(each.name, inflight=0, waiting_tokens=0)
        wait_until(lambda each=each: not each.active, f"{each.name} to be left")
    assert metric(gateway, "cost_usd_total") == pytest.approx(row["real_cost_usd"])
    for each in mocks:
        each.script(hang)
    for _ in range(2):
        gateway.begin(headers=as_("ada"))
    wait_until(lambda: sum(each.active for each in mocks) == 2, "two more holds")
    return row


def test_the_hedge_wins_and_the_losers_prompt_is_billed(hedged):
    gateway, first, second = hedged(STALL, answer("second"))
    assert events_of(ask(gateway)).text == "second"
    row = only_row(gateway, first, second)
    assert (row["provider"], row["hedged"], row["attempts"]) == (second.name, True, 2)
    assert (row["prompt_tokens"], row["result"]) == (11, "allowed")
    assert row["real_cost_usd"] == pytest.approx(ANSWER_USD + PROMPT_USD)
    assert row["hedge_cost_usd"] == pytest.approx(PROMPT_USD)
    assert [each["error"] for each in row["attempt_trail"]] == ["hedge_lost", None]
    counted = ("hedges_total", "hedges_won_total", "failed_attempts_total")
    assert [metric(gateway, name) for name in counted] == [1, 1, 0]


def test_the_first_can_still_win(hedged, gate):
    def opens_the_gate(call):
        gate.set()
        STALL(call)

    def late(call):
        gate.wait()
        answer("first")(call)

    gateway, first, second = hedged(late, opens_the_gate)
    assert events_of(ask(gateway)).text == "first"
    row = only_row(gateway, first, second)
    assert (row["provider"], row["attempts"]) == (first.name, 2)
    assert row["real_cost_usd"] == pytest.approx(ANSWER_USD + PROMPT_USD)


@pytest.mark.parametrize("failure", [error(500), error(401), error(429), error(400), drop])
@pytest.mark.parametrize("failing", ["first", "hedge"])
def test_when_one_fails_the_other_goes_on(hedged, gate, failing, failure):
    hedging = threading.Event()

    def fails(call):
        hedging.wait()
        failure(call)

    def answers(call):
        gate.wait()
        answer("ok")(call)

    replies = [fails, answers] if failing == "first" else [answers, fails]
    gateway, first, second = hedged(*replies)

    def direct(_):
        second.wait_for_calls()
        hedging.set()
        gateway.wait_for((first if failing == "first" else second).name, inflight=0)
        gate.set()

    response, _ = in_parallel(lambda job: job(gateway), [ask, direct])
    assert events_of(response).text == "ok"
    row = only_row(gateway, first, second)
    assert (row["attempts"], row["real_cost_usd"]) == (2, pytest.approx(ANSWER_USD))


@pytest.mark.parametrize("status", [500, 401])
def test_when_both_fail_the_client_hears_of_it(hedged, gate, status):
    def fails_later(call):
        gate.wait()
        error(status)(call)

    def fails_now(call):
        gate.set()
        error(status)(call)

    gateway, first, second = hedged(fails_later, fails_now)
    assert ask(gateway).status_code == status
    assert only_row(gateway, first, second)["real_cost_usd"] == 0


def test_a_client_that_leaves_during_the_race_pays_for_both_prompts(hedged):
    gateway, first, second = hedged(STALL, STALL)
    with gateway.connect() as sock:
        sock.sendall(chat_request(as_("ada"), stream=True, prompt="a" * 400))
        second.wait_for_calls()
    row = only_row(gateway, first, second)
    assert (row["status"], row["real_cost_usd"]) == (499, pytest.approx(200e-6))


def test_a_winner_that_breaks_off_is_not_replaced(hedged):
    gateway, first, second = hedged(STALL, stream(delta("half"), drop))
    assert events_of(ask(gateway)).broken
    assert only_row(gateway, first, second)["provider"] == second.name
    assert len(first.calls) == 1 + 2


def test_plain_calls_and_streams_with_output_are_not_hedged(hedged):
    gateway, _, second = hedged(stream(delta("a"), 0.3, FINISH, DONE), answer("second"))
    assert events_of(ask(gateway)).text == "a"
    ask(gateway, stream=False)
    assert not second.calls


def test_a_hedge_never_queues(hedged):
    slow = stream(0.4, delta("first"), FINISH, DONE)
    gateway, first, second = hedged(error(500), hang, max_inflight=1)
    gateway.begin(headers=as_("ada"))
    second.wait_for_calls()
    first.script(slow)
    assert events_of(ask(gateway)).text == "first"
    assert len(second.calls) == 1


def test_hedges_keep_to_their_share_across_workers(launch, upstream):
    late = stream(0.1, delta("ok"), FINISH, DONE)
    mocks = [upstream(late), upstream(late)]
    gateway = launch(replicas(*mocks, model={"hedge": {"after_ms": 10, "max_share": 0.1}}))
    in_parallel(lambda n: gateway.chat(prompt=str(n), stream=True).raise_for_status(), range(100))
    assert 10 <= metric(gateway, "hedges_total") <= 13
    assert len(rows_of(gateway)) == 100


def test_without_after_ms_the_recent_p95_is_used(launch, upstream):
    numbers = itertools.count()

    def stalls_once(call):
        (STALL if b"stall" in call.body and not next(numbers) else answer("ok"))(call)

    mocks = [upstream(stalls_once), upstream(stalls_once)]
    gateway = launch(replicas(*mocks, model={"hedge": {}}))
    for number in range(20):
        gateway.chat(prompt=str(number), stream=True)
    assert metric(gateway, "hedges_total") == 0
    assert events_of(gateway.chat(prompt="stall", stream=True)).text == "ok"
    assert text_of(gateway.chat()) == "ok"


def test_a_failed_hedges_backend_is_not_asked_again_at_once(launch, upstream, gate):
    first, second = upstream(script(gate, error(500))), upstream(error(500))
    backends = [{"provider": first.name}, {"provider": second.name, "weight": 0}]
    model = {"backends": backends, "hedge": {"after_ms": 50}}
    gateway = launch(replicas(first, second, model=model, retry={"max_retries": 0}))
    sock = gateway.begin(stream=True)
    wait_until(lambda: f"provider {second.name}, for chat" in gateway.log, "the hedge to fail")
    gate.set()
    assert (receive_status(sock), len(second.calls)) == (500, 1)


def test_a_conversation_stays_at_the_hosted_provider_whose_hedge_won(launch, upstream):
    calls = itertools.count()
    mocks = [
        upstream(lambda call, name=name: (answer(name) if next(calls) else STALL)(call))
        for name in "ab"
    ]
    gateway = launch(replicas(*mocks, model={"hedge": {"after_ms": 100}}))
    turns = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
    winner = text_of(gateway.chat(messages=turns[:1], stream=True))
    assert text_of(gateway.chat(messages=turns)) == winner


def test_a_request_that_is_mended_after_a_race_still_has_a_slot(launch, upstream, gate):
    bad = refuses(400, "Invalid `signature` in `thinking` block")
    first = upstream(script(gate, bad), hang, kind="anthropic", max_inflight=1)
    second = upstream(script(later := threading.Event(), bad), kind="anthropic")
    backends = [{"provider": first.name}, {"provider": second.name, "weight": 0}]
    gateway = launch(
        replicas(first, second, model={"backends": backends, "hedge": {"after_ms": 50}})
    )
    said = [{"type": "thinking", "thinking": "Hm.", "signature": "foreign"}]
    turns = [{"role": "assistant", "content": said}, {"role": "user", "content": "Go"}]
    body = json.dumps(chat_body(messages=turns, max_tokens=5, stream=True)).encode()
    with gateway.connect() as sock:
        sock.sendall(request_head({"content-length": len(body)}, "/v1/messages") + body)
        second.wait_for_calls()
        gate.set()
        wait_until(lambda: metric(gateway, "failed_attempts_total"), "the first refusal")
        later.set()
        first.wait_for_calls(2)
        assert gateway.state_of(first.name)["inflight"] == 1
