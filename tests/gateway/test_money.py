"""What a request is billed, and the one row that says so. Four workers throughout."""

import json
import socket

from tests.harness.client import bearer, chat_body, events_of, request_head, text_of
from tests.harness.configs import key_of, replicas
from tests.harness.money import FREE, METERED, as_, bill_of, metric, priced, rows_of, statuses
from tests.harness.replies import (
    DONE,
    FINISH,
    PING,
    ROLE,
    USAGE,
    USAGE_EVENT,
    completion,
    delta,
    drop,
    error,
    event,
    hang,
    respond,
    stream,
)
from tests.harness.waiting import in_parallel, wait_until


def billed(row):
    """Prompt tokens, output tokens, nano-dollars, and whether those are an estimate."""
    nanos = round(row["real_cost_usd"] * 10**9)
    return row["prompt_tokens"], row["completion_tokens"], nanos, row["usage_estimated"]


def counted(text, finish_reason=None, **usage):
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": finish_reason}
    return event({"choices": [choice], "usage": usage})


def only_row(gateway, **filters):
    (row,) = wait_until(lambda: rows_of(gateway, **filters), "the row")
    return row


def leave_after(gateway, name, marker, **fields):
    with gateway.open_stream(headers=as_(name), **fields) as reply:
        reply.read_until(marker)
    return only_row(gateway, id=reply.response.headers["x-request-id"])


def test_a_stream_is_billed_exactly_whether_or_not_its_client_asks_for_usage(charge, upstream):
    gateway, name = charge({upstream(): METERED})

    for options in (None, {}, {"include_usage": False}, {"include_usage": True}):
        reply = gateway.chat(stream=True, stream_options=options, headers=as_(name))
        events = events_of(reply)
        assert events.whole
        bare = [chunk["usage"] for chunk in events.chunks if not chunk["choices"]]
        assert bare == ([USAGE] if options == {"include_usage": True} else [])

    assert list(map(billed, rows_of(gateway, principal=name))) == [(11, 7, 81_000, False)] * 4


def test_a_client_that_leaves_is_billed_for_what_it_was_sent(charge, upstream):
    mock = upstream(stream(ROLE, *[delta("word")] * 189, delta("last"), hang))
    gateway, name = charge({mock: METERED})

    row = leave_after(gateway, name, b"last", prompt="x" * 400)
    assert billed(row) == (100, 190, 2_000_000, True)
    assert (row["status"], row["stop_reason"]) == (499, "client_left")
    assert rows_of(gateway, principal=name) == [row]

    mock.script(stream(ROLE, delta("word"), *[PING] * 100, b": last\n\n", hang))
    assert billed(leave_after(gateway, name, b"last"))[1] == 1

    # Running totals beat a guess from the size of the events.
    totals = [counted("a long token" * n, prompt_tokens=9, completion_tokens=n) for n in (1, 2, 3)]
    mock.script(stream(*totals, hang))
    assert billed(leave_after(gateway, name, b'"completion_tokens": 3')) == (9, 3, 39_000, True)

    mock.script(stream(*[delta("word")] * 50, FINISH, USAGE_EVENT, hang))
    row = leave_after(gateway, name, b"total_tokens", stream_options={"include_usage": True})
    assert billed(row) == (11, 7, 81_000, False)

    # Figures from before the output began say nothing about it.
    early = counted("", prompt_tokens=9, completion_tokens=0, cost=0)
    mock.script(stream(early, *[delta("word")] * 4, delta("last"), hang))
    assert billed(leave_after(gateway, name, b"last")) == (9, 5, 59_000, True)


def test_usage_in_its_many_shapes(charge, upstream):
    mock = upstream()
    gateway, name = charge({mock: METERED})
    cached = {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 80}}
    zeroes = dict.fromkeys(USAGE, 0)

    def plain(usage):
        return respond(completion("four" * 5) | {"usage": usage})

    def bill_for(reply, streams=False):
        mock.script(reply)
        response = gateway.chat(prompt="x" * 40, stream=streams, headers=as_(name))
        assert response.status_code == 200
        return billed(only_row(gateway, id=response.headers["x-request-id"]))

    def streamed(*events):
        return bill_for(stream(*events, DONE), streams=True)

    on_every_chunk = [counted("a", **cached, completion_tokens=n) for n in range(1, 6)]
    assert streamed(*on_every_chunk, FINISH) == (100, 5, 78_000, False)
    in_parts = counted("a", **cached, completion_tokens=1), counted("", "stop", completion_tokens=5)
    assert streamed(*in_parts) == (100, 5, 78_000, False)
    assert bill_for(plain(cached | {"completion_tokens": 5})) == (100, 5, 78_000, False)

    assert bill_for(plain(USAGE | {"cost": 0.0123})) == (11, 7, 12_300_000, False)
    assert streamed(counted("a", "stop", **USAGE, cost=0.0123)) == (11, 7, 12_300_000, False)
    assert bill_for(plain(USAGE | {"cost": -1})) == (11, 7, 81_000, False)

    for missing in (None, zeroes):
        assert bill_for(plain(missing)) == (10, 8, 90_000, True)  # The role's 9 bytes count too.
    assert streamed(delta("word"), delta("word"), FINISH) == (10, 2, 30_000, True)
    assert streamed(counted("word", **zeroes), counted("", "stop", **zeroes))[::3] == (10, True)
    early = counted("", prompt_tokens=9, completion_tokens=0)
    assert streamed(early, delta("word"), delta("word"), FINISH) == (9, 2, 29_000, True)
    assert streamed(early, delta("fourfour", "stop")) == (9, 2, 29_000, True)


