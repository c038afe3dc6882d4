"""How each client is started, and the job that it is led through."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.agents import mcp_server
from tools.agents.model import IMAGE, JOB, SUBAGENTS_ANSWER, SUBAGENTS_JOB, Step, Use

FILES = {"a.txt": "apples", "b.txt": "bananas", "c.txt": "cherries"}
PICTURE = "picture.png"

_MCP_NAME = f"mcp__{mcp_server.SERVER}__{mcp_server.TOOL}"
_COUNT_PLUMS = Use(".*Counts crates of fruit.*", {"fruit": "plums"}, mcp_server.ANSWER + "plums")


@dataclass(frozen=True)
class Setting:
    url: str
    key: str
    home: Path
    """The client's HOME, which is new, and its working directory."""
    packages: Path


@dataclass(frozen=True)
class Job:
    command: Sequence[str | Path]
    variables: dict[str, str]
    steps: Sequence[Step]


def claude_code(setting: Setting) -> Job:
    def read(name: str) -> Use:
        return Use("Read", {"file_path": str(setting.home / name)}, FILES.get(name, ""))

    server = {"command": sys.executable, "args": [mcp_server.__file__]}
    subagent = {"description": "Pears", "prompt": SUBAGENTS_JOB, "run_in_background": False}
    return Job(
        [
            *("node", setting.packages / "@anthropic-ai/claude-code/cli-wrapper.cjs"),
            *("--print", JOB, "--allowedTools", f"mcp__{mcp_server.SERVER}"),
            *("--mcp-config", json.dumps({"mcpServers": {mcp_server.SERVER: server}})),
        ],
        {
            "ANTHROPIC_BASE_URL": setting.url,
            "ANTHROPIC_AUTH_TOKEN": setting.key,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        },
        [
            Step("chat", [read("a.txt"), read("b.txt"), read(PICTURE)]),
            Step("chat", [Use("ToolSearch", {"query": f"select:{_MCP_NAME}"})], needs=IMAGE),
            Step("chat", [_COUNT_PLUMS]),
            Step("messages", [read("c.txt"), _COUNT_PLUMS]),
            Step("messages", [Use("Agent|Task", subagent, SUBAGENTS_ANSWER)]),
            Step("chat", [_COUNT_PLUMS]),
            Step("chat"),
        ],
    )


def codex(setting: Setting) -> Job:
    """With its default model, Codex has its tools called from JavaScript."""

    def run(code: str, expected: str = "") -> Use:
        return Use("functions__exec", {"input": code}, expected)

    def read(name: str) -> Use:
        return run(f'text(await tools.exec_command({{cmd: "cat {name}"}}))', FILES[name])

    look = run(f'image(await tools.view_image({{path: "{PICTURE}"}}))')
    count = run(f'text(await tools.{_MCP_NAME}({{fruit: "plums"}}))', _COUNT_PLUMS.expected)
    subagent = {"task_name": "pears", "message": SUBAGENTS_JOB, "fork_turns": "none"}
    steps = [
        Step("chat", [read("a.txt"), read("b.txt"), look]),
        Step("chat", [count], needs=IMAGE),
        Step("messages", [read("c.txt"), count]),
        Step("messages", [Use(".*__spawn_agent", subagent, "pears")]),
        Step("chat", [Use(".*__wait_agent", {"timeout_ms": 10_000})]),
        Step("chat", needs=SUBAGENTS_ANSWER),
    ]
    return _codex(setting, steps)


def codex_by_name(setting: Setting) -> Job:
    """With a model that it does not know, Codex offers each tool as a function."""

    def read(name: str) -> Use:
        return Use("exec_command", {"cmd": f"cat {name}"}, FILES[name])

    steps = [
        Step("chat", [read("a.txt"), read("b.txt"), Use("view_image", {"path": PICTURE})]),
        Step("chat", [_COUNT_PLUMS], needs=IMAGE),
        Step("messages", [read("c.txt"), _COUNT_PLUMS]),
        Step("chat", [_COUNT_PLUMS]),
        Step("chat"),
    ]
    return _codex(setting, steps, "--model", "coder")


def _codex(setting: Setting, steps: Sequence[Step], *flags: str) -> Job:
    (setting.home / ".codex").mkdir()
    (setting.home / ".codex/config.toml").write_text(f"""
        model_provider = "fastproxy"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        otel.metrics_exporter = "none"

        [model_providers.fastproxy]
        name = "fastproxy"
        base_url = "{setting.url}/v1"
        env_key = "FASTPROXY_KEY"

        [mcp_servers.{mcp_server.SERVER}]
        command = "{sys.executable}"
        args = ["{mcp_server.__file__}"]
    """)
    return Job(
        [
            *("node", setting.packages / "@openai/codex/bin/codex.js"),
            *("exec", "--skip-git-repo-check", *flags, JOB),
        ],
        {"FASTPROXY_KEY": setting.key},
        steps,
    )


def vercel(mode: str, setting: Setting) -> Job:
    def read(name: str) -> Use:
        return Use("read", {"path": name}, FILES[name])

    # Node looks for packages beside the script.
    script = setting.home / "tool_loop.mjs"
    script.write_text(Path(__file__).with_name(script.name).read_text())
    (setting.home / "node_modules").symlink_to(setting.packages)
    return Job(
        ["node", script, mode, JOB],
        {"OPENAI_BASE_URL": f"{setting.url}/v1", "OPENAI_API_KEY": setting.key},
        [
            Step("chat", [read("a.txt"), read("b.txt")]),
            Step("messages", [read("c.txt"), read("a.txt")]),
            Step("messages", [read("b.txt")]),
            Step("chat", [read("c.txt")]),
            Step("chat"),
        ],
    )
