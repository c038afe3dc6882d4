"""An installed package's hooks, through a real gateway: what they see, and what their edits do."""

import json

import pytest

from fastproxy.offload import LARGE_BYTES
from tests.harness.client import chat_body, refusal, text_of
from tests.harness.configs import callers, chain, key_of, replicas
from tests.harness.dialects import PROVIDERS, ask, said, says, whole_of
from tests.harness.hooks import line_for, lines_of, row_for
from tests.harness.money import METERED, as_, code_of, metric, priced, unused_name
from tests.harness.replies import ROLE, answer, delta, drop, error, respond, stream
from tests.harness.waiting import wait_until


def acting(fields=None, **moments):
    headers = {f"x-on-{moment}": steps for moment, steps in moments.items()}
    return headers | ({"x-fields": json.dumps(fields)} if fields else {})


@pytest.mark.parametrize(
    ("caller", "spoken"), [*((each, each) for each in PROVIDERS), ("responses", "messages")]
)
def test_a_hook_refuses_rewrites_and_observes_in_each_dialect(
    with_hooks, upstream, notes, caller, spoken
):
    reply = says("Ask Bob, né Robert", ("call", "call_1", "look", {"for": "Bob"}))
    engine = upstream(reply, **PROVIDERS[spoken])
    gateway = with_hooks(chain(engine), "acme_guard")
    for streams in (False, True):
        refused = ask(gateway, caller, "A forbidden thing", stream=streams)
        assert refusal(refused, 451) == "that topic is closed"
        assert ("type" in refused.json()) == (caller == "messages")
        note = line_for(notes, refused)
        assert (note["answer"], note["row"]["error"]) == ([], "refused_by_hook")
        outcome = {"hook": "acme_guard", "method": "on_request", "outcome": "refused"}
        assert note["row"]["hooks"] == [outcome]
        assert len(engine.calls) == streams

        response = ask(gateway, caller, "Who is Ann?", stream=streams)
        name = "Bob" if streams else "[name for None]"
        assert said(caller, response) == f"Ask {name}, né Robert"
        call = engine.calls[-1]
        assert b"Who is [name]?" in call.body and b"Ann" not in call.body
        assert call.headers["x-attempt"] == f"1 at {engine.name}"
        note = line_for(notes, response)
        assert note["prompt"] == "Who is [name]?"
        assert note["answer"] == [["assistant", f"Ask {name}, né Robert"], ["tool_call", name]]
        assert (note["row"]["status"], note["row"]["completion_tokens"]) == (200, 7)


def test_a_hook_sees_who_asks_and_no_credential(with_hooks, upstream, notes, tmp_path):
    name, engine = unused_name(), upstream()
    person = {"project": "docs", "end_users": {}}
    config = priced(tmp_path, {engine: {}}, {name: person}, projects={"docs": {}})
    gateway = with_hooks(config, {"use": "puppet", "with": {"token": {"env": "GOOD_TOKEN"}}})
    secrets = {"x-api-key": key_of(name), "cookie": "a=b", "x-forwarded-access-token": "t"}
    response = gateway.chat(user="eve", headers=as_(name) | secrets | acting(request="report"))
    seen = line_for(notes, response)
    wanted = {"principal": name, "project": "docs", "project_is_own": True, "end_user": "eve"}
    assert seen | wanted | {"endpoint": "/chat/completions", "model": "chat"} == seen
    assert seen["headers"]["x-on-request"] == "report"
    assert not seen["headers"].keys() & {"authorization", *secrets}
    assert seen["token"] == "good-0123456789"
    assert gateway.files_holding("good-0123456789") == []


def test_a_header_can_choose_a_projects_hooks_but_not_leave_them(with_hooks, upstream, tmp_path):
    config = chain(upstream(), **callers(tmp_path, bound={}, free={}))
    config["projects"] = {"support": {}, "other": {}}
    config["principals"]["bound"]["project"] = "support"
    gateway = with_hooks(config, {"use": "Closed", "projects": ["support"]})
    for principal, project, is_covered in [
        ("bound", "", True),
        ("bound", "other", True),
        ("free", "support", True),
        ("free", "other", False),
        ("free", "", False),
    ]:
        header = {"x-fastproxy-project": project} if project else {}
        status = gateway.chat(headers=as_(principal) | header).status_code
        assert status == (503 if is_covered else 200)
        hooks = gateway.dry_run(principal=principal, headers=header)["hooks"]
        assert [each["use"] for each in hooks] == ["Closed"] * is_covered


