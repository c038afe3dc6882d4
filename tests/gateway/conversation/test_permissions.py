"""What names a model, an account or stored state is its owner's, or needs `allow_params`.

The fields are those of the request types in the SDKs `anthropic` 2.25 and `openai` 3.76.
"""

import anthropic
import pytest

from tests.answers import EVENTS, WHOLE
from tests.harness.configs import callers, chain, replicas
from tests.harness.dialects import PATHS, PROVIDERS, anthropic_sdk, ask, body_of, fresh, whole_of
from tests.harness.money import as_, code_of, rows_of
from tests.harness.replies import error, respond, stream
from tests.harness.waiting import wait_until

NOT_FOUND = (404, "response_not_found")
ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "dear"}
FILE_SEARCH = {"type": "file_search", "vector_store_ids": ["vs_1"]}
OWN_TOOL = {"name": "look", "input_schema": {"properties": {"model": {"type": "string"}}}}


def takes_anything(dialect):
    """Each answer hands out new ids."""

    def reply(call):
        whole = WHOLE[dialect]([("text", "ok")]) | {"id": fresh("id_")}
        if dialect == "responses":
            whole["output"][0]["id"] = fresh("msg_")
        else:
            whole["container"] = {"id": fresh("container_")}
        (stream(*EVENTS[dialect](whole)) if call.json.get("stream") else respond(whole))(call)

    return reply


def strict_and_lenient(serve, upstream, dialect, allowed):
    strict = upstream(takes_anything(dialect), **PROVIDERS[dialect])
    lenient = upstream(takes_anything(dialect), allow_params=allowed, **PROVIDERS[dialect])
    return serve(chain(strict, lenient)), strict, lenient


LEFT_OUT = {
    "messages": {
        "fallbacks": {"fallbacks": [{"model": "dear"}]},
        "billing_policy": {"billing_policy": {"type": "billing_policy", "bill_to": "user_profile"}},
        "advisor": {"tools": [ADVISOR], "tool_choice": {"type": "auto"}},
    },
    "responses": {
        "access_programs": {"access_programs": {"cyber": "standard"}},
        "storage_routing": {"storage_routing": {"routing_key": "theirs"}},
        "file_search": {"tools": [FILE_SEARCH]},
        "image_generation": {"tools": [{"type": "image_generation", "svg": {"model": "dear"}}]},
        "code_interpreter": {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]},
        "shell": {"tools": [{"type": "shell", "environment": {"container_id": "cntr_1"}}]},
        "mcp": {"tools": [{"type": "mcp", "server_label": "ours", "tunnel_id": "tunnel_1"}]},
    },
}


@pytest.mark.parametrize("dialect", LEFT_OUT)
def test_what_a_request_can_do_without_is_left_out_and_named(serve, upstream, dialect):
    gateway, strict, lenient = strict_and_lenient(serve, upstream, dialect, [*LEFT_OUT[dialect]])
    for name, fields in LEFT_OUT[dialect].items():
        assert ask(gateway, dialect, **fields).headers["x-fastproxy-dropped"] == name
        assert strict.calls[-1].json.keys().isdisjoint(fields)
        allowed = ask(gateway, dialect, model=lenient.name, **fields)
        assert "x-fastproxy-dropped" not in allowed.headers
        assert fields.items() <= lenient.calls[-1].json.items()


def test_other_tools_and_headers_stay(serve, upstream):
    names = ["anthropic-workspace-id", "anthropic-user-profile-id"]
    gateway, strict, lenient = strict_and_lenient(serve, upstream, "messages", names)
    headers = dict.fromkeys([*names, "anthropic-beta"], "given")
    search = {"type": "web_search_20250305", "name": "web_search"}
    answer = ask(gateway, "messages", headers=headers, tools=[OWN_TOOL, ADVISOR, search])
    assert {*answer.headers["x-fastproxy-dropped"].split(", ")} == {*names, "advisor"}
    assert strict.only_call.json["tools"] == [OWN_TOOL, search]
    assert headers.keys() & strict.only_call.headers.keys() == {"anthropic-beta"}
    ask(gateway, "messages", headers=headers, model=lenient.name)
    assert headers.items() <= lenient.only_call.headers.items()


ADDS_ADVISOR = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": ADVISOR}}
NEEDED = {
    "messages": [
        ("container", {"container": "container_unknown"}),
        ("container", {"container": {"skills": [{"type": "custom", "skill_id": "skill_1"}]}}),
        ("advisor", {"messages": [{"role": "system", "content": [ADDS_ADVISOR]}]}),
    ],
    "responses": [
        ("prompt", {"prompt": {"id": "pmpt_1"}}),
        ("file_search", {"input": [{"type": "additional_tools", "tools": [FILE_SEARCH]}]}),
    ],
}


