"""The ledger holds what the providers will invoice."""

import io
import wave

import pytest

from fastproxy.config.vendors.table import VENDORS
from tests.harness.client import chat_body
from tests.harness.money import METERED, as_, bill_of, code_of, metric, rows_of, unused_name
from tests.harness.replies import (
    DONE,
    FINISH,
    ROLE,
    answer,
    completion,
    delta,
    drop,
    error,
    event,
    hang,
    head,
    respond,
    script,
    stream,
)
from tests.harness.waiting import wait_until

BIG = {
    "input_per_mtok": 3,
    "output_per_mtok": 15,
    "cached_input_per_mtok": 0.3,
    "cache_write_per_mtok": 3.75,
    "audio_input_per_mtok": 40,
    "audio_output_per_mtok": 80,
    "per_web_search_usd": 0.01,
    "above": {"tokens": 200_000, "input_per_mtok": 6, "output_per_mtok": 22.5},
    "service_tiers": {"priority": 2.5, "fast": 2, "flex": {"input_per_mtok": 1}},
}
BASE = 0.003 + 0.0015
SMALL = {"prompt_tokens": 1000, "completion_tokens": 100}
CLAUDE = {"input_tokens": 1000, "output_tokens": 100}
MESSAGE = {"type": "message", "role": "assistant", "id": "m", "stop_reason": "end_turn"}
MESSAGE["content"] = [{"type": "text", "text": "Hi"}]
SEARCHES = [{"type": "web_search_call", "action": {"type": t}} for t in ("search", "open_page")]


def chat(usage, **fields):
    return "chat/completions", respond(fields | completion("Hi") | {"usage": SMALL | usage})


def message(usage):
    return "messages", respond(MESSAGE | {"usage": CLAUDE | usage})


