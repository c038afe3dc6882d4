"""What a configuration may say of hooks, and what the commands make of it without a gateway."""

import pytest

from fastproxy.config.loading import load_text
from fastproxy.config.problems import InvalidConfig
from tests.harness.commands import invoke
from tests.harness.gateway import replace_file
from tests.harness.hooks import HOOKS_FILE


@pytest.fixture
def command(tmp_path):
    def run(name, hook, *flags, status=0):
        file = replace_file(tmp_path / "fastproxy.yaml", {"anonymous": True, "hooks": [hook]})
        return invoke(name, file, "--data-dir", tmp_path / "data", *flags, status=status).output

    return run


def test_every_fault_in_the_section_is_reported(tmp_path):
    text = """hooks:
      - {use: A, timeout_ms: 0, on_error: ignore, whith: {}}
      - {use: B, with: {headers: {x-api-key: sk-pasted}}, projects: []}
      - {use: C, with: {a: [{env: FASTPROXY_ADMIN_TOKEN}]}}
    """
    with pytest.raises(InvalidConfig) as raised:
        load_text(text, tmp_path)
    assert {problem.path for problem in raised.value.problems} == {
        *("hooks[0].timeout_ms", "hooks[0].on_error", "hooks[0].whith"),
        *("hooks[1].with", "hooks[1].projects", "hooks[2].with"),
    }
    said = str(raised.value)
    assert "did you mean `with`" in said and "never stored" in said and "sk-pasted" not in said
    with pytest.raises(InvalidConfig, match=r"projects\[0\]: `sales` is not in projects"):
        load_text("hooks: [{use: A, projects: [sales]}]", tmp_path)


def test_a_secrets_file_is_found_beside_the_configuration(tmp_path):
    config = load_text("hooks: [{use: A, with: {token: {file: t}}}]", tmp_path).config
    stored = {"use": "A", "with": {"token": {"file": str(tmp_path / "t")}}}
    assert config.document() == {"hooks": [stored]}


def test_check_knows_a_hook_from_its_file_and_publish_can_only_warn(command, tmp_path):
    file = replace_file(tmp_path / "closed.py", HOOKS_FILE)
    assert "is valid" in command("check", {"use": "Closed"}, "--hooks", file)
    assert "`Closed` is neither installed" in command("check", {"use": "Closed"}, status=1)
    assert "warning: hooks[0].use: `Closed` is neither" in command("publish", {"use": "Closed"})
    assert "`path`" in command("publish", {"use": "content_log", "with": {"path": "a"}}, status=1)


def test_check_only_warns_of_a_secret_that_it_cannot_read(command):
    hook = {"use": "http_guardrail", "with": {"url": {"env": "UNSET"}}}
    assert "the variable UNSET is not set" in command("check", hook)


@pytest.mark.parametrize(
    ("use", "settings", "words"),
    [
        ("content_log", {"path": "/var/log/run.sh"}, "end in .jsonl"),
        ("content_log", {"path": "/var/log/a.jsonl", "max_bytes": "1G"}, "`max_bytes` must be"),
        ("http_guardrail", {"url": "127.0.0.1"}, "`url` must be an address"),
        ("http_guardrail", {"url": "http://a:b@127.0.0.1"}, "must not hold credentials"),
        ("http_guardrail", {"url": "http://127.0.0.1", "prompts": False}, "must be true"),
        ("http_guardrail", {"url": "http://127.0.0.1", "headers": {"host": "a"}}, "`host`"),
    ],
)
def test_a_built_in_hooks_settings_are_checked(command, use, settings, words):
    assert words in command("check", {"use": use, "with": settings}, status=1)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (HOOKS_FILE.replace("async def", "def"), "needs `async def on_request(self, request)`"),
        (HOOKS_FILE.replace("on_request", "on_finish"), "on_finish(self, request, row, answer)"),
        (HOOKS_FILE.replace("on_request", "on_reqest"), "has none of on_request"),
        (HOOKS_FILE.replace("Closed", "content_log"), "another hook named `content_log`"),
        ("x = 1\nx / 0\n", "closed.py:2: ZeroDivisionError"),
        ("def", "SyntaxError"),
        ("", "has no subclass"),
    ],
)
def test_a_faulty_file_is_explained(command, tmp_path, source, words):
    file = replace_file(tmp_path / "closed.py", source)
    assert words in command("check", {"use": "Closed"}, "--hooks", file, status=1)