@pytest.mark.parametrize("dialect", NEEDED)
def test_what_it_cannot_do_without_skips_the_provider(serve, upstream, dialect):
    allowed = sorted(dict(NEEDED[dialect]))
    gateway, strict, lenient = strict_and_lenient(serve, upstream, dialect, allowed)
    for name, fields in NEEDED[dialect]:
        body = body_of(dialect) | fields
        refused = gateway.post(PATHS[dialect], json=body | {"model": strict.name})
        assert code_of(refused) == (403, "param_not_allowed")
        assert refused.json()["error"]["param"] == name
        assert gateway.post(PATHS[dialect], json=body).status_code == 200
        assert fields.items() <= lenient.calls[-1].json.items()
    assert not strict.calls


def thread_of(answer):
    return {"thread": {"type": "continue", "previous_message_id": answer["id"]}}


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("dialect", "opening", "naming"),
    [
        ("messages", {"thread": {"type": "create"}}, thread_of),
        ("messages", {}, lambda answer: {"container": answer["container"]["id"]}),
        ("responses", {}, lambda answer: {"input": [{"id": answer["output"][0]["id"]}]}),
    ],
    ids=["thread", "container", "item"],
)
def test_state_is_its_owners_and_is_sought_where_it_is(
    serve, upstream, tmp_path, dialect, opening, naming, streams
):
    mocks = [upstream(takes_anything(dialect), **PROVIDERS[dialect]) for _ in range(2)]
    people = callers(tmp_path, ada={}, bob={})
    gateway = serve(replicas(*mocks, model={"policy": "round-robin"}, **people))
    first = ask(gateway, dialect, headers=as_("ada"), stream=streams, **opening)
    fields = naming(whole_of(dialect, first))
    assert code_of(ask(gateway, dialect, headers=as_("bob"), **fields)) == NOT_FOUND
    for _ in range(3):
        assert ask(gateway, dialect, headers=as_("ada"), **fields).status_code == 200
    assert sorted(len(mock.calls) for mock in mocks) == [0, 4]


def test_a_thread_never_goes_on_without_its_history(serve, upstream):
    claude, engine = upstream(takes_anything("messages"), **PROVIDERS["messages"]), upstream()
    gateway = serve(chain(claude, engine))
    plain = ask(gateway, "messages").json()
    assert code_of(ask(gateway, "messages", **thread_of(plain))) == NOT_FOUND
    fields = thread_of(ask(gateway, "messages", thread={"type": "create"}).json())
    fields = thread_of(ask(gateway, "messages", **fields).json())
    elsewhere = ask(gateway, "messages", model=engine.name, **fields)
    assert code_of(elsewhere) == (400, "response_elsewhere")
    assert elsewhere.json()["error"]["param"] == "thread"
    claude.script(error(500))
    assert ask(gateway, "messages", **fields).status_code == 500
    for junk in ("continue", {"type": "continue"}):
        assert code_of(ask(gateway, "messages", thread=junk)) == (400, "invalid_field")
    assert code_of(ask(gateway, "messages", container={"id": [1]})) == (400, "invalid_field")
    assert not engine.calls


def test_anthropics_sdk_finds_the_request_id_and_the_window(serve, upstream):
    gateway = serve(replicas(upstream(), model={"context": 4096}))
    hello = {"max_tokens": 10, "messages": [{"role": "user", "content": "Hello"}]}
    with anthropic_sdk(gateway) as sdk:
        raw = sdk.messages.with_raw_response.create(model="chat", **hello)
        assert raw.parse()._request_id == raw.headers["x-request-id"]
        with sdk.messages.stream(model="chat", **hello) as events:
            assert events.request_id.startswith("req_")
        with pytest.raises(anthropic.NotFoundError) as raised:
            sdk.models.retrieve("absent")
        assert raised.value.request_id.startswith("req_")
        assert {m.id: m.max_input_tokens for m in sdk.models.list()}["chat"] == 4096


def test_codexs_session_header_names_a_session(serve, upstream):
    mock, session = upstream(), fresh("session")
    gateway = serve(chain(mock))
    ask(gateway, "responses", headers={"session-id": session})
    [row] = wait_until(lambda: rows_of(gateway, model=mock.name), "its row")
    assert row["session"] == session
