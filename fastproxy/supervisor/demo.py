"""`serve --demo`: built-in engines, and a trickle of traffic through them."""

import random
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx

from fastproxy.config.loading import parse_bytes
from fastproxy.config.validation import validate
from fastproxy.gateway.server.granian import serve_handler
from fastproxy.state import heartbeat
from fastproxy.state.datadir import DataDir
from fastproxy.supervisor.children import Child
from fastproxy.supervisor.echo import EchoEngine
from fastproxy.supervisor.host import listen, url_of
from fastproxy.supervisor.sources import StoredSnapshot, publish_generated

_SECONDS_PER_WORD = {"gpu-a": 0.01, "gpu-b": 0.015, "cloud": 0.03}
_PROMPTS = (
    "Hello there.",
    "Hello there!",
    "Write a greeting for visitor {number}.",
    "Summarize the minutes of meeting {number} in three lines.",
    "Why does this function leak {number} MB of memory?",
    "Propose an architecture for a job queue in {number} regions.",
    "Why was my card charged for invoice {number}?",
    "Confidential: review the security of payroll run {number}.",
)
_TOOLS = {"docs": "editor", "support": "helpdesk", "payroll": "batch"}


class Demo(StoredSnapshot):
    is_throwaway = True

    def __init__(self) -> None:
        self._listeners = {name: listen("127.0.0.1", 0)[0] for name in _SECONDS_PER_WORD}

    def prepare(self, data_dir: DataDir) -> None:
        document = parse_bytes(Path(__file__).with_suffix(".yaml").read_bytes())
        document["providers"] = {
            name: {"base_url": f"{url_of(listener)}/v1", "local": name != "cloud"}
            for name, listener in self._listeners.items()
        }
        publish_generated(data_dir, validate(document, Path()), "demo")

    def children(self, data_dir: DataDir, url: str) -> Sequence[Child]:
        engines = [
            Child(f"demo-{name}", partial(_run_engine, name, listener), [listener])
            for name, listener in self._listeners.items()
        ]
        return [*engines, Child("demo-traffic", partial(_send_traffic, url), serves_clients=True)]

    def greeting(self, url: str) -> str:
        return (
            f"Try it:\n  curl {url}/v1/chat/completions -H 'content-type: application/json' "
            """-d '{"model": "chat", "messages": [{"role": "user", "content": "Hello!"}]}'"""
        )

    def sign_in_line(self, admin_url: str, token: str) -> str:
        # A browser never sends the fragment, so no access log can hold it.
        return f"Watch it:\n  {admin_url}/#token={token}"


def _run_engine(name: str, listener: socket.socket) -> None:
    async def make_engine() -> EchoEngine:
        return EchoEngine(_SECONDS_PER_WORD[name], is_local=name != "cloud")

    serve_handler(make_engine, listener)


def _send_traffic(url: str) -> None:
    # The certificate, if there is one, is this gateway's own and is made out to another name.
    with httpx.Client(base_url=url, trust_env=False, verify=False) as client:
        while True:
            heartbeat.beat()
            time.sleep(random.uniform(0.05, 0.5))
            prompt = random.choice(_PROMPTS).format(number=random.randint(2, 99))
            project = random.choices(list(_TOOLS), (5, 4, 1))[0]
            headers = {"x-fastproxy-project": project, "x-fastproxy-tool": _TOOLS[project]}
            request = {
                "model": random.choices(("chat", "auto", "best"), (6, 3, 1))[0],
                "messages": [{"role": "user", "content": prompt}],
                "stream": random.random() < 0.4,
            }
            with suppress(httpx.HTTPError), heartbeat.excused():
                client.post("/v1/chat/completions", json=request, headers=headers)
