"""What reaches each kind of upstream, and what a caller hears of errors and of losses."""

import json
from bisect import bisect_left

import pytest

from tests.answers import named
from tests.harness.client import bearer, refusal
from tests.harness.configs import callers, chain, key_of
from tests.harness.dialects import (
    PATHS,
    PROVIDERS,
    ask,
    body_of,
    each_route,
    each_translation,
    fresh,
    refuses,
    said,
    says,
    whole_of,
)
from tests.harness.gateway import ENOUGH_FOR_BOTH_WORKERS
from tests.harness.replies import error, respond, stream

ANTHROPIC = PROVIDERS["messages"]
HI = {"role": "user", "content": "Hi"}
MARK = {"cache_control": {"type": "ephemeral"}}
BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
CALL = ("call", "t1", "find", {"q": 1})


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def after_its_call(caller, answer):
    """The turns of a conversation in which that answer's tool call has its result."""
    if caller == "responses":
        result = {"type": "function_call_output", "call_id": "t1", "output": "found"}
        return {"input": [HI, *answer["output"], result], "store": False}
    if caller == "chat":
        result = {"role": "tool", "tool_call_id": "t1", "content": "found"}
        return {"messages": [HI, answer["choices"][0]["message"], result]}
    results = [{"type": "tool_result", "tool_use_id": "t1", "content": "found"}]
    turns = [
        {"role": "assistant", "content": answer["content"]},
        {"role": "user", "content": results},
    ]
    return {"messages": [HI, *turns], **BUDGET}


def test_messages_pass_through_with_their_markers_and_flags(serve, upstream):
    mock = upstream(respond({"content": []}), **ANTHROPIC)
    system = [text("x-anthropic-billing-header: cch=1"), text("Be brief", **MARK)]
    body = body_of(
        "messages", [text("Hi", **MARK)], model=mock.name, system=system, novel=2**64 + 1
    )
    sent = json.dumps(body, separators=(",", ":")).encode()
    headers = [("anthropic-beta", "one"), ("anthropic-beta", "two"), ("anthropic-version", "v9")]
    response = serve(chain(mock)).post("/v1/messages?beta=true", content=sent, headers=headers)
    assert response.json() == {"content": []}
    call = mock.only_call
    assert (call.target, call.body) == ("/v1/messages?beta=true", sent)
    assert (call.headers["anthropic-beta"], call.headers["anthropic-version"]) == ("one, two", "v9")


def test_a_header_that_is_not_ascii_is_no_failure_of_the_gateway(serve, upstream):
    gateway = serve(chain(upstream(says("ok"), **ANTHROPIC)))
    headers = {b"anthropic-beta": b"caf\xe9", b"x-other": b"\xff"}
    assert ask(gateway, "messages", headers=headers).status_code in (200, 400)


def test_chats_markers_and_flags_reach_anthropic_in_place(serve, upstream):
    mock = upstream(says("ok"), **ANTHROPIC)
    turns = [{"role": "system", "content": [text("Be brief", **MARK)]}, HI | MARK]
    flags = {"anthropic-beta": "one,two", "anthropic-version": "2026-10-21"}
    assert said("chat", ask(serve(chain(mock)), "chat", messages=turns, headers=flags)) == "ok"
    call = mock.only_call
    assert call.json["system"] == [text("Be brief", **MARK)]
    assert call.json["messages"] == [{"role": "user", "content": [text("Hi", **MARK)]}]
    # The translation is written in the gateway's own version.
    assert (call.headers["anthropic-beta"], call.headers["anthropic-version"]) == (
        "one,two",
        "2023-06-01",
    )


@pytest.mark.parametrize("local", [False, True])
def test_claude_codes_first_turn_stays_a_prefix_of_its_second(serve, upstream, local):
    mock = upstream(says("ok"), local=local)
    gateway = serve(chain(mock))
    first = [
        {"role": "user", "content": [text("Hi", **MARK)]},
        {"role": "system", "content": "Plan"},
    ]
    later = [{"role": "assistant", "content": "ok"}, HI, {"role": "system", "content": "Act"}]
    for number, turns in enumerate([first, [HI, first[1], *later]]):
        system = [text(f"x-anthropic-billing-header: cch={number}"), text("Be brief", **MARK)]
        assert said("messages", ask(gateway, "messages", system=system, messages=turns)) == "ok"
    one, two = (call.json["messages"] for call in mock.calls)
    assert [each["content"] for each in one] == ["Be brief", "Hi", "Plan"]
    assert two[:3] == one


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("caller", "spoken"), [*((caller, "messages") for caller in PATHS), ("responses", "responses")]
)
def test_a_signed_loop_stays_with_its_provider_or_loses_its_blocks(
    serve, upstream, caller, spoken, streams
):
    signature = fresh("signature")
    a = upstream(says(("thinking", "Hm.", signature), CALL), **PROVIDERS[spoken])
    b = upstream(says("from B"), **PROVIDERS[spoken])
    config = chain(b, a)
    config["frontend_models"]["chat"]["fallback"] = [a.name, b.name]
    turns = after_its_call(caller, whole_of(caller, ask(serve(config), caller, stream=streams)))
    gateway = serve(chain(b, a))

    a.script(says("from A", signatures=[signature]))
    assert {said(caller, ask(gateway, caller, **turns)) for _ in range(8)} == {"from A"}
    assert signature.encode() in a.calls[-1].body

    a.script(error(500))
    assert said(caller, ask(gateway, caller, **turns)) == "from B"
    assert signature.encode() not in b.only_call.body


