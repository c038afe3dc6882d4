"""How often each task classifier agrees with the model-labelled prompts in data/tasks.jsonl.

The LLM classifier is asked through a real gateway and a real engine, whose model is
TEST_MODEL_GGUF. Its figure includes the keywords' verdicts wherever it gave no label.
"""

import contextlib
import tempfile
from pathlib import Path
from typing import Annotated

import orjson
import typer

from bench import chat, command
from bench.contenders import launch_fastproxy_with
from bench.control import Control
from bench.engines import launch_engine
from bench.processes import serving
from fastproxy.routing.content.keywords import KeywordClassifier
from fastproxy.state.datadir import DataDir

_TASKS = Path(__file__).parent / "data" / "tasks.jsonl"


def _ask_the_model(prompts: list[str]) -> list[str]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        engine = stack.enter_context(serving("engine", launch_engine(), folder))
        document = {
            "anonymous": True,
            "providers": {"engine": {"base_url": f"{engine.url}/v1", "local": True}},
            "models": {chat.MODEL: {"backends": ["engine"]}},
            "classifier": {"llm": {"enabled": True, "model": chat.MODEL, "timeout_ms": 30_000}},
        }
        stack.enter_context(serving("fastproxy", launch_fastproxy_with(document, folder), folder))
        control = stack.enter_context(contextlib.closing(Control(DataDir(folder / "data"))))
        path = "/admin/prompt-classes/evaluate"
        return [control.post(path, {"prompt": prompt}).json()["task_type"] for prompt in prompts]


def _report(name: str, verdicts: list[str], cases: list[dict[str, str]]) -> None:
    parts = []
    for language in ("", *sorted({case["language"] for case in cases})):
        agreed = [
            verdict == case["task"]
            for verdict, case in zip(verdicts, cases, strict=True)
            if language in ("", case["language"])
        ]
        parts.append(f"{language or 'all'} {sum(agreed) / len(agreed):.1%} of {len(agreed)}")
    command.results.print(f"{name}: {', '.join(parts)}")


def main(llm: Annotated[bool, typer.Option(help="Also ask the engine.")] = True) -> None:
    """Report the accuracy of the keyword classifier and of the LLM classifier."""
    cases = [orjson.loads(line) for line in _TASKS.read_bytes().splitlines()]
    prompts = [case["prompt"] for case in cases]
    _report("keywords", list(map(KeywordClassifier({}).classify, prompts)), cases)
    if llm:
        _report("llm", _ask_the_model(prompts), cases)


if __name__ == "__main__":
    command.run(main)