def streamed_message(first, last):
    events = [
        {"type": "message_start", "message": {"usage": CLAUDE | first}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": CLAUDE | last},
        {"type": "message_stop"},
    ]
    return "messages", stream(*map(event, events))


def response(**fields):
    return "responses", respond({"id": "r", "status": "completed", "usage": CLAUDE, **fields})


def nested(path, value):
    name, _, rest = path.partition(".")
    return {name: nested(rest, value) if rest else value}


COMPACTED = {
    "input_tokens": 4000,
    "iterations": [
        {"type": "compaction", "input_tokens": 170_000, "output_tokens": 3000},
        {"type": "message", "input_tokens": 4000, "output_tokens": 100},
    ],
}
FOR_AN_HOUR = {
    "cache_creation_input_tokens": 3000,
    "cache_creation": {"ephemeral_1h_input_tokens": 2000, "ephemeral_5m_input_tokens": 1000},
}
BYOK = {"is_byok": True, "cost_details": {"upstream_inference_cost": 1.0}}
LONG = {"prompt_tokens": 300_000, "completion_tokens": 1000}
SPOKEN = nested("prompt_tokens_details.audio_tokens", 600)
SPOKEN |= nested("completion_tokens_details.audio_tokens", 50)
CASES = {
    "one's own key at OpenRouter": (chat({"cost": 0, **BYOK}), 1),
    "and its fee": (chat({"cost": 0.05, **BYOK}), 1.05),
    "OpenRouter's key": (chat({"cost": 0.05, **BYOK, "is_byok": False}), 0.05),
    "xAI's ticks": (chat({"cost_in_usd_ticks": 25 * 10**8}), 0.25),
    "a compaction": (message(COMPACTED), 0.522 + 0.0465),
    "a streamed compaction": (streamed_message({}, COMPACTED), 0.522 + 0.0465),
    "a long prompt": (chat(LONG), 1.8 + 0.0225),
    "one at the threshold": (chat(LONG | {"prompt_tokens": 200_000}), 0.6 + 0.015),
    "a long cached one": (chat(LONG | {"cached_tokens": 300_000}), 0.18 + 0.0225),
    "an hour's cache": (message(FOR_AN_HOUR), BASE + 0.012 + 0.00375),
    "streamed": (streamed_message(FOR_AN_HOUR, {}), BASE + 0.012 + 0.00375),
    "priority": (chat({}, service_tier="priority"), 2.5 * BASE),
    "priority, long": (chat(LONG, service_tier="priority"), 2.5 * 1.8225),
    "priority denied": (chat({}, service_tier="default"), BASE),
    "a tier's own prices": (chat({}, service_tier="flex"), 0.001 + 0.0015),
    "priority in a stream": (
        (
            "chat/completions",
            stream(delta("Hi"), FINISH, event({"service_tier": "priority", "usage": SMALL}), DONE),
        ),
        2.5 * BASE,
    ),
    "fast": (message({"speed": "fast", "service_tier": "standard"}), 2 * BASE),
    "fast in a stream": (
        streamed_message({"speed": "fast"}, {"service_tier": "standard"}),
        2 * BASE,
    ),
    "a Response's tier": (response(service_tier="priority"), 2.5 * BASE),
    "a tier in the caller's metadata": (response(metadata={"service_tier": "flex"}), BASE),
    "Claude's searches": (message(nested("server_tool_use.web_search_requests", 3)), BASE + 0.03),
    "a Response's searches": (response(output=SEARCHES), BASE + 0.01),
    "audio": (chat(SPOKEN), 0.0012 + 0.024 + 0.00075 + 0.004),
    "odd extras": (chat({"seconds": [], "cost_details": 7, "service_tier": 1}), BASE),
} | {
    f"{name}'s cached tokens": (chat(nested(vendor.cached_tokens, 800)), 0.0006 + 0.00024 + 0.0015)
    for name, vendor in VENDORS.items()
}


def last_row(gateway, name):
    return rows_of(gateway, principal=name)[-1]


def by_model(gateway, name):
    page = gateway.admin.get("/api/stats/usage", params={"principal": name, "group_by": "model"})
    return {line["model"]: line["cost_nanos"] for line in page.json()["usage"]}


def test_each_kind_of_charge_has_its_own_price(charge, upstream):
    mock = upstream(dialects=["chat", "messages", "responses"])
    gateway, name = charge({mock: BIG})
    for case, ((path, reply), _) in CASES.items():
        mock.script(reply)
        body = chat_body("chat", max_tokens=9, stream="stream" in case)
        body |= {"input": body.pop("messages")} if path == "responses" else {}
        assert gateway.post(f"/v1/{path}", json=body, headers=as_(name)).is_success, case

    rows = dict(zip(CASES, rows_of(gateway, principal=name), strict=True))
    billed = {case: row["real_cost_usd"] for case, row in rows.items()}
    assert billed == pytest.approx({case: usd for case, (_, usd) in CASES.items()}, abs=1e-9)
    assert [case for case, row in rows.items() if row["usage_estimated"]] == []
    assert rows["a compaction"]["prompt_tokens"] == 174_000


def test_a_charge_without_a_price_makes_the_row_an_estimate(charge, upstream):
    priority = respond(completion("Hi") | {"service_tier": "priority"})
    mock = upstream(priority, chat(SPOKEN)[1], answer("Hi"))
    gateway, name = charge({mock: METERED})
    for _ in range(3):
        gateway.chat(headers=as_(name))
    assert [row["usage_estimated"] for row in rows_of(gateway, principal=name)] == [
        True,
        True,
        False,
    ]


def test_what_other_models_and_tools_add_makes_the_row_an_estimate(charge, upstream):
    steps = [{"type": "message", "output_tokens": 5000}, {"type": "fallback_message", **CLAUDE}]
    replies = message({"iterations": steps}), response(output=[{"type": "image_generation_call"}])
    mock = upstream(*(reply for _, reply in replies), dialects=["messages", "responses"])
    gateway, name = charge({mock: METERED})
    for path, _ in replies:
        gateway.post(f"/v1/{path}", json=chat_body("chat", max_tokens=9), headers=as_(name))
    billed = [
        (row["completion_tokens"], row["usage_estimated"])
        for row in rows_of(gateway, principal=name)
    ]
    assert billed == [(5100, True), (100, True)]


def test_usage_that_comes_after_the_client_has_left_is_billed(charge, upstream, gate):
    usage = event({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 20_000}})
    # The pauses let the gateway notice the departure, which it does not for the shortest requests.
    mock = upstream(
        stream(delta("Hi"), 0.2, FINISH, gate, 0.2, usage, DONE), stream(delta("Hi"), FINISH, hang)
    )
    gateway, name = charge({mock: METERED})
    for count in (1, 2):
        body = chat_body("chat", stream=True)
        with gateway.http.stream(
            "POST", "/v1/chat/completions", json=body, headers=as_(name)
        ) as reply:
            next(line for line in reply.iter_lines() if '"stop"' in line)
        gate.set()
        wait_until(lambda count=count: len(rows_of(gateway, principal=name)) == count, "the row")

    billed = [
        (row["completion_tokens"], row["usage_estimated"])
        for row in rows_of(gateway, principal=name)
    ]
    assert billed == [(20_000, False), (1, True)]


