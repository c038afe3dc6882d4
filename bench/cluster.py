"""What a cluster costs: the time a change takes, a node's throughput, and the work of Redis.

Each part has a Redis of its own. Where throughput is measured, the gateways are pinned to one core,
and the load, the mocks and Redis to another.
"""

import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import httpx
import typer

from bench import chat, command, profiles, redis_server, wrk
from bench.command import BenchError
from bench.compare import run_rounds, two_cores
from bench.contenders import KEY, launch_fastproxy_with, launch_mock, launch_profile
from bench.control import Control
from bench.processes import Launch, ProcessTree, Server, serving, wait_for
from bench.redis_server import RedisServer, serving_redis
from bench.stats import paired_ratio
from bench.workloads import WORKLOADS, Round, check_answer
from fastproxy.state.cluster.client import PREFIX
from fastproxy.state.datadir import DataDir

Figures = dict[str, dict[str, float]]

_SETTLE_SECONDS = 2.5
_MANY_NODES = 100
_OF_A_ROUND: dict[str, Callable[[Round], float]] = {
    "requests a second": lambda each: each.count / each.seconds,
    "CPU µs a request": lambda each: each.cpu_us,
}
_COPY_FIELD = """
local fields = redis.call('HGETALL', KEYS[1])
for node = 2, tonumber(ARGV[1]) do redis.call('HSET', KEYS[1], 'copy' .. node, fields[2]) end
"""


@dataclass(frozen=True)
class _Site:
    """A Redis, and a place for gateways that end with it."""

    stack: contextlib.ExitStack
    folder: Path
    server: RedisServer
    redis: Any
    redis_tree: ProcessTree

    def start(
        self,
        name: str,
        launcher: Callable[[Path], Launch],
        joins: bool = True,
        core: int | None = None,
    ) -> tuple[Server, Control]:
        folder = self.folder / name
        folder.mkdir()
        launch = launcher(folder)
        if joins:
            launch = self.server.joined_by(launch)
        server = self.stack.enter_context(serving(name, launch, folder, core))
        control = self.stack.enter_context(contextlib.closing(Control(DataDir(folder / "data"))))
        return server, control

    def client(self, server: Server) -> httpx.Client:
        return self.stack.enter_context(httpx.Client(base_url=server.url, trust_env=False))


@contextlib.contextmanager
def _site() -> Iterator[_Site]:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-"))
        server = stack.enter_context(serving_redis(Path(folder)))
        yield _Site(stack, Path(folder), server, server.client, ProcessTree(server.pid))


def _bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"}


def _changes(site: _Site, upstreams: list[str], rounds: int) -> Figures:
    launcher = partial(launch_fastproxy_with, profiles.metered(upstreams))
    nodes = [site.start(f"node-{number}", launcher) for number in range(3)]
    clients = [site.client(server) for server, _ in nodes]

    def timed(write: Callable[[], object], path: str, key: str, status: int) -> float:
        def is_served(client: httpx.Client) -> bool:
            return client.get(path, headers=_bearer(key)).status_code == status

        if any(map(is_served, clients)):
            raise BenchError("a change was served before it was made")
        with ThreadPoolExecutor(1) as pool:
            started, writing = time.monotonic(), pool.submit(write)
            for client in clients:
                wait_for(partial(is_served, client), "a node to serve the change")
            milliseconds = (time.monotonic() - started) * 1000
            writing.result()
        return milliseconds

    publishes, revocations = [], []
    for number in range(rounds):
        control, alias = nodes[number % 3][1], f"alias-{number}"
        publish = partial(control.request, "PUT", f"/admin/aliases/{alias}", chat.MODEL)
        publishes.append(timed(publish, f"/v1/models/{alias}", KEY, 200))
        minted = control.post("/admin/keys", {"principal": "bench"}).json()
        revoke = partial(control.request, "DELETE", f"/admin/keys/{minted['id']}", None)
        revocations.append(timed(revoke, "/v1/models", minted["key"], 401))
    return {
        name: {"median ms": statistics.median(times), "longest ms": max(times)}
        for name, times in (("a publish", publishes), ("a revocation", revocations))
    }


def _throughput(site: _Site, upstreams: list[str], rounds: int, core: int) -> Figures:
    launcher = partial(launch_profile, profiles.PROFILES["production"], upstreams)
    servers, controls = {}, {}
    for name in ("alone", "cluster"):
        servers[name], controls[name] = site.start(name, launcher, name == "cluster", core)
        check_answer(servers[name])
    redis_before, rows_before = site.redis_tree.cpu_seconds(), controls["cluster"].catch_up()
    measured = run_rounds(WORKLOADS["1k"], servers, controls, rounds)
    redis_us = (site.redis_tree.cpu_seconds() - redis_before) * 1e6
    rows = controls["cluster"].catch_up() - rows_before

    figures: Figures = {}
    for title, figure in _OF_A_ROUND.items():
        alone, cluster = ([figure(each) for each in measured[name]] for name in servers)
        ratio = paired_ratio(cluster, alone)
        assert ratio is not None
        figures[title] = {
            "alone": statistics.median(alone),
            "cluster": statistics.median(cluster),
            "paired ratio": ratio.median,
            "lower quartile": ratio.low,
            "upper quartile": ratio.high,
        }
    return figures | {"Redis's CPU µs a request": {"cluster": redis_us / rows}}


