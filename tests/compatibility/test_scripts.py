"""The released Python paths, used as a script uses them."""

from importlib.metadata import entry_points

import pytest

from fastproxy.cli.main import main
from fastproxy.config.advice import find_warnings
from fastproxy.config.loading import load_file, load_text
from fastproxy.config.problems import InvalidConfig
from fastproxy.config.schema import Config
from fastproxy.config.validation import validate
from fastproxy.routing.compiler import compile_table
from fastproxy.routing.decide import decide
from fastproxy.routing.facts import Facts
from fastproxy.routing.trace import Trace
from fastproxy.routing.view import View
from tests.harness.commands import invoke

TEXT = """\
providers:
  engine: {base_url: "https://engine.test/v1"}
  unused: {base_url: "https://unused.test/v1"}
models:
  small: {backends: [engine]}
  large: {backends: [engine]}
frontend_models:
  chat:
    rules:
      - {headers: {x-team: banned}, action: deny, deny_status: 451, deny_message: not for you}
      - {min_prompt_tokens: 1000, tag: long, targets: [large]}
    fallback: [small, large]
roles:
  all: {models: ["*"]}
principals:
  ada: {roles: [all]}
"""


def test_main_is_the_command(tmp_path):
    (script,) = entry_points(group="console_scripts", name="fastproxy")
    assert script.load() is main
    (file := tmp_path / "fastproxy.yaml").write_text(TEXT)
    invoke("check", file)
    invoke("check", tmp_path / "absent.yaml", status=1)


def test_a_file_is_loaded_and_checked(tmp_path):
    (file := tmp_path / "fastproxy.yaml").write_text(TEXT)
    loaded = load_file(file)
    assert isinstance(loaded.config, Config)
    assert loaded.config.providers["engine"].base_url == "https://engine.test/v1"
    assert load_text(TEXT, tmp_path).config == loaded.config
    assert validate(loaded.config.document(), tmp_path) == loaded.config
    assert ("providers.unused", 3) in [(each.path, each.line) for each in loaded.warnings]
    assert "providers.unused" in [each.path for each in find_warnings(loaded.config)]


def test_a_wrong_file_raises_its_problems(tmp_path):
    with pytest.raises(InvalidConfig) as raised:
        load_text(TEXT.replace("small: {backends: [engine]", "small: {backends: [gone]"), tmp_path)
    (problem,) = raised.value.problems
    assert (problem.location[:3], problem.line) == (("models", "small", "backends"), 5)
    assert "gone" in problem.message
    assert problem.describe() in str(raised.value)


@pytest.fixture
def ask(tmp_path):
    config = load_text(TEXT, tmp_path).config
    table = compile_table(config, config.providers)

    def decision(model="chat", headers=None, trace=None, prompt_tokens=10):
        facts = Facts(table.callers["ada"], model, False, headers or {})
        return decide(facts.assume(prompt_tokens=prompt_tokens), View(table), trace)

    return decision


@pytest.mark.parametrize(
    ("question", "route", "chain", "tag"),
    [
        ({}, "default", ["small", "large"], None),
        ({"prompt_tokens": 5000}, "rule:1", ["large"], "long"),
        ({"prompt_tokens": 20_001 / 4}, "rule:1", ["large"], "long"),
        ({"model": "small"}, "direct", ["small"], None),
    ],
)
def test_a_decision_has_its_route_and_chain(ask, question, route, chain, tag):
    decision = ask(**question)
    assert (decision.route, decision.tag, decision.refusal) == (route, tag, None)
    assert [model.name for model in decision.chain] == chain


def test_a_refused_decision_says_why(ask):
    denied, unknown = ask(headers={"x-team": "banned"}), ask("unknown")
    assert (denied.route, denied.rule_index, denied.chain) == ("rule:0", 0, [])
    assert (denied.refusal.status, denied.refusal.code) == (451, "denied_by_rule")
    assert denied.refusal.message == "not for you"
    assert (unknown.route, unknown.chain, unknown.refusal.code) == (None, [], "model_not_found")


def test_a_trace_has_a_step_for_each_rule(ask):
    ask(trace=(trace := Trace()))
    assert [step["failed_condition"] for step in trace.steps[:2]] == [
        "headers",
        "min_prompt_tokens",
    ]
