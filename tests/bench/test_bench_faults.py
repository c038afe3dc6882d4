"""Each of the fault run's checks passes a correct run and names what is wrong with a bad one."""

import asyncio
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from bench.faults import verdicts
from bench.faults.answers import (
    Outcome,
    classify,
    prompt_for,
    request_body,
    tokens_of,
    usage_for,
    words_for,
)
from bench.faults.backups import Backup, Holdings, Restored
from bench.faults.census import Census, EndUserCensus, ProcessUsage
from bench.faults.flooding import Flood
from bench.faults.gateway import MAX_RESPONSE_BYTES
from bench.faults.invoice import InvoiceLine
from bench.faults.load import Exchange, PlannedRequest
from bench.faults.reconciling import Reconciliation, reconcile
from bench.faults.stalling import Stall
from bench.faults.upstream import Upstream
from bench.faults.verdicts import EVERY_PROCESS, MIB, Kill
from bench.faults.wire import Connection, Reply, request_bytes
from tests.harness.waiting import wait_until

ONE, TWO = (b'data: {"choices":[{"delta":{"content":"%b"}}]}\n\n' % each for each in (b"1", b"2"))
DONE, ERROR = b"data: [DONE]\n\n", b'data: {"error":{}}\n\n'
GOOD = Exchange(PlannedRequest("abc"), Outcome.WHOLE, id="r1", began=10, ended=11)
PROMPT, COMPLETION = usage_for("abc")
ROW = {"id": "r1", "prompt_tokens": PROMPT, "completion_tokens": COMPLETION}
CALM = Census(
    {"worker-0": ProcessUsage(7, 30, 40 * MIB)}, {"provider_inflight": 0}, 5, 5, [200, 402]
)


def only(breaches):
    [breach] = breaches
    return breach


@pytest.mark.parametrize(
    ("body", "is_complete", "outcome"),
    [
        (ONE + TWO + DONE, True, Outcome.WHOLE),
        (ONE + ERROR, True, Outcome.BROKEN),
        (ONE + TWO[:9], False, Outcome.CUT),
        (ONE + b"data: {\n\n" + DONE, True, Outcome.GARBLED),
        (ONE + DONE, True, Outcome.TRUNCATED),
        (ONE, True, Outcome.TRUNCATED),
        (b'data: {"type":"message_start"}\n\n', True, Outcome.WRONG),
        (TWO + ERROR, True, Outcome.WRONG),
        (ONE + TWO + TWO + DONE, True, Outcome.WRONG),
    ],
)
def test_streams(body, is_complete, outcome):
    assert classify("chat", True, "12", 200, body, is_complete) is outcome


def test_plain_answers():
    body = b'{"content":[{"text":"12"}]}'
    assert classify("messages", False, "12", 200, body, True) is Outcome.WHOLE
    assert classify("messages", False, "13", 200, body, True) is Outcome.WRONG
    assert classify("messages", False, "12", 200, body[:-1], True) is Outcome.WRONG


def test_a_failure_needs_an_excuse():
    def found(outcome, kills=(), **ask):
        exchange = replace(GOOD, outcome=outcome, ask=PlannedRequest("abc", **ask))
        return list(verdicts.of_answers([exchange], kills))

    assert not found(Outcome.WHOLE)
    assert not found(Outcome.BROKEN, faults=("reset midway",))
    assert not found(Outcome.CUT, [Kill("worker-1", 10.5, 10.6)])
    assert "nothing was done" in only(found(Outcome.BROKEN))
    assert "nothing was done" in only(found(Outcome.CUT, [Kill("control", 10.5, 10.6)]))
    assert "nothing was done" in only(found(Outcome.CUT, [Kill("worker-1", 3, 4)]))
    assert "mixed-up" in only(found(Outcome.WRONG, faults=("a second answer",)))
    assert "look whole" in only(found(Outcome.TRUNCATED, faults=("end early",)))


