"""The real gateways that can stand before a fleet of engines, and the starting of them."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from bench import builds, chat, install, smg
from bench.builds import Build
from bench.command import BenchError
from bench.contenders import COMMIT, REFERENCE, launch_fastproxy_with, launch_vllm_router_over
from bench.control import control_of
from bench.processes import Launch, Server, serving, wait_for
from bench.redis_server import serving_redis

FASTPROXY = "fastproxy"
ROUND_ROBIN = "round-robin"
DEFAULTS = (FASTPROXY, f"{COMMIT}08ae2dc", *smg.SETTINGS, ROUND_ROBIN)

_WORKERS = 2
_WAIT_SECONDS = 60


@dataclass(frozen=True)
class Gateway:
    name: str
    launch: Callable[[list[str], Path], Launch]  # given the engines' URLs, and its own folder
    engines_seen: Callable[[Server], int] | None
    """None for one that is not ready until it has seen them all."""
    is_ours: bool = False
    simulation_options: Callable[[float], Sequence[str]] = lambda speed: ()
    hides_kv_usage: bool = False
    """Whether the engines leave that gauge out of their metrics."""


def plain_config(urls: list[str]) -> dict[str, Any]:
    """No setting but the backends, so that what is measured is what everybody gets."""
    providers = {f"engine-{number}": {"base_url": f"{url}/v1"} for number, url in enumerate(urls)}
    models = {chat.MODEL: {"backends": list(providers)}}
    return {"anonymous": True, "providers": providers, "models": models}


def fastproxy(
    config: Callable[[list[str]], dict[str, Any]] = plain_config,
    build: Build | None = None,
    options: Sequence[str] = (),
    name: str = FASTPROXY,
) -> Gateway:
    """`config` is given the engines' URLs, and `options` are added to `fastproxy serve`."""

    def launch(urls: list[str], folder: Path) -> Launch:
        return launch_fastproxy_with(config(urls), folder, _WORKERS, build).with_options(options)

    return Gateway(name, launch, lambda node: len(_samples(node, "engine_running")), is_ours=True)


def smg_with(options: Sequence[str], name: str = "smg") -> Gateway:
    install.check_installed("smg")
    return Gateway(
        name,
        lambda urls, _: smg.launch_over(urls, options),
        smg.engines_seen,
        simulation_options=partial(smg.simulation_options, options),
    )


def vllm_router(policy: str, name: str) -> Gateway:
    install.check_installed(REFERENCE)
    return Gateway(name, lambda urls, _: launch_vllm_router_over(urls, policy), None)


def gateway_named(name: str) -> Gateway:
    """A commit is built now, if it never was."""
    if name == FASTPROXY:
        if builds.default() is builds.COMPILED:
            install.check_installed(install.COMPILED)
        return fastproxy()
    if name.startswith(COMMIT):
        commit = builds.commit_id(name.removeprefix(COMMIT))
        return fastproxy(build=builds.of_commit(commit), name=COMMIT + commit)
    if name in smg.SETTINGS:
        # Tuned, it polls each second, and takes no shorter interval for time that runs faster.
        # Without the gauge it counts its own open requests, which does as well as such polls.
        return replace(smg_with(smg.SETTINGS[name], name), hides_kv_usage=name == smg.TUNED_NAME)
    if name == ROUND_ROBIN:
        return vllm_router("round_robin", name)
    known = ", ".join([FASTPROXY, *smg.SETTINGS, ROUND_ROBIN])
    raise BenchError(f"unknown contender {name!r}; choose from {known}, {COMMIT}REVISION")


@contextlib.asynccontextmanager
async def serving_gateway(
    gateway: Gateway, urls: list[str], nodes: int = 1, options: Sequence[str] = ()
) -> AsyncIterator[list[Server]]:
    """Its nodes, from when each has seen as many engines as there are `urls`."""
    # In a thread, because the engines on this loop must answer it meanwhile.
    stack = contextlib.ExitStack()
    starting = asyncio.create_task(asyncio.to_thread(_start, stack, gateway, urls, nodes, options))
    try:
        yield await asyncio.shield(starting)
    finally:
        await asyncio.wait([starting])
        await asyncio.to_thread(stack.close)


def _start(
    stack: contextlib.ExitStack,
    gateway: Gateway,
    urls: list[str],
    nodes: int,
    options: Sequence[str],
) -> list[Server]:
    site = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
    redis = stack.enter_context(serving_redis(site)) if nodes > 1 else None
    servers = []
    for number in range(nodes):
        folder = site / f"node-{number}"
        folder.mkdir()
        launch = gateway.launch(urls, folder).with_options(options)
        launch = redis.joined_by(launch) if redis else launch
        servers.append(stack.enter_context(serving(gateway.name, launch, folder)))

    def has_seen_all(server: Server) -> bool:
        if gateway.engines_seen and gateway.engines_seen(server) < len(urls):
            return False
        return redis is None or _samples(server, "cluster_nodes") == [nodes]

    for server in servers:
        what = f"{gateway.name} to see its engines" + (" and nodes" if redis else "")
        wait_for(partial(has_seen_all, server), what, _WAIT_SECONDS, pause=0.1)
    return servers


def _samples(node: Server, family: str) -> list[float]:
    with contextlib.closing(control_of(node)) as control:
        return control.samples(f"fastproxy_{family}")
