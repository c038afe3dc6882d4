"""`serve --demo`: built-in engines, and a trickle of traffic through them."""

import random
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx

from fastproxy.config.validation import validate
from fastproxy.gateway.server import serve_app
from fastproxy.state.datadir import DataDir
from fastproxy.supervisor.children import Child
from fastproxy.supervisor.echo import EchoEngine
from fastproxy.supervisor.host import listen, url_of
from fastproxy.supervisor.sources import StoredSnapshot, publish_generated

_SECONDS_PER_WORD = {"gpu-a": 0.01, "gpu-b": 0.015, "cloud": 0.03}
_PROMPTS = (
    "Hello there.",
    "Summarize the minutes of Monday's meeting in three lines.",
    "Why does this function leak memory?",
    "Propose an architecture for a multi-region job queue.",
)


class Demo(StoredSnapshot):
    is_throwaway = True

    def __init__(self) -> None:
        self._listeners = {name: listen("127.0.0.1", 0)[0] for name in _SECONDS_PER_WORD}

    def prepare(self, data_dir: DataDir) -> None:
        document = {
            "anonymous": True,
            "providers": {
                name: {"base_url": f"{url_of(listener)}/v1", "local": name != "cloud"}
                for name, listener in self._listeners.items()
            },
            "models": {
                "echo-small": {
                    "backends": ["gpu-a", "gpu-b"],
                    "context": 8192,
                    "input_per_mtok": 0,
                    "output_per_mtok": 0,
                },
                "echo-large": {
                    "backends": ["cloud"],
                    "context": 131072,
                    "input_per_mtok": 3,
                    "output_per_mtok": 15,
                },
            },
            "frontend_models": {
                "chat": {
                    "rules": [
                        {
                            "min_prompt_tokens": 100_000,
                            "action": "deny",
                            "deny_status": 413,
                            "deny_message": "too long",
                        },
                        {
                            "max_inflight_per_backend": 2,
                            "targets": ["echo-small"],
                            "tag": "in-house",
                        },
                    ],
                    "fallback": ["echo-large", "echo-small"],
                }
            },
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


def _run_engine(name: str, listener: socket.socket) -> None:
    async def make_engine() -> EchoEngine:
        return EchoEngine(_SECONDS_PER_WORD[name], is_local=name != "cloud")

    serve_app(make_engine, listener)


def _send_traffic(url: str) -> None:
    # The certificate, if there is one, is this gateway's own and is made out to another name.
    with httpx.Client(base_url=url, trust_env=False, verify=False) as client:
        while True:
            time.sleep(random.uniform(0.2, 1))
            request = {
                "model": random.choice(("chat", "chat", "chat", "echo-large")),
                "messages": [{"role": "user", "content": random.choice(_PROMPTS)}],
                "stream": random.random() < 0.5,
            }
            with suppress(httpx.HTTPError):
                client.post("/v1/chat/completions", json=request)