@pytest.mark.parametrize("padding", [0, LARGE_BYTES])
def test_a_body_changes_only_if_a_hook_changes_it(with_hooks, upstream, padding):
    engine = upstream()
    gateway = with_hooks(replicas(engine), "puppet")
    turns = b'[ {"role":"user", "content":"caf\\u00e9%b"} ]' % (b" " * padding)
    body = b'{"model":"chat","messages":%b,"seed":12345678901234567890123,"top_p":0.10}' % turns
    assert text_of(gateway.chat_bytes(body, acting(request="read", response="read")))
    assert engine.calls[-1].body == body
    assert text_of(gateway.chat_bytes(body, acting(request="shout")))
    sent = engine.calls[-1].json
    assert (sent["messages"][0]["content"].strip(), sent["seed"]) == (
        "CAFÉ",
        json.loads(body)["seed"],
    )


def test_a_caller_cannot_hide_text_from_a_hook_that_may_be_skipped(with_hooks, upstream):
    engine = upstream()
    gateway = with_hooks(chain(engine), {"use": "acme_guard", "on_error": "skip"})
    twice = b'{"model":"chat","messages":[{"role":"user","content":"forbidden","content":"Hi"}]}'
    assert text_of(gateway.chat_bytes(twice))
    assert b"forbidden" not in engine.only_call.body
    odd = b'{"model":"chat","x":1e999,"messages":[{"role":"user","content":"forbidden"}]}'
    assert code_of(gateway.chat_bytes(odd)) == (400, "invalid_json")


def test_grants_and_routing_judge_the_model_that_a_hook_chose(with_hooks, upstream, tmp_path):
    usual, chosen, barred = upstream(), upstream(), upstream()
    access = callers(tmp_path, ada={"models": [usual.name, chosen.name]})
    gateway = with_hooks(chain(usual, chosen, barred, **access), "puppet")
    pinned = as_("ada") | {"x-fastproxy-model": usual.name}

    def sent(fields):
        return gateway.chat(headers=pinned | acting(fields, request="merge"))

    assert text_of(sent({"model": chosen.name})) == chosen.name
    assert code_of(sent({"model": barred.name})) == (403, "model_not_granted")
    assert sent({"seed": 1}).headers["x-fastproxy-policy"] == "forced"


def test_privacy_and_token_limits_judge_the_rewritten_text(with_hooks, upstream, tmp_path):
    cloud, local, name = upstream(), upstream(local=True), unused_name()
    limited = {name: {"limits": {"tokens_per_minute": 200}}}
    privacy = {"block_cloud_patterns": ["payroll"]}
    config = priced(tmp_path, {cloud: {}, local: {}}, limited, privacy=privacy)
    gateway = with_hooks(config, "puppet")

    def sent(prompt, rewritten):
        fields = {"messages": chat_body(prompt=rewritten)["messages"]}
        return gateway.chat(prompt=prompt, headers=as_(name) | acting(fields, request="merge"))

    assert text_of(sent("The payroll " * 200, "Hello")) == cloud.name
    assert text_of(sent("Hello", "The payroll")) == local.name
    assert code_of(sent("Hello", "word " * 400)) == (429, "rate_limit_exceeded")


def test_a_forms_fields_are_rewritten_and_its_file_is_kept(with_hooks, upstream, notes):
    engine = upstream(respond(b"1\nBob speaks\n", headers={"content-type": "text/plain"}))
    gateway = with_hooks(chain(engine), "acme_guard")
    fields = {"model": "chat", "prompt": "Ann talks", "include[]": ["a", "b"]}
    sound = b"\x00\xffAnn\r\n" * 100
    response = gateway.post("/v1/audio/transcriptions", data=fields, files={"file": ("a", sound)})
    assert response.text == "1\n[name for None] speaks\n"
    body = engine.only_call.body
    assert b"\r\n\r\n[name] talks\r\n" in body and b"Ann talks" not in body
    assert sound in body and body.count(b'name="include[]"') == 2
    assert line_for(notes, response)["answer"] == [["assistant", response.text]]


def test_other_endpoints_and_large_answers_are_covered(with_hooks, upstream):
    engine = upstream(respond({"data": []}), answer("Bob " + "x" * LARGE_BYTES))
    gateway = with_hooks(chain(engine), "acme_guard")
    assert gateway.post("/v1/embeddings", json={"model": "chat", "input": ["Ann", "Cy"]}).is_success
    assert engine.only_call.json["input"] == ["[name]", "Cy"]
    assert text_of(gateway.chat()).startswith("[name for None] xxx")


