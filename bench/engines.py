"""Real llama.cpp engines: starting one, and reading what it has done."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import httpx

from bench import chat
from bench.command import BenchError
from bench.processes import Launch, Server, free_port


@dataclass(frozen=True)
class Work:
    computed_prompt_tokens: int  # those that its cache did not have
    output_tokens: int


def launch_engine() -> Launch:
    program, model = shutil.which("llama-server"), os.environ.get("TEST_MODEL_GGUF")
    if not (program and model and Path(model).is_file()):
        raise BenchError(
            "this needs llama-server on the PATH, and in TEST_MODEL_GGUF a model "
            "(tools/make_test_model.py makes one)"
        )
    port = free_port()
    argv = [
        program,
        *("--model", str(Path(model).resolve()), "--alias", chat.MODEL),
        *("--host", "127.0.0.1", "--port", str(port), "--metrics", "--threads", "1"),
        # Slots don't share a prefix, so each further one would compute a system prompt again.
        *("--parallel", "1", "--ctx-size", "4096"),
        # Keep every conversation in RAM. By default, one that resembles the slot's overwrites it.
        *("--cache-ram", "4096", "--slot-prompt-similarity", "0"),
    ]
    return Launch(argv, port, "/health")


def work_done(engine: Server) -> Work:
    try:
        page = httpx.get(f"{engine.url}/metrics", trust_env=False).text
        values = dict(line.split() for line in page.splitlines() if line.startswith("llamacpp:"))
        return Work(
            computed_prompt_tokens=round(float(values["llamacpp:prompt_tokens_total"])),
            output_tokens=round(float(values["llamacpp:tokens_predicted_total"])),
        )
    except (httpx.TransportError, KeyError, ValueError) as error:
        raise engine.error(f"can't read its metrics: {error!r}") from None
