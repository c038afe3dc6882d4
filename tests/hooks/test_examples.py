"""The hooks in examples/ and in the guide, tested as their users would test them."""

import asyncio
import json
import re
import runpy

import pytest

from bench import hooks as benchmark
from fastproxy.gateway import runtime
from fastproxy.hooks import Hook
from fastproxy.hooks.refuse import HookFailure
from fastproxy.hooks.registry import Registry
from fastproxy.hooks.testing import run_hook
from tests.harness.gateway import REPOSITORY


def example(file, name):
    return runpy.run_path(REPOSITORY / "examples" / file)[name]


@pytest.mark.parametrize(
    "endpoint", ["/chat/completions", "/messages", "/responses", "/completions"]
)
def test_addresses_are_redacted_both_ways(endpoint):
    hook = example("redaction.py", "RedactEmails")()
    exchange = run_hook(hook, "Mail ann.b@example.com.", "Or bo@example.org?", endpoint=endpoint)
    done = asyncio.run(exchange)
    assert (done.request.text, done.response.text) == ("Mail [email].", "Or [email]?")


def test_redaction_leaves_a_tool_calls_arguments_valid():
    call = {"function": {"arguments": json.dumps({"body": "To:\nann@example.com"})}}
    body = {"messages": [{"role": "assistant", "tool_calls": [call]}]}
    sent = asyncio.run(run_hook(example("redaction.py", "RedactEmails")('"'), body)).request.json
    arguments = sent["messages"][0]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(arguments) == {"body": 'To:\n"'}


@pytest.mark.parametrize(("provider", "headers"), [("gpu", {"x-caller": "Zo%C3%AB"}), ("far", {})])
def test_only_the_listed_providers_learn_who_calls(provider, headers):
    hook = example("upstream_header.py", "NameTheCaller")(providers=["gpu"])
    done = asyncio.run(run_hook(hook, "Hi", principal="app", end_user="Zoë", provider=provider))
    assert done.upstream.headers == headers


def test_a_test_refuses_what_the_gateway_would():
    class Streaming(Hook):
        async def on_request(self, request):
            request.json["stream"] = True

    with pytest.raises(HookFailure, match="streams"):
        asyncio.run(run_hook(Streaming(), "Hi"))


def test_the_guides_hook_passes_the_guides_test():
    page = (REPOSITORY / "docs/guides/guardrails.md").read_text()
    code = "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", page))
    exec(code.replace("from guard import Guard", ""), names := {})
    names["test_the_guard"]()


def test_the_benchmark_runs_each_hook(monkeypatch, capsys):
    registry = Registry()
    for module in (benchmark, runtime):
        monkeypatch.setattr(module, "SERVED", registry)
    benchmark.main(batches=1)
    assert capsys.readouterr().out.count("µs") == len(benchmark.HOOKS)