def test_a_loop_that_an_engine_began_goes_on_at_anthropic(serve, upstream):
    engine = upstream(says(("thinking", "Hm.", ""), CALL), error(500))
    cloud = upstream(says("from the cloud"), **ANTHROPIC)
    gateway = serve(chain(engine, cloud))
    turns = after_its_call("messages", whole_of("messages", ask(gateway, "messages")))
    assert said("messages", ask(gateway, "messages", **turns)) == "from the cloud"
    assert b"Hm." not in cloud.only_call.body


def test_a_signature_of_unknown_origin_is_tried_once_and_then_left_out(serve, upstream):
    mock = upstream(says("ok"), **ANTHROPIC)
    gateway = serve(chain(mock))
    thought = {"type": "thinking", "thinking": "Hm.", "signature": fresh("foreign")}
    use = {"type": "tool_use", "id": "t1", "name": "find", "input": {}}
    turns = after_its_call("messages", {"content": [thought, use]})
    assert [said("messages", ask(gateway, "messages", **turns)) for _ in range(2)] == ["ok"] * 2
    assert [b"foreign" in call.body for call in mock.calls] == [True, False, False]


@pytest.mark.parametrize("caller", PATHS)
def test_one_chain_mixes_dialects(serve, upstream, caller):
    mocks = [upstream(error(500), **PROVIDERS[spoken]) for spoken in PROVIDERS]
    gateway = serve(chain(*mocks, upstream(says("last"), **ANTHROPIC)))
    assert said(caller, ask(gateway, caller, stream=True)) == "last"
    third = "responses" if caller == "responses" else "chat"
    assert [m.only_call.path for m in mocks] == [PATHS[d] for d in ("chat", "messages", third)]


@each_translation
def test_an_image_and_a_schema_arrive_in_the_upstreams_dialect(serve, upstream, caller, spoken):
    url = "data:image/png;base64,AAAA"
    schema = {"schema": {"type": "object", "additionalProperties": False}}
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    images = {
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "messages": {"type": "image", "source": source},
        "responses": {"type": "input_image", "image_url": url},
    }
    form, strict = {"type": "json_schema"}, {"name": "response", "strict": True} | schema
    forms = {
        "chat": {"response_format": form | {"json_schema": strict}},
        "messages": {"output_config": {"format": form | schema}},
        "responses": {"text": {"format": form | strict}},
    }
    mock = upstream(says("{}"), **PROVIDERS[spoken])
    assert said(caller, ask(serve(chain(mock)), caller, [images[caller]], **forms[caller])) == "{}"
    assert mock.only_call.json["messages"] == [{"role": "user", "content": [images[spoken]]}]
    assert forms[spoken].items() <= mock.only_call.json.items()


def test_what_a_backend_cannot_express_skips_it_or_is_a_400(serve, upstream):
    claude, other = upstream(**ANTHROPIC), upstream(says("two"))
    gateway = serve(chain(claude, other))
    assert said("chat", ask(gateway, "chat", n=2)) == "two"
    assert "`n`" in refusal(ask(gateway, "chat", n=2, model=claude.name), 400)
    embedding = gateway.post("/v1/embeddings", json={"model": claude.name, "input": "x"})
    assert "/v1/embeddings" in refusal(embedding, 400)
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    response = ask(gateway, "messages", tools=tools, model=other.name)
    assert "web_search" in refusal(response, 400)
    assert response.json()["type"] == "error"
    assert (len(claude.calls), len(other.calls)) == (0, 1)


