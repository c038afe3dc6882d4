"""The official SDK, two workers and two llama.cpp engines.

Needs `llama-server` on the PATH, and in TEST_MODEL_GGUF a model from tools/make_test_model.py.
"""

import contextlib
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests import needs
from tests.harness.client import bearer, text_of
from tests.harness.waiting import wait_until

MODEL = os.environ.get("TEST_MODEL_GGUF")

pytestmark = pytest.mark.needs("llama-server")

QUESTION = {
    "model": "chat",
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
    "max_tokens": 12,
}
COUNTING = {
    "model": "chat",
    "prompt": "one, two,",
    "temperature": 0,
    "max_tokens": 4,
    "stream": True,
}


class Engine:
    def __init__(self, log_file, slots=2):
        if not MODEL:
            needs.lacking("a model in TEST_MODEL_GGUF")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.origin = f"http://127.0.0.1:{port}"
        self.log_file = log_file
        flags = f"--host 127.0.0.1 --port {port} --alias smol --metrics -np {slots} -c 1024 -t 1"
        with log_file.open("wb") as log:
            self.process = subprocess.Popen(
                ["llama-server", "-m", MODEL, *flags.split()], stdout=log, stderr=log
            )

    def ready(self):
        assert self.process.poll() is None, self.log_file.read_text()
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.origin}/health", trust_env=False, verify=False).is_success

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def engine(tmp_path, request):
    started = Engine(tmp_path / "engine.log", slots=getattr(request, "param", 2))
    try:
        wait_until(started.ready, "llama-server to load", timeout=120, interval=0.1)
        yield started
    finally:
        started.kill()


@contextlib.contextmanager
def kept_busy(engine, clients=4):
    """More clients than slots, so that the engine is still full between one's requests."""
    enough = threading.Event()
    body = {**COUNTING, "max_tokens": 400, "ignore_eos": True}

    def generate():
        with httpx.Client(trust_env=False, verify=False, timeout=120) as http:
            while not enough.is_set():
                with http.stream("POST", f"{engine.origin}/v1/completions", json=body) as reply:
                    any(enough.is_set() for _ in reply.raise_for_status().iter_bytes())

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(generate) for _ in range(clients)]
        try:
            yield
        finally:
            enough.set()
    for each in running:
        each.result()


@pytest.fixture
def engines(tmp_path):
    with contextlib.ExitStack() as cleanup:
        started = {}
        for name in ("first", "second"):
            started[name] = Engine(tmp_path / f"{name}.log")
            cleanup.callback(started[name].kill)
        for engine in started.values():
            wait_until(engine.ready, "llama-server to load", timeout=120, interval=0.1)
        yield started


def assert_answered_by(sdk, name):
    create = sdk.chat.completions.with_raw_response.create

    plain = create(**QUESTION)
    assert plain.headers["x-fastproxy-served-model"] == name
    assert "Paris" in plain.parse().choices[0].message.content

    streamed = create(**QUESTION, stream=True, stream_options={"include_usage": True})
    assert streamed.headers["x-fastproxy-served-model"] == name
    chunks = list(streamed.parse())
    choices = [choice for chunk in chunks for choice in chunk.choices]
    assert "Paris" in "".join(choice.delta.content or "" for choice in choices)
    assert choices[-1].finish_reason in ("stop", "length")
    assert chunks[-1].usage.prompt_tokens == plain.parse().usage.prompt_tokens


def test_the_sdk_is_answered_by_one_engine_and_then_by_its_survivor(engines, launch):
    key = "sk-real-engine-0123456789abcdef"
    config = {
        "providers": {
            name: {"base_url": f"{engine.origin}/v1", "local": True}
            for name, engine in engines.items()
        },
        "models": {name: {"backends": [name], "model": "smol"} for name in engines},
        "frontend_models": {"chat": {"fallback": ["first", "second"]}},
        "roles": {"all": {"models": ["*"]}},
        "principals": {"sdk": {"roles": ["all"], "key_env": "SDK_KEY"}},
    }
    gateway = launch(config, env={"SDK_KEY": key})
    assert "three" in text_of(gateway.post("/v1/completions", json=COUNTING, headers=bearer(key)))
    with gateway.sdk(key) as sdk:
        for _ in range(4):
            assert_answered_by(sdk, "first")
        engines["first"].kill()
        for _ in range(2):
            assert_answered_by(sdk, "second")


def test_an_engine_kept_busy_from_outside_makes_requests_spill(engine, launch, upstream):
    cloud = upstream()
    rule = {"max_inflight_per_backend": 2, "targets": ["smol"]}
    config = {
        "anonymous": True,
        "providers": {"gpu": {"base_url": f"{engine.origin}/v1"}, "cloud": cloud.provider},
        "models": {"smol": {"backends": ["gpu"]}, "big": {"backends": ["cloud"]}},
        "frontend_models": {"chat": {"rules": [rule], "fallback": ["big"]}},
    }
    gateway = launch(config, "--engine-scrape-interval", 1)
    window = wait_until(lambda: gateway.get("/v1/models/smol").json()["max_model_len"], "a window")
    assert window == 512  # 1,024 tokens over two slots

    with kept_busy(engine):
        gateway.wait_for("gpu", load=4, inflight=0)
        assert [text_of(gateway.chat()) for _ in range(4)] == [cloud.name] * 4
        live = gateway.dry_run()
        assert (live["route"], live["chain"]) == ("default", ["big"])
        assert live["trace"][0]["failed_condition"] == "max_inflight_per_backend"
        assert gateway.dry_run(live=False)["chain"] == ["smol"]

    gateway.wait_for("gpu", load=0, state="active")
    assert "Paris" in text_of(gateway.post("/v1/chat/completions", json=QUESTION))


def test_the_llm_classifier_asks_the_engine_until_that_stops(engine, launch, upstream):
    small, large = upstream(), upstream()
    config = {
        "anonymous": True,
        "providers": {
            "gpu": {"base_url": f"{engine.origin}/v1", "local": True},
            "small": small.provider,
            "large": large.provider,
        },
        "models": {
            "smol": {"backends": ["gpu"]},
            "small": {"backends": ["small"], "tier": 1, "input_per_mtok": 1, "output_per_mtok": 1},
            "large": {"backends": ["large"], "tier": 5, "input_per_mtok": 9, "output_per_mtok": 9},
        },
        # Keywords that find nothing, so that any other verdict is the engine's.
        "classifier": {
            "keywords": {"architecture": [], "code_review": [], "summarize": []},
            "llm": {"enabled": True, "model": "smol", "timeout_ms": 15_000},
        },
    }
    gateway = launch(config)
    prompt = "Why does my loop skip the first element of the list?"
    assert text_of(gateway.chat("auto", prompt=prompt)) == large.name
    engine.kill()
    assert text_of(gateway.chat("auto", prompt=prompt)) == small.name
    assert "keywords decide" in gateway.log
