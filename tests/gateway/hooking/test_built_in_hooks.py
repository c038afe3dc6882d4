"""`http_guardrail` and `content_log`, through a real gateway."""

from tests.harness.client import refusal, text_of
from tests.harness.commands import invoke_on
from tests.harness.configs import chain
from tests.harness.dialects import ask
from tests.harness.hooks import line_for, lines_of
from tests.harness.money import code_of
from tests.harness.replies import answer, drop, error, hang, respond

ALLOW = respond({"action": "allow"})


def guardrail(service, **settings):
    return {"use": "http_guardrail", "with": {"url": f"{service.origin}/judge?v=1", **settings}}


def test_a_service_allows_refuses_and_rewrites_prompts(with_hooks, upstream):
    engine, service = upstream(), upstream(ALLOW)
    hook = guardrail(service, headers={"authorization": {"env": "GOOD_TOKEN"}})
    gateway = with_hooks(chain(engine), hook)
    response = ask(gateway, "messages", "Hi", system="Be brief", stream=True)
    assert response.status_code == 200
    call = service.only_call
    assert (call.target, call.headers["authorization"]) == ("/judge?v=1", "good-0123456789")
    assert call.json == {
        "stage": "prompt",
        "id": response.headers["x-request-id"],
        "endpoint": "/messages",
        "model": "chat",
        **dict.fromkeys(("principal", "project", "end_user")),
        "texts": [{"role": "system", "text": "Be brief"}, {"role": "user", "text": "Hi"}],
    }
    service.script(respond({"action": "rewrite", "texts": ["Polite"]}))
    assert text_of(gateway.chat(prompt="Rude " * 40_000))
    assert engine.calls[-1].json["messages"] == [{"role": "user", "content": "Polite"}]
    service.script(respond({"action": "refuse", "status": 422, "message": "No"}))
    assert refusal(gateway.chat(), 422) == "No"
    assert len(engine.calls) == 2
    assert "Hooks:  http_guardrail" in invoke_on(gateway, "dry-run", "chat").stdout


def test_anything_but_a_verdict_is_a_failure(with_hooks, upstream):
    engine, service = upstream(), upstream()
    gateway = with_hooks(chain(engine), guardrail(service))
    miscounted = respond({"action": "rewrite", "texts": []})
    for reply in (error(500), drop, respond(b"fine"), respond({}), miscounted):
        service.script(reply)
        assert code_of(gateway.chat()) == (500, "hook_failed")
    service.script(hang)
    with_hooks(chain(engine), guardrail(service) | {"timeout_ms": 50})
    assert code_of(gateway.chat()) == (504, "hook_timeout")
    assert engine.calls == []


def test_checking_answers_refuses_streams_unless_they_are_allowed(with_hooks, upstream):
    engine = upstream(answer("Rude"))
    service = upstream(respond({"action": "rewrite", "texts": ["Polite"]}))
    settings = {"prompts": False, "answers": True}
    gateway = with_hooks(chain(engine), guardrail(service, **settings))
    assert text_of(gateway.chat()) == "Polite"
    assert service.only_call.json["texts"] == [{"role": "assistant", "text": "Rude"}]
    assert "`stream` must be false" in refusal(gateway.chat(stream=True), 400)
    with_hooks(chain(engine), guardrail(service, **settings, allow_streams=True))
    assert text_of(gateway.chat(stream=True)) == "Rude"


def test_only_the_content_log_holds_a_prompt_and_only_its_projects(with_hooks, upstream, tmp_path):
    file = tmp_path / "logs" / "support.jsonl"
    hook = {"use": "content_log", "with": {"path": str(file)}, "projects": ["support"]}
    gateway = with_hooks(chain(upstream(answer("An answer")), projects={"support": {}}), hook)
    support = {"x-fastproxy-project": "support"}
    assert text_of(gateway.chat(prompt="unlogged-words"))
    for streams in (False, True):
        line = line_for(file, gateway.chat(prompt="logged\nwords", stream=streams, headers=support))
        assert line["prompt"] == [{"role": "user", "text": "logged\nwords"}]
        assert line["answer"] == [{"role": "assistant", "text": "An answer"}]
        assert (line["project"], line["status"], line["truncated"]) == ("support", 200, False)
    odd = b'{"model":"chat","x":1e999,"messages":[{"role":"user","content":"evasive"}]}'
    line = line_for(file, gateway.chat_bytes(odd, support))
    assert line["prompt"] == [{"role": "body", "text": odd.decode()}]
    assert (len(lines_of(file)), file.stat().st_mode & 0o777) == (3, 0o600)
    assert gateway.files_holding("logged") == []
