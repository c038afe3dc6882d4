"""How much of the prompts two real engines serve from their prefix caches, under each router.

Every contender gets the same conversations, its own default settings and two fresh engines. The
figures are counts, but with several clients the routers see slightly different loads in each run.

vllm-router 0.1.17 knows a chat by `session_params.session_id`, not by its messages. Ordinary
clients send none; --session-ids shows what it does for those that do.
"""

import asyncio
import contextlib
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from bench import chat, command, install
from bench.command import BenchError
from bench.contenders import (
    CONTENDERS,
    REFERENCE,
    fastproxy_config,
    launch_fastproxy_with,
    launch_vllm_router_over,
)
from bench.conversations import SCENARIOS, Turn, script
from bench.engines import Work, launch_engine, work_done
from bench.processes import Launch, serving
from bench.replay import replay

_ENGINES = ("a", "b")
_PEER = "vllm-router-cache-aware"


def _launch_fastproxy(policy: str, engines: list[str], folder: Path) -> Launch:
    urls = dict(zip(_ENGINES, engines, strict=True))
    fleet = {
        "providers": {name: {"base_url": f"{url}/v1", "local": True} for name, url in urls.items()},
        "models": {chat.MODEL: {"backends": list(urls), "policy": policy}},
    }
    return launch_fastproxy_with(fastproxy_config(engines[0]) | fleet, folder)


_ROUTERS: dict[str, Callable[[list[str], Path], Launch]] = {
    "fastproxy-cache-affinity": partial(_launch_fastproxy, "cache-affinity"),
    "fastproxy-round-robin": partial(_launch_fastproxy, "round-robin"),
    _PEER: lambda engines, _: launch_vllm_router_over(engines, "cache_aware"),
}


@dataclass(frozen=True)
class Outcome:
    prompt_tokens: int
    computed_tokens: int
    requests: list[int]  # by engine

    @property
    def cached_share(self) -> float:
        return 1 - self.computed_tokens / self.prompt_tokens


def outcome(sent: int, prompt_tokens: int, engines: Sequence[Work]) -> Outcome:
    requests = [work.output_tokens for work in engines]
    if sum(requests) != sent:  # a retry, say, whose prompt would count as a miss
        raise BenchError(f"{sent} requests were sent, but the engines served {sum(requests)}")
    return Outcome(prompt_tokens, sum(work.computed_prompt_tokens for work in engines), requests)


def _measure(router: str, turns: Sequence[Turn], clients: int) -> Outcome:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        engines = [
            stack.enter_context(serving(f"engine-{name}", launch_engine(), folder))
            for name in _ENGINES
        ]
        launch = _ROUTERS[router]([engine.url for engine in engines], folder)
        with serving(router, launch, folder) as gateway:
            prompt_tokens = asyncio.run(replay(gateway, turns, clients))
        return outcome(len(turns), prompt_tokens, [work_done(engine) for engine in engines])


def _table(title: str, outcomes: Mapping[str, Outcome]) -> Table:
    grid = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    grid.add_column(overflow="fold")
    for column in ("from\ncache", "prompt\ntokens", "computed\ntokens", "requests\nby engine"):
        grid.add_column(column, justify="right", no_wrap=True)
    for name, row in outcomes.items():
        grid.add_row(
            name,
            f"{row.cached_share:.1%}",
            f"{row.prompt_tokens:,}",
            f"{row.computed_tokens:,}",
            " / ".join(f"{count / sum(row.requests):.0%}" for count in row.requests),
        )
    return grid


def main(
    contenders: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(_ROUTERS),
    scenarios: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(SCENARIOS),
    conversations: Annotated[int, typer.Option(min=1, max=40)] = 12,
    turns: Annotated[int, typer.Option(min=1, max=20, help="Per conversation.")] = 4,
    clients: Annotated[int, typer.Option(min=1, max=40, help="Requests open at once.")] = 4,
    seed: int = 1,
    session_ids: Annotated[bool, typer.Option(help="Name the conversation in each body.")] = False,
    json: Annotated[Path | None, typer.Option(help="Save the figures.")] = None,
) -> None:
    """Compare the prefix cache hits that each router gets out of two llama.cpp engines.

    Needs llama-server on the PATH, and a model in TEST_MODEL_GGUF.
    """
    routers = command.choose("contender", contenders, list(_ROUTERS))
    chosen = command.choose("scenario", scenarios, list(SCENARIOS))
    if _PEER in routers and not CONTENDERS[REFERENCE].is_installed:
        hint = CONTENDERS[REFERENCE].how_to_install
        raise BenchError(f"{REFERENCE} is not installed; leave it out, or run: {hint}")
    command.check_writable(json)

    saved = {}
    for scenario in chosen:
        requests = script(scenario, conversations, turns, seed, session_ids)
        outcomes = saved[scenario] = dict[str, Outcome]()
        for router in routers:
            command.remarks.print(f"{scenario}: {len(requests)} requests through {router}")
            outcomes[router] = _measure(router, requests, clients)
        command.results.print(_table(SCENARIOS[scenario], outcomes), "")

    setting = {"conversations": conversations, "turns": turns, "clients": clients, "seed": seed}
    setting["session_ids"] = session_ids
    command.write_json(json, {**setting, "peers": install.REQUIREMENTS, "scenarios": saved})


if __name__ == "__main__":
    command.run(main)