def test_no_depth_of_nesting_is_a_failure_of_the_gateway(serve, upstream):
    gateway = serve(chain(upstream(error(400))))
    tools = [{"name": "f", "input_schema": {"deep": "HERE"}}]
    body = json.dumps(body_of("messages", tools=tools))

    def is_too_deep(depth):
        nested = body.replace('"HERE"', "[" * depth + "]" * depth)
        return "scripted" not in refusal(gateway.post("/v1/messages", content=nested), 400)

    # Just past the limit lie the depths that can be read, and not written.
    limit = bisect_left(range(200_000), True, lo=1, key=is_too_deep)
    assert limit > 100
    # The limit is what is left of the stack, which differs by a few frames between requests.
    around = [is_too_deep(depth) for depth in range(limit - 10, limit + 20)]
    assert not any(around[:5])
    assert all(around[15:])


@pytest.mark.parametrize("streams", [False, True])
@each_route
def test_a_field_without_a_counterpart_is_named_in_a_header(
    serve, upstream, caller, spoken, streams
):
    mock = upstream(says("ok"), **PROVIDERS[spoken])
    response = ask(serve(chain(mock)), caller, stream=streams, novel={"a": 1})
    is_translated = caller != spoken
    assert response.headers.get("x-fastproxy-dropped") == ("novel" if is_translated else None)
    assert ("novel" in mock.only_call.json) != is_translated


@each_translation
def test_an_upstreams_error_keeps_its_status_and_words(serve, upstream, caller, spoken):
    too_long = {
        "chat": "This model's maximum context length is 8 tokens",
        "messages": "prompt is too long: 9 tokens > 8 maximum",
    }[spoken]
    replies = refuses(400, too_long), refuses(529, "Overloaded", "overloaded_error")
    gateway = serve(chain(upstream(*replies, **PROVIDERS[spoken])))

    overflow, overload = ask(gateway, caller), ask(gateway, caller, stream=True)
    assert too_long in refusal(overflow, 400)
    assert overflow.json()["error"]["code"] == "context_length_exceeded"
    assert refusal(overload, 529) == "Overloaded"
    if caller == "messages":
        assert refusal(overflow, 400).startswith("prompt is too long")
        assert overload.json()["error"]["type"] == "overloaded_error"


def test_an_overflow_told_in_a_stream_is_the_callers_fault(serve, upstream):
    overflow = named("error", code="context_length_exceeded", message="Too long")
    mock = upstream(stream(overflow), **PROVIDERS["responses"])
    assert ask(serve(chain(mock)), "responses", stream=True).status_code == 400


@each_translation
def test_an_answer_in_no_dialect_fails_over(serve, upstream, caller, spoken):
    a, b = upstream(respond({"hello": 1}), **PROVIDERS[spoken]), upstream(says("from B"))
    assert said(caller, ask(serve(chain(a, b)), caller)) == "from B"


def test_the_callers_secrets_never_reach_an_upstream(serve, upstream, tmp_path):
    (tmp_path / "own").write_text("providers-own-key")
    own = {"api_key_file": str(tmp_path / "own")}
    quoting = refuses(401, "invalid key providers-own-key")
    mocks = [upstream(quoting, **own, **PROVIDERS[spoken]) for spoken in PROVIDERS]
    gateway, key = serve(chain(*mocks, **callers(tmp_path, ada={}))), key_of("ada")
    names = ("x-api-key", "api-key", "anthropic-api-key", "anthropic-auth-token", "cookie")
    headers = bearer(key) | dict.fromkeys(names, key)
    for caller, path in PATHS.items():
        response = gateway.post(path, params={"key": key}, json=body_of(caller), headers=headers)
        assert "invalid key [redacted]" in response.text
    assert not any(key.encode() in call.raw for mock in mocks for call in mock.calls)
    assert [call.headers["x-api-key"] for call in mocks[1].calls] == ["providers-own-key"] * 3
    assert not gateway.files_holding(key)
    stranger = ask(gateway, "messages", headers={"x-api-key": "wrong"})
    assert (stranger.status_code, stranger.json()["type"]) == (401, "error")


def test_claude_codes_session_header_is_a_session(serve, upstream):
    a, b = upstream(says("A")), upstream(says("B"), **ANTHROPIC)
    pools = {"both": {"members": [a.name, b.name], "policy": "round-robin"}}
    gateway = serve(chain(a, b, pools=pools))

    def served(headers):
        tries = range(ENOUGH_FOR_BOTH_WORKERS)
        answers = (ask(gateway, "messages", f"{n}", headers, model="both") for n in tries)
        return {each.headers["x-fastproxy-served-model"] for each in answers}

    assert served({"x-claude-code-session-id": fresh("session")}) in ({a.name}, {b.name})
    assert served({}) == {a.name, b.name}