def _redis_work(site: _Site, upstreams: list[str], principals: int, seconds: int) -> Figures:
    document = profiles.metered(upstreams)
    meters = {k: v for k, v in document["principals"]["bench"].items() if k != "key_env"}
    keys = {f"p{number}": f"{KEY}-{number}" for number in range(principals)}
    for name, key in keys.items():
        (site.folder / name).write_text(key)
        document["principals"][name] = meters | {"key_file": str(site.folder / name)}
    server, _ = site.start("node", partial(launch_fastproxy_with, document))
    client, body = site.client(server), chat.request_body(1024)

    def counters() -> dict[str, float]:
        stats = site.redis.info("commandstats")
        calls = {name: each["calls"] for name, each in stats.items() if name != "cmdstat_info"}
        return {
            "calls a second": calls.get("cmdstat_evalsha", 0) + calls.get("cmdstat_hmget", 0),
            "commands a second": sum(calls.values()),
            "script µs a second": stats["cmdstat_evalsha"]["usec"],
            "CPU µs a second": site.redis_tree.cpu_seconds() * 1e6,
        }

    def load(callers: list[str], duration: float) -> None:
        """Each caller sends two requests a second."""
        ends = time.monotonic() + duration
        while (started := time.monotonic()) < ends:
            for key in callers:
                headers = _bearer(key) | {"content-type": "application/json"}
                if (answer := client.post(chat.PATH, content=body, headers=headers)).is_error:
                    raise server.error(f"answered {answer.status_code}: {answer.text[:300]}")
            time.sleep(max(started + 0.5 - time.monotonic(), 0))

    def measure(callers: list[str]) -> dict[str, float]:
        load(callers, _SETTLE_SECONDS)
        started, before = time.monotonic(), counters()
        load(callers, seconds)
        elapsed = time.monotonic() - started
        return {name: (after - before[name]) / elapsed for name, after in counters().items()}

    idle = measure([])

    def for_each_principal() -> dict[str, float]:
        busy = measure(list(keys.values()))
        return {name: (busy[name] - idle[name]) / principals for name in idle}

    few = for_each_principal()
    for limit in site.redis.keys(f"{PREFIX}limit:*"):
        site.redis.eval(_COPY_FIELD, 1, limit, _MANY_NODES)
    return {
        "an idle node": idle,
        "a principal with a budget and a rate, at one node": few,
        f"the same at each of {_MANY_NODES} nodes, for each node": for_each_principal(),
    }


def main(
    parts: Annotated[str, typer.Option(help="Comma-separated.")] = "changes,throughput,redis",
    rounds: Annotated[int, typer.Option(min=1, help="Of changes, and of throughput.")] = 15,
    principals: Annotated[int, typer.Option(min=1, help="Active while Redis is watched.")] = 100,
    # A rate's copied fields count for a minute.
    seconds: Annotated[int, typer.Option(min=1, max=45, help="Of each look at Redis.")] = 10,
    json: Annotated[Path | None, typer.Option(help="Save the figures.")] = None,
) -> None:
    """Measure how fast changes spread, what --cluster costs a node, and what it asks of Redis."""
    load_core, gateway_core = two_cores()
    measures: dict[str, Callable[[_Site, list[str]], Figures]] = {
        "changes": partial(_changes, rounds=rounds),
        "throughput": partial(_throughput, rounds=rounds, core=gateway_core),
        "redis": partial(_redis_work, principals=principals, seconds=seconds),
    }
    chosen = command.choose("part", parts, list(measures))
    redis_server.check_installed()
    if "throughput" in chosen:
        wrk.check_installed()
    command.check_writable(json)

    saved = {}
    for part in chosen:
        os.sched_setaffinity(0, {load_core} if part == "throughput" else {load_core, gateway_core})
        with _site() as site:
            upstreams = [
                site.stack.enter_context(serving(f"mock-{number}", launch_mock(), site.folder)).url
                for number in range(profiles.PROFILES["production"].backends)
            ]
            saved[part] = measures[part](site, upstreams)
        command.results.print(part, style="bold")
        for title, figures in saved[part].items():
            shown = "; ".join(f"{name} {value:,.3f}" for name, value in figures.items())
            command.results.print(f"  {title}: {shown}", soft_wrap=True)
    command.write_json(json, saved)


if __name__ == "__main__":
    command.run(main)