def test_a_stop_excuses_only_late_answers_and_only_nearby():
    def found(name, status=504, outcome=Outcome.REFUSED, began=9):
        exchange = replace(GOOD, outcome=outcome, status=status)
        return list(verdicts.of_answers([exchange], [Kill(name, began, began + 10, is_stop=True)]))

    assert not found("worker-0")
    assert not found(EVERY_PROCESS)
    assert not found("worker-0", 0, Outcome.CUT)
    assert only(found(EVERY_PROCESS, 0, Outcome.CUT))
    assert only(found("worker-0", 500))
    assert only(found("worker-0", began=-9))
    assert only(found("control"))


def test_stops():
    log = 'ERROR control (pid 7) has been stopped. Its stack:\nThread 1:\n  File "a.py", line 1'
    stops = [Kill("control", 0, 10.6, is_stop=True), Kill(EVERY_PROCESS, 20, 50, is_stop=True)]
    assert not list(verdicts.of_stops(stops, log))
    idle_first = log.replace("stack:\n", "stack:\nThread 0x1:\n  <no Python frame>\n\n")
    assert not list(verdicts.of_stops(stops, idle_first))
    assert "stacks of []" in only(verdicts.of_stops(stops, log.partition("Thread")[0]))
    assert "stacks of ['control']" in only(verdicts.of_stops(stops[1:], log))
    for seconds in (3, 20):
        assert "replaced after" in only(verdicts.of_stops([replace(stops[0], ended=seconds)], log))


def test_floods():
    assert not list(verdicts.of_floods([Flood(0.4, 4)]))
    assert "beside a flood" in only(verdicts.of_floods([Flood(3.0, 4)]))
    assert "uploads open" in only(verdicts.of_floods([Flood(0.4, 5)]))


PAID = {"id": "r1", "real_cost_usd": "7e-09"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"keys": []}, "other keys"),
        ({"drained": []}, "or drains"),
        ({"history": {1: {}}}, "versions"),
        ({"rows": [], "billed_requests": 0, "billed_nanos": 0}, "lost rows"),
        ({"rows": [PAID, PAID], "billed_requests": 2, "billed_nanos": 14}, "doubled rows"),
        ({"rows": [PAID | {"model": "other"}]}, "does not have"),
        ({"billed_nanos": 6}, "the bill"),
    ],
)
def test_backups(change, named):
    held = Holdings([{"id": "k"}], ["spare"], {1: {}, 2: {}}, [PAID], 1, 7)
    live = replace(held, history={1: {}, 2: {}, 3: {}}, rows=[PAID, PAID | {"id": "r2"}])
    exchanges = [GOOD, replace(GOOD, id="r2", ended=13)]

    def found(holdings, probes=(200, 401)):
        restored = Restored(Backup(Path("b"), 12, 1, 2), holdings, list(probes))
        return list(verdicts.of_backup(restored, live, exchanges))

    assert not found(held)
    assert "revoked" in only(found(held, (200, 200)))
    assert named in only(found(replace(held, **change)))


def test_rows():
    left = replace(GOOD, outcome=Outcome.LEFT, id="r2")

    def found(rows, last_kill=20):
        return list(verdicts.of_rows([GOOD, left], rows, len(rows), last_kill))

    assert not found([ROW])
    assert "lost rows" in only(found([]))
    assert "lost rows" in only(found([ROW], last_kill=5))
    assert "doubled rows" in only(found([ROW, ROW]))
    assert "another usage" in only(found([ROW | {"prompt_tokens": 1}]))
    assert "another end user" in only(found([ROW | {"end_user": "ada"}]))
    assert "the bill" in only(verdicts.of_rows([GOOD], [ROW], 2, 0))