def test_only_the_model_that_answered_is_paid(charge, upstream):
    broken, good = upstream(error(500)), upstream()
    gateway, name = charge({broken: {"per_request_usd": 5}, good: METERED})

    assert text_of(gateway.chat(headers=as_(name))) == good.name

    row = only_row(gateway, principal=name)
    assert (row["model"], row["result"], row["attempts"]) == (good.name, "fallback", 2)
    assert bill_of(gateway, principal=name)["cost_nanos"] == 81_000


def test_free_is_cheaper_than_unpriced(charge, upstream):
    unpriced, paid, free = upstream(), upstream(), upstream()
    prices = {unpriced: {}, paid: {"input_per_mtok": 1, "output_per_mtok": 1}, free: FREE}
    backends = [{"provider": mock.name, **price} for mock, price in prices.items()]
    models = replicas(model={"policy": "cheapest", "backends": backends})["models"]
    models |= {mock.name: {"backends": [mock.name]} for mock in prices}
    gateway, name = charge(prices, sections={"models": models, "frontend_models": {}})

    assert text_of(gateway.chat(headers=as_(name))) == free.name
    assert text_of(gateway.chat(unpriced.name, headers=as_(name))) == unpriced.name
    assert [row["real_cost_usd"] for row in rows_of(gateway, principal=name)] == [0, None]


def test_every_authenticated_request_leaves_one_row_and_no_text(charge, upstream, tmp_path):
    prompt, said, provider_key = "private-prompt", "private-answer", "sk-provider-0123456789"
    (tmp_path / "provider").write_text(provider_key)
    keyed = {"api_key_file": str(tmp_path / "provider")}
    good = upstream(respond(completion(said)), **keyed)
    quoting = upstream(error(400, f"{prompt} {provider_key}", code=prompt), **keyed)
    cut = upstream(stream(delta(said), event({"error": {"message": prompt, "code": prompt}})))
    gone, slow = upstream(drop), upstream(hang, timeouts={"total_ms": 50})
    sections = {"limits": {"max_request_bytes": 2000}}
    gateway, name = charge(dict.fromkeys((good, quoting, cut, gone, slow), METERED), None, sections)
    headers = as_(name)

    def chat(model, extra=None, **fields):
        return gateway.chat(model, prompt=prompt, headers=headers | (extra or {}), **fields)

    outcomes = [
        (chat(good.name), 200, "allowed"),
        (chat("chat", {"x-fastproxy-model": good.name}), 200, "forced"),
        (chat(good.name, {"x-fastproxy-session": "%ff%00"}, max_tokens=1e300), 200, "allowed"),
        (chat(good.name, max_tokens=prompt, n=[]), 200, "allowed"),
        (chat(quoting.name), 400, "rejected"),
        (chat(cut.name, stream=True), 502, "rejected"),
        (chat(gone.name), 502, "rejected"),
        (chat(slow.name), 504, "rejected"),
        (chat("nothing"), 404, "rejected"),
        (chat(good.name, {"x-fastproxy-no-fallback": prompt}), 400, "rejected"),
        (chat(good.name, user="x" * 2000), 413, "rejected"),
        (gateway.chat_bytes(f'{{"{prompt}', headers), 400, "rejected"),
    ]
    with gateway.connect() as sock:
        body = json.dumps(chat_body(prompt=prompt)).encode()
        sock.sendall(request_head({"content-length": len(body) + 1, **headers}) + body)
        sock.shutdown(socket.SHUT_WR)
        wait_until(lambda: len(rows_of(gateway, principal=name)) > len(outcomes), "the last row")

    *rows, cut_off = rows_of(gateway, principal=name)
    assert [(row["id"], row["status"], row["result"]) for row in rows] == [
        (response.headers["x-request-id"], *outcome) for response, *outcome in outcomes
    ]
    assert cut_off["result"] == "rejected"
    assert all(bool(row["error"]) == (row["result"] == "rejected") for row in rows)
    assert "ledger.sqlite" in " ".join(gateway.files_holding(rows[0]["id"]))
    for secret in (prompt, said, provider_key, key_of(name)):
        assert gateway.files_holding(secret) == []


def test_a_flood_without_a_key_is_counted_and_leaves_nothing(charge, upstream):
    gateway, _ = charge({upstream(): METERED})

    def traces():
        spooled = sum(each.stat().st_size for each in gateway.data_dir.glob("spool/*"))
        return bill_of(gateway)["requests"], spooled, len(gateway.log)

    before, refused = traces(), metric(gateway, "unauthenticated_total")
    flood = in_parallel(lambda n: gateway.chat(headers=bearer(f"sk-wrong-{n}")), range(200))

    assert statuses(flood) == {401: 200}
    assert metric(gateway, "unauthenticated_total") == refused + 200
    assert traces() == before


def test_counters_outlive_a_worker(launch, upstream, tmp_path):
    gateway = launch(priced(tmp_path, {upstream(): METERED}, {"ann": {}}), workers=4)
    replies = in_parallel(lambda _: gateway.chat(headers=as_("ann")), range(100))
    assert statuses(replies) == {200: 100}

    scrapes = [metric(gateway, "requests_total") for _ in range(10)]
    gateway.kill_child("worker-1")
    scrapes += [metric(gateway, "requests_total") for _ in range(10)]

    assert scrapes == [100] * 20
    assert metric(gateway, "cost_usd_total") == bill_of(gateway)["cost_usd"] == 0.0081
