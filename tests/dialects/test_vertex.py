"""Claude on Vertex AI, compared with what Anthropic's own client for it sends."""

import anthropic
import pytest

from tests.harness.client import bearer
from tests.harness.configs import callers, key_of, replicas
from tests.harness.dialects import anthropic_sdk, ask, said, says
from tests.harness.replies import respond

ROOT = "/v1/projects/p/locations/global"
MODEL = "claude-5@20260101"
TURNS = [{"role": "user", "content": "Hello"}]


def vertex(call):
    """The rules are from platform.claude.com/docs/en/build-with-claude/claude-on-vertex-ai."""
    request = call.json
    if call.path.endswith("/count-tokens:rawPredict"):
        return respond({"input_tokens": 77})(call)
    method = "streamRawPredict" if request.get("stream") else "rawPredict"
    if "model" in request or not request.pop("anthropic_version", None) or call.query:
        return respond({"error": {"code": 400, "status": "INVALID_ARGUMENT"}}, 400)(call)
    if not call.path.endswith(f":{method}"):
        return respond({"error": {"code": 404, "status": "NOT_FOUND"}}, 404)(call)
    as_messages = {
        "path": "/v1/messages",
        "json": request | {"model": MODEL},
        "headers": call.headers | {"anthropic-version": "2023-06-01"},
    }
    return says("from vertex")(type("Call", (), vars(call) | as_messages))


@pytest.fixture
def claude(upstream):
    mock = upstream(vertex, kind="vertex-anthropic")
    mock.provider["base_url"] = mock.origin + ROOT
    return mock


def test_requests_are_those_of_anthropics_own_client(serve, claude):
    direct = anthropic.AnthropicVertex(
        region="global",
        project_id="p",
        access_token="unused",
        base_url=f"{claude.origin}/v1",
        http_client=anthropic.DefaultHttpxClient(trust_env=False, verify=False),
    )
    ours = anthropic_sdk(serve(replicas(claude, model={"model": MODEL})))
    for client, model in ((direct, MODEL), (ours, "chat")):
        request = {"model": model, "messages": TURNS}
        assert client.beta.messages.create(**request, max_tokens=9).content[0].text == "from vertex"
        with client.messages.stream(**request, max_tokens=9) as stream:
            assert stream.get_final_text() == "from vertex"
        assert client.messages.count_tokens(**request).input_tokens == 77
    sent = [
        (call.target, call.json, call.headers.get("anthropic-version")) for call in claude.calls
    ]
    assert sent[3:] == sent[:3]


@pytest.mark.parametrize("caller", ["chat", "messages", "responses"])
def test_every_dialect_reaches_it_under_the_first_version(serve, claude, caller):
    gateway = serve(replicas(claude))
    for stream in (False, True):
        assert said(caller, ask(gateway, caller, stream=stream)) == "from vertex"
    assert {call.json["anthropic_version"] for call in claude.calls} == {"vertex-2023-10-16"}


def test_a_wildcards_name_stays_within_its_part_of_the_path(serve, claude, tmp_path):
    claude.provider["base_url"] += "/publishers/anthropic/models"
    config = replicas(claude, **callers(tmp_path, ann={}))
    config["models"]["v/*"] = {"backends": [claude.name], "model": "*"}
    response = ask(serve(config), "messages", model="v/a/b:c", headers=bearer(key_of("ann")))
    assert response.status_code == 200
    assert claude.only_call.target == f"{ROOT}/publishers/anthropic/models/a%2Fb%3Ac:rawPredict"


def test_a_tool_loop_is_shaped_for_claude_and_not_for_gemini(serve, claude):
    claude.provider["vendor"] = "vertex"
    function = {"name": "look_" * 20, "arguments": "{}"}
    call = {"id": "toolu_" + "x" * 50, "type": "function", "function": function}
    result = {"role": "tool", "tool_call_id": call["id"], "content": "seen"}
    turns = [*TURNS, {"role": "assistant", "tool_calls": [call]}, result]
    assert said("chat", ask(serve(replicas(claude)), "chat", messages=turns)) == "from vertex"
    [block] = claude.only_call.json["messages"][1]["content"]
    assert block == {"type": "tool_use", "id": call["id"], "name": function["name"], "input": {}}