def test_only_an_estimate_during_a_stop_may_differ_from_the_answers_usage():
    def found(is_estimate, stop_began):
        row = ROW | {"prompt_tokens": 1, "usage_estimated": is_estimate}
        stop = verdicts.Kill("worker-0", stop_began, stop_began + 10, is_stop=True)
        return list(verdicts.of_rows([GOOD], [row], 1, 0, [stop]))

    assert not found("true", 10.5)
    assert "another usage" in only(found("false", 10.5))
    assert "another usage" in only(found("true", 12))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"gauges": {"provider_inflight": 1}}, "leaked slots"),
        ({"probes": [429, 429]}, "leaked hold"),
        ({"enforced_nanos": 6}, "enforced spend"),
        ({"processes": {"worker-0": ProcessUsage(7, 31, 40 * MIB)}}, "leaked descriptors"),
        ({"processes": {"worker-0": ProcessUsage(7, 30, 45 * MIB)}}, "leaked memory"),
        ({"processes": {"worker-0": ProcessUsage(8, 30, 40 * MIB)}}, "died by itself"),
    ],
)
def test_leaks(change, named):
    assert not list(verdicts.of_leaks(CALM, CALM, 3))
    assert named in only(verdicts.of_leaks(CALM, replace(CALM, **change), 3))


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        ({}, {"probes": [429, 429]}, "leaked hold"),
        ({}, {"enforced_nanos": 6}, "with no kill"),
        ({"enforced_nanos": 4}, {"enforced_nanos": 4}, "after the kills"),
        ({"billed_nanos": 0}, {"billed_nanos": 0}, "nothing was billed"),
    ],
)
def test_end_users(before, after, named):
    def census(**change):
        return replace(CALM, end_users={"ada": replace(EndUserCensus(5, 5, [200, 402]), **change)})

    assert not list(verdicts.of_end_users(census(), census(), 3))
    assert named in only(verdicts.of_end_users(census(**before), census(**after), 3))


def test_a_prompt_has_the_tokens_that_are_charged_for():
    for token in ("000", "abc", "fff"):
        assert len(tokens_of(prompt_for(token))) == usage_for(token)[0]


@pytest.mark.parametrize(
    ("fault", "output"),
    [
        (None, len),
        ("damaged gzip", len),
        ("stall at once", lambda words: 0),
        ("stall midway", lambda words: (len(words) + 4) // 2 - 2),
        ("status 500", None),
        ("error midway", lambda words: (len(words) + 4) // 2 - 2),
    ],
)
def test_what_the_provider_charges(fault, output):
    token = "abc" + "0" * 13

    async def invoice():
        upstream, connection = Upstream(0), Connection()
        await upstream.listen(1)
        upstream.scripts[token] = [fault]
        request = request_bytes("/v1", "key", request_body("chat", "chat-dear", token, True))
        await connection.send(urlsplit(upstream.urls[0]).port, request)
        if fault and "stall" in fault:
            await asyncio.to_thread(
                wait_until, lambda: any(e.was_cut for e in upstream.invoice), "the stall"
            )
        else:
            await connection.receive(Reply())
        connection.close()
        upstream.close()
        return upstream.invoice

    wanted = usage_for(token)[0] * 1400 + output(words_for(token)) * 1600 if output else 0
    assert only(asyncio.run(invoice())).nanos == wanted


def test_the_invoice():
    assert not list(verdicts.of_invoice(Reconciliation(1000, 991, {})))
    for billed in (989, 1011):
        assert f"{billed / 10}0%" in only(verdicts.of_invoice(Reconciliation(1000, billed, {})))


def test_the_gap_is_split_by_its_causes():
    faults = {"abc": "damaged gzip", "b": None, "c": None}
    invoice = [InvoiceLine(token, "probe", fault, 1, 1) for token, fault in faults.items()]
    killed = Exchange(PlannedRequest("b"), Outcome.CUT)
    left = Exchange(PlannedRequest("c"), Outcome.LEFT)
    rows = [PAID, {"id": "unread", "real_cost_usd": "1.2e-06"}]
    gaps = {"damaged gzip, plain": -993, "cut by a kill": -1000, "its client left": 200}
    assert reconcile(invoice, rows, [GOOD, killed, left]) == Reconciliation(3000, 1207, gaps)


def test_stalled_readers():
    bounded = Stall("chat", MAX_RESPONSE_BYTES, 61, was_dropped=True)
    assert not list(verdicts.of_stalls([bounded]))
    assert "not dropped" in only(verdicts.of_stalls([Stall("chat", 0, 75)]))
    assert "past max" in only(verdicts.of_stalls([replace(bounded, memory=2 * MAX_RESPONSE_BYTES)]))


def test_the_log():
    assert not list(verdicts.of_log("control ended; restarting it", 1))
    assert "died" in only(verdicts.of_log("control ended; restarting it", 0))
    assert "traceback" in only(verdicts.of_log("Traceback (most recent call last)", 0))
