"""How much of the prompts two real engines serve from their prefix caches, under each router.

Every contender gets the same requests and two fresh engines. The figures are counts, but with
several clients the routers see slightly different loads in each run.

vllm-router 0.1.17 knows a chat by `session_params.session_id`, not by its messages. Ordinary
clients send none; --session-ids shows what it does for those that do.
"""

import asyncio
import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import box
from rich.table import Table

from bench import builds, chat, command, install, smg
from bench.command import BenchError
from bench.contenders import CACHE_AWARE, COMMIT, fastproxy_config
from bench.control import control_of
from bench.conversations import SCENARIOS, Turn, script
from bench.engines import Work, launch_engine, work_done
from bench.fleet.gateways import (
    FASTPROXY,
    Gateway,
    fastproxy,
    serving_gateway,
    smg_with,
    vllm_router,
)
from bench.processes import Server, serving
from bench.replay import replay

_ENGINES = ("a", "b")
_POLICIES = {
    FASTPROXY: None,
    "fastproxy-cache-affinity": "cache-affinity",
    "fastproxy-round-robin": "round-robin",
}
_DEFAULTS = (FASTPROXY, "fastproxy-round-robin", CACHE_AWARE, *smg.SETTINGS)
_COUNTED = {"predicted_cached": "predicted\ncached", "cached": "reported\ncached"}


def _config(policy: str | None, engines: list[str]) -> dict[str, Any]:
    urls = dict(zip(_ENGINES, engines, strict=True))
    return fastproxy_config(engines[0]) | {
        "providers": {name: {"base_url": f"{url}/v1", "local": True} for name, url in urls.items()},
        "models": {chat.MODEL: {"backends": list(urls)} | ({"policy": policy} if policy else {})},
    }


def _router(name: str) -> Gateway:
    if name in _POLICIES:
        return fastproxy(partial(_config, _POLICIES[name]), name=name)
    if name.startswith(COMMIT):
        commit = builds.commit_id(name.removeprefix(COMMIT))
        return fastproxy(partial(_config, None), builds.of_commit(commit), name=COMMIT + commit)
    if name in smg.SETTINGS:
        return smg_with(smg.SETTINGS[name], name)
    if name == CACHE_AWARE:
        return vllm_router("cache_aware", name)
    known = ", ".join([*_POLICIES, CACHE_AWARE, *smg.SETTINGS])
    raise BenchError(f"unknown contender {name!r}; choose from {known}, {COMMIT}REVISION")


@dataclass(frozen=True)
class Outcome:
    prompt_tokens: int
    computed_tokens: int
    requests: list[int]  # by engine
    counted: dict[str, int] = field(default_factory=dict)
    """The cached tokens that fastproxy predicted, and that the engines reported to it."""

    @property
    def cached_share(self) -> float:
        return 1 - self.computed_tokens / self.prompt_tokens


def outcome(sent: int, prompt_tokens: int, engines: Sequence[Work]) -> Outcome:
    requests = [work.output_tokens for work in engines]
    if sum(requests) != sent:  # a retry, say, whose prompt would count as a miss
        raise BenchError(f"{sent} requests were sent, but the engines served {sum(requests)}")
    return Outcome(prompt_tokens, sum(work.computed_prompt_tokens for work in engines), requests)


def _counted(gateway: Server) -> dict[str, int]:
    with contextlib.closing(control_of(gateway)) as control:
        found = {
            "predicted_cached": control.samples("fastproxy_predicted_cached_tokens_total", ""),
            "cached": control.samples("fastproxy_tokens_total", 'kind="cached"'),
        }
    return {kind: round(sum(values)) for kind, values in found.items() if values}


async def _send(
    router: Gateway, engines: list[str], turns: Sequence[Turn], clients: int
) -> tuple[int, dict[str, int]]:
    async with serving_gateway(router, engines) as [gateway]:
        prompt_tokens = await replay(gateway, turns, clients)
        return prompt_tokens, _counted(gateway) if router.is_ours else {}


def _measure(router: Gateway, turns: Sequence[Turn], clients: int) -> Outcome:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        engines = [
            stack.enter_context(serving(f"engine-{name}", launch_engine(), folder))
            for name in _ENGINES
        ]
        urls = [engine.url for engine in engines]
        prompt_tokens, counted = asyncio.run(_send(router, urls, turns, clients))
        measured = outcome(len(turns), prompt_tokens, [work_done(engine) for engine in engines])
        return replace(measured, counted=counted)


def _table(title: str, outcomes: Mapping[str, Outcome]) -> Table:
    grid = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    grid.add_column(overflow="fold")
    for column in ("from\ncache", "prompt\ntokens", "computed\ntokens", "requests\nby engine"):
        grid.add_column(column, justify="right", no_wrap=True)
    kinds = [kind for kind in _COUNTED if any(kind in row.counted for row in outcomes.values())]
    for kind in kinds:
        grid.add_column(_COUNTED[kind], justify="right", no_wrap=True)
    for name, row in outcomes.items():
        grid.add_row(
            name,
            f"{row.cached_share:.1%}",
            f"{row.prompt_tokens:,}",
            f"{row.computed_tokens:,}",
            " / ".join(f"{count / sum(row.requests):.0%}" for count in row.requests),
            *(f"{row.counted[kind]:,}" if kind in row.counted else "" for kind in kinds),
        )
    return grid


def main(
    contenders: Annotated[
        str, typer.Option(help=f"Comma-separated. One may be {COMMIT}REVISION.")
    ] = ",".join(_DEFAULTS),
    scenarios: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(SCENARIOS),
    conversations: Annotated[int, typer.Option(min=1, max=40, help="Or documents.")] = 12,
    turns: Annotated[int, typer.Option(min=1, max=20, help="Or questions, of each.")] = 4,
    clients: Annotated[int, typer.Option(min=1, max=40, help="Requests open at once.")] = 4,
    seed: int = 1,
    session_ids: Annotated[bool, typer.Option(help="Name the conversation in each body.")] = False,
    json: Annotated[Path | None, typer.Option(help="Save the figures.")] = None,
) -> None:
    """Compare the prefix cache hits that each router gets out of two llama.cpp engines.

    Needs llama-server on the PATH, and a model in TEST_MODEL_GGUF.
    """
    chosen = command.choose("scenario", scenarios, list(SCENARIOS))
    command.check_writable(json)
    named = (_router(name.strip()) for name in contenders.split(","))
    routers = {router.name: router for router in named}

    saved = {}
    for scenario in chosen:
        requests = script(scenario, conversations, turns, seed, session_ids)
        outcomes = saved[scenario] = dict[str, Outcome]()
        for name, router in routers.items():
            command.remarks.print(f"{scenario}: {len(requests)} requests through {name}")
            outcomes[name] = _measure(router, requests, clients)
        command.results.print(_table(SCENARIOS[scenario], outcomes), "")

    setting = {"conversations": conversations, "turns": turns, "clients": clients, "seed": seed}
    setting["session_ids"] = session_ids
    command.write_json(json, {**setting, "peers": install.REQUIREMENTS, "scenarios": saved})


if __name__ == "__main__":
    command.run(main)