def test_stored_turns_are_shown_to_hooks_and_stored_answers_are_checked(with_hooks, upstream):
    engine = upstream(says("Bob knows"))
    config = chain(engine, responses={"store": True})
    gateway = with_hooks(config)
    first, closed = (
        whole_of("responses", ask(gateway, "responses", prompt)) for prompt in ("Ann?", "forbidden")
    )
    with_hooks(config, "acme_guard")
    second = whole_of(
        "responses", ask(gateway, "responses", "Go", previous_response_id=first["id"])
    )
    assert [m["content"] for m in engine.calls[-1].json["messages"]] == [
        "[name]?",
        "Bob knows",
        "Go",
    ]
    assert second["previous_response_id"] == first["id"]
    assert ask(gateway, "responses", previous_response_id=closed["id"]).status_code == 451
    assert (
        said("responses", gateway.get(f"/v1/responses/{second['id']}")) == "[name for None] knows"
    )


def test_a_private_conversation_stays_local_though_a_hook_rewrites_it(with_hooks, upstream):
    cloud, local = upstream(says("far")), upstream(says("near"), local=True)
    privacy = {"block_cloud_patterns": ["payroll"]}
    gateway = with_hooks(chain(cloud, local, privacy=privacy, responses={"store": True}), "puppet")
    first = whole_of("responses", ask(gateway, "responses", "The payroll"))
    headers = acting({"input": "Hello"}, request="merge")
    second = ask(gateway, "responses", headers=headers, previous_response_id=first["id"])
    assert said("responses", second) == "near"


def test_the_cache_keeps_the_models_answer_and_every_hit_is_checked(
    with_hooks, upstream, tmp_path, notes
):
    engine = upstream(answer("Bob"), answer("A scandal"), answer("Streamed"))
    config = chain(engine, cache={"enabled": True, "scope": "shared"})
    gateway = with_hooks(
        config | {"anonymous": False} | callers(tmp_path, a={}, b={}), "acme_guard"
    )
    assert text_of(gateway.chat(prompt="Ann", headers=as_("a"))) == "[name for a]"
    hit = gateway.chat(prompt="[name]", headers=as_("b"))
    assert (text_of(hit), hit.headers["x-fastproxy-cache"]) == ("[name for b]", "hit")
    for _ in range(2):
        assert refusal(gateway.chat(prompt="News", headers=as_("a")), 403)
        streamed = gateway.chat(stream=True, headers=as_("a"))
        assert line_for(notes, streamed)["answer"] == [["assistant", "Streamed"]]
    assert len(engine.calls) == 3


def test_a_refused_answer_is_billed(with_hooks, upstream, tmp_path):
    engine, name = upstream(answer("A scandal")), unused_name()
    gateway = with_hooks(priced(tmp_path, {engine: METERED}, {name: {}}), "acme_guard")
    response = gateway.chat(headers=as_(name))
    assert refusal(response, 403) == "the answer is withheld"
    row = row_for(gateway, response)
    assert (row["result"], row["real_cost_usd"]) == ("rejected", pytest.approx(81e-6))
    assert row["hooks"] == [{"hook": "acme_guard", "method": "on_response", "outcome": "refused"}]
    assert metric(gateway, "hook_outcomes_total") >= 1


def test_each_attempt_has_its_own_headers_and_a_broken_stream_is_observed(
    with_hooks, upstream, notes
):
    broken, cut = upstream(error(500)), upstream(stream(ROLE, delta("Half"), drop))
    gateway = with_hooks(chain(broken, cut), "acme_guard")
    note = line_for(notes, gateway.chat(stream=True))
    assert broken.only_call.headers["x-attempt"] == f"1 at {broken.name}"
    assert cut.only_call.headers["x-attempt"] == f"2 at {cut.name}"
    assert (note["answer"], note["row"]["status"]) == ([["assistant", "Half"]], 502)


def test_a_refused_hedge_is_dropped_and_a_refused_first_attempt_ends_the_request(
    with_hooks, upstream, gate, notes
):
    first, second = upstream(stream(ROLE, gate, delta("late"), delta(None, "stop"))), upstream()
    backends = [{"provider": first.name}, {"provider": second.name, "weight": 0}]
    model = {"backends": backends, "hedge": {"after_ms": 20}}
    gateway = with_hooks(replicas(first, second, model=model), "puppet")
    headers = acting(upstream="report refuse") | {"x-only-at": second.name}
    client = gateway.begin(stream=True, headers=headers | {"connection": "close"})
    wait_until(lambda: lines_of(notes), "the hedge")
    gate.set()
    received = client.makefile("rb").read()
    assert b'"late"' in received and b"[DONE]" in received and b"error" not in received
    assert refusal(gateway.chat(headers=acting(upstream="refuse")), 403) == "not here"
    assert (len(first.calls), second.calls) == (1, [])
    for each in (first, second):
        gateway.wait_for(each.name, inflight=0)