def test_a_failed_attempt_is_billed_to_its_own_model(charge, upstream):
    first, second = upstream(timeouts={"first_token_ms": 200, "total_ms": 400}), upstream()
    dear = {"input_per_mtok": 100, "output_per_mtok": 1000}
    gateway, name = charge({first: dear, second: METERED}, budget={"daily_max_usd": 100})
    reported, own = 100_000_000 + 100_000_000, 11_000 + 70_000
    cut_off = script(head(200, {"content-length": 900}) + b"{", drop)
    said = event({"choices": [], "usage": SMALL})
    cases = [
        ("messages", False, respond({"choices": "none", "usage": SMALL}), reported),
        ("chat/completions", True, stream(ROLE, said, DONE), reported),
        ("chat/completions", True, hang, 11 * 100_000),
        ("chat/completions", False, respond({"error": {"code": 502}, "usage": SMALL}), reported),
        ("chat/completions", True, error(503), 0),
        ("chat/completions", False, hang, 11 * 100_000),
        ("chat/completions", True, stream(ROLE, drop), 0),
        ("chat/completions", False, cut_off, 11 * 100_000),
        ("chat/completions", False, respond(b'{"choices": [{"mess'), 11 * 100_000),
        ("chat/completions", False, respond(b"<html>Sign in</html>"), 0),
    ]
    before = (
        metric(gateway, "cost_usd_total")
        if "cost_usd_total{" in gateway.admin.get("/metrics").text
        else 0
    )
    for path, streams, reply, nanos in cases:
        first.script(answer("well"), reply)
        gateway.chat(headers=as_(name))  # Keeps it from being ejected.
        body = chat_body("chat", max_tokens=9, stream=streams)
        assert second.name in gateway.post(f"/v1/{path}", json=body, headers=as_(name)).text
        row = last_row(gateway, name)
        assert row["real_cost_usd"] == (nanos + own) / 1e9
        assert [each["model"] for each in row["other_charges"]] == [first.name] * bool(nanos)
        assert row["usage_estimated"] is (0 < nanos < reported)

    wells = len(cases) * (1_100_000 + 7_000_000)
    owed = {first.name: sum(case[-1] for case in cases) + wells, second.name: len(cases) * own}
    assert by_model(gateway, name) == owed
    total = pytest.approx(sum(owed.values()) / 1e9)
    assert gateway.get("/v1/usage", headers=as_(name)).json()["spent_today_usd"] == total
    assert metric(gateway, "cost_usd_total") - before == total
    stats = gateway.admin.get("/api/stats/models", params={"principal": name}).json()["models"]
    assert {line["model"]: round(line["cost_usd"] * 1e9) for line in stats} == owed


def test_an_unpriced_answer_after_a_charged_failure_still_counts_as_unpriced(charge, upstream):
    first, second = upstream(respond({"error": {"code": 502}, "usage": SMALL})), upstream()
    gateway, name = charge({first: METERED, second: {}})
    gateway.chat(headers=as_(name))
    total = bill_of(gateway, principal=name)
    assert (total["cost_usd"], total["unpriced_requests"]) == (0.002, 1)
    recent = {
        line["model"]: line for line in gateway.admin.get("/api/stats/recent").json()["models"]
    }
    assert [recent[each.name]["cost_usd"] for each in (first, second)] == [0.002, 0]


