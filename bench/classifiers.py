"""How often each task classifier agrees with a file of model-labelled prompts.

The embedding classifier is asked through a real gateway with the built-in model. So is the LLM
classifier, with a real engine whose model is TEST_MODEL_GGUF. Their figures include the keywords'
verdicts wherever they gave no label.
"""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from bench import chat, command
from bench.command import BenchError
from bench.contenders import launch_fastproxy_with
from bench.control import control_of
from bench.engines import launch_engine
from bench.processes import Server, serving
from fastproxy.config.selection import Classification, Task
from fastproxy.embedder.tasks.classifier import FITTED
from fastproxy.routing.content.keywords import KeywordClassifier

_HELD_OUT = Path(__file__).parent / "data" / "tasks-held-out.jsonl"
_MIN_TIERS = {task: each.min_tier for task, each in Classification().with_defaults().items()}
_HARD = ("architecture", "code_review")
_TIMEOUT_MS = 30_000
_FIT_SECONDS = 300  # The model may have to be downloaded.


class Case(msgspec.Struct):
    prompt: str
    task: Task
    language: str


def _read_cases(path: Path) -> list[Case]:
    try:
        cases = msgspec.json.Decoder(Case).decode_lines(path.read_bytes())
    except OSError as error:
        raise BenchError(f"can't read {path}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise BenchError(f"{path}: {error}") from None
    if not cases:
        raise BenchError(f"{path} holds no prompts")
    return cases


@contextlib.contextmanager
def _gateway(folder: Path, **sections: Any) -> Iterator[Server]:
    launch = launch_fastproxy_with({"anonymous": True, **sections}, folder)
    with serving("fastproxy", launch, folder) as gateway:
        yield gateway


def _ask(gateway: Server, prompts: list[str]) -> list[str]:
    with contextlib.closing(control_of(gateway)) as control:
        path = "/admin/prompt-classes/evaluate"
        return [control.post(path, {"prompt": prompt}).json()["task_type"] for prompt in prompts]


def _ask_the_embedder(prompts: list[str]) -> list[str]:
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as folder,
        _gateway(
            Path(folder),
            providers={"unused": {"base_url": "http://127.0.0.1:9/v1", "enabled": False}},
            models={chat.MODEL: {"backends": ["unused"]}},
            classifier={"embedding": True},
            embedder={"timeout_ms": _TIMEOUT_MS},
        ) as gateway,
    ):
        deadline = time.monotonic() + _FIT_SECONDS
        while FITTED not in (log := gateway.log.read_text(errors="replace")):
            if "the embedder can't" in log or time.monotonic() > deadline:
                raise gateway.error("the task classifier was not fitted")
            time.sleep(0.1)
        return _ask(gateway, prompts)


def _ask_the_llm(prompts: list[str]) -> list[str]:
    with (
        tempfile.TemporaryDirectory(prefix="bench-") as folder,
        serving("engine", launch_engine(), Path(folder)) as engine,
        _gateway(
            Path(folder),
            providers={"engine": {"base_url": f"{engine.url}/v1", "local": True}},
            models={chat.MODEL: {"backends": ["engine"]}},
            classifier={"llm": {"enabled": True, "model": chat.MODEL, "timeout_ms": _TIMEOUT_MS}},
        ) as gateway,
    ):
        return _ask(gateway, prompts)


def _shares(outcomes: list[tuple[str, bool]]) -> str:
    """The share that is true, of all and in each language."""
    groups = {"all": [outcome for _, outcome in outcomes]}
    for language, outcome in sorted(outcomes):
        groups.setdefault(language, []).append(outcome)
    return ", ".join(
        f"{name} {sum(group) / len(group):.1%} of {len(group)}" for name, group in groups.items()
    )


def _report(name: str, verdicts: list[str], cases: list[Case]) -> None:
    judged = list(zip(verdicts, cases, strict=True))
    right = [(case.language, verdict == case.task) for verdict, case in judged]
    command.results.print(f"{name}: {_shares(right)}")
    too_low = [
        (case.language, _MIN_TIERS[verdict] < _MIN_TIERS[case.task])
        for verdict, case in judged
        if case.task in _HARD
    ]
    if too_low:
        command.results.print(f"  hard prompts at too low a tier: {_shares(too_low)}")


def main(
    tasks: Annotated[
        Path, typer.Option(help="The labelled prompts.", show_default=_HELD_OUT.name)
    ] = _HELD_OUT,
    llm: Annotated[bool, typer.Option(help="Also ask the engine.")] = True,
) -> None:
    """Report the accuracy of the keyword, embedding and LLM classifiers."""
    cases = _read_cases(tasks)
    prompts = [case.prompt for case in cases]
    _report("keywords", list(map(KeywordClassifier({}).classify, prompts)), cases)
    _report("embedding", _ask_the_embedder(prompts), cases)
    if llm:
        _report("llm", _ask_the_llm(prompts), cases)


if __name__ == "__main__":
    command.run(main)
