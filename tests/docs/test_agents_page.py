"""The configuration and the Python of docs/guides/agents.md, with only their addresses changed."""

import re
import sys

from tests.harness.gateway import REPOSITORY, run
from tests.harness.replies import answer

PAGE = (REPOSITORY / "docs" / "guides" / "agents.md").read_text()
GATEWAY = "http://127.0.0.1:4000"


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGE)


def test_the_snippets_are_answered_under_the_pages_configuration(launch, upstream):
    engine = upstream(answer("Good day."))
    [config] = blocks("yaml")
    config = re.sub(r'https?://[^"]+', engine.url, config)
    gateway = launch(config, env={"ANTHROPIC_KEY": "unused"})
    key = gateway.run("keys", "create", "me").stdout.strip()

    printed = []
    for snippet in blocks("python"):
        assert GATEWAY in snippet
        code = snippet.replace(GATEWAY, gateway.url)
        result = run("-c", code, command=[sys.executable], env={"FASTPROXY_KEY": key})
        printed.append(result.stdout.splitlines())
    assert printed == [["Good day."] * 2, ["Good day."]]