def test_a_failed_attempt_holds_only_what_it_owes(charge, upstream):
    first, second = upstream(hang, timeouts={"total_ms": 200}), upstream()
    # The first's hold, for 4,096 tokens of output, is more than the whole budget.
    gateway, name = charge({first: METERED, second: METERED}, budget={"daily_max_usd": 0.01})
    assert second.name in gateway.chat(headers=as_(name)).text


def recording(seconds):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000 * seconds))
    return file.getvalue()


def test_audio_is_billed_by_the_second_and_speech_by_the_character(charge, upstream):
    heard, spoken = upstream(), upstream(respond(b"ID3", headers={"content-type": "audio/mpeg"}))
    gateway, name = charge({heard: {"per_second_usd": 0.0001}, spoken: {"input_per_mchar": 15}})
    for reply, usd, is_estimate in (
        ({"text": "Hi", "usage": {"type": "duration", "seconds": 600}}, 0.06, False),
        ({"text": "Hi", "duration": 600.5, "segments": []}, 0.06005, False),
        ({"text": "Hi", "usage": {"prompt_audio_seconds": 60}}, 0.006, False),
        ({"text": "Hi"}, pytest.approx(0.003, rel=0.001), True),
    ):
        heard.script(respond(reply))
        form = {"data": {"model": heard.name}, "files": {"file": ("a.wav", recording(30))}}
        assert gateway.post("/v1/audio/transcriptions", headers=as_(name), **form).is_success
        row = last_row(gateway, name)
        assert (row["real_cost_usd"], row["usage_estimated"]) == (usd, is_estimate)

    gateway.post(
        "/v1/audio/speech", json={"model": spoken.name, "input": "ä" * 1000}, headers=as_(name)
    )
    row = last_row(gateway, name)
    assert (row["real_cost_usd"], row["usage_estimated"]) == (0.015, False)


def test_images_are_held_as_asked_and_billed_as_made(charge, upstream):
    mock = upstream(*(respond({"data": [{"url": "u"}] * count}) for count in (10, 3)))
    gateway, name = charge({mock: {"per_image_usd": 0.04}}, budget={"daily_max_usd": 0.85})

    def draw(count):
        body = {"model": "chat", "prompt": "A fox", "n": count}
        return code_of(gateway.post("/v1/images/generations", json=body, headers=as_(name)))

    assert [draw(10), draw(10), draw(10)] == [(200, None), (200, None), (402, "budget_exhausted")]
    assert [row["real_cost_usd"] for row in rows_of(gateway, principal=name)] == [0.4, 0.12, 0]


def test_auto_and_holds_know_of_long_prompts_and_service_tiers(charge, upstream):
    steep, flat = upstream(), upstream()
    prices = {"tier": 1, "output_per_mtok": 0}
    steeply = {"above": {"tokens": 100, "input_per_mtok": 3}, "service_tiers": {"priority": 1000}}
    models = {steep: prices | {"input_per_mtok": 1} | steeply, flat: prices | {"input_per_mtok": 2}}
    gateway, name = charge(models, budget={"daily_max_usd": 0.01})

    def ask(model, words, **fields):
        messages = [{"role": "user", "content": "the " * words}]
        return gateway.chat(model, headers=as_(name), messages=messages, **fields)

    assert steep.name in ask("auto", 100).text
    assert flat.name in ask("auto", 101).text
    assert flat.name in ask("auto", 50, service_tier="priority").text
    assert code_of(ask(steep.name, 50, service_tier="priority")) == (402, "budget_exhausted")
    assert code_of(ask(steep.name, 4000)) == (402, "budget_exhausted")


def test_the_bill_tells_what_drew_on_a_projects_budget_from_what_was_labelled(charge, upstream):
    project, outsider = unused_name(), unused_name()
    sections = {"projects": {project: {"budget": {"daily_max_usd": 4}}}}
    gateway, member = charge(
        {upstream(): {"per_request_usd": 1}}, {outsider: {}}, sections, project=project
    )
    gateway.chat(headers=as_(member))
    for _ in range(5):
        gateway.chat(headers=as_(outsider) | {"x-fastproxy-project": project})

    total = gateway.admin.get("/api/stats/usage", params={"project": project}).json()["total"]
    assert (total["cost_usd"], total["project_cost_usd"]) == (6, 1)
    assert metric(gateway, "project_budget_used_ratio") == 0.25
