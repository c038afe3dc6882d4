"""fastproxy beside its peers, on loopback, in front of a mock upstream.

The contenders are pinned to one core; the load and the mock, to another. Absolute times on a shared
machine drift from minute to minute, so the contenders take turns of about a second, and each is
compared with the reference in the same round. A round's CPU is that of every process, and includes
moving its rows into the ledger. Any error fails the run, and so does a row too few or too many.

To compare the working tree with a commit, both compiled:

    python -m bench.install --peers fastproxy
    python -m bench.compare --contenders fastproxy,commit:main --reference commit:main
"""

import contextlib
import itertools
import os
import platform
import sys
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import track

from bench import chat, command, install, report, smg, wrk
from bench.builds import Build
from bench.command import BenchError
from bench.contenders import (
    CONTENDERS,
    REFERENCE,
    SMG,
    Contender,
    contender_named,
    launch_mock,
    launch_profile,
)
from bench.control import Control
from bench.processes import ProcessTree, Server, free_port, serving, wait_for
from bench.profiles import PROFILES
from bench.workloads import WORKLOADS, Round, Upstreams, Workload, check_answer, run_round
from fastproxy.state.datadir import DataDir


def _installed(listed: str) -> list[Contender]:
    named = (contender_named(name.strip()) for name in listed.split(","))
    installed = []
    for contender in {each.name: each for each in named}.values():
        if contender.is_installed:
            installed.append(contender)
        else:
            hint = contender.how_to_install
            command.remarks.print(f"skipping {contender.name}; to install it: {hint}")
    if not installed:
        raise BenchError("none of these contenders is installed")
    return installed


def _reference_among(entrants: list[Contender], wanted: str | None) -> str:
    if wanted is None:
        return REFERENCE
    name = contender_named(wanted).name
    if all(each.name != name for each in entrants):
        raise BenchError(f"the reference {name} is not among the contenders that will run")
    return name


def two_cores() -> tuple[int, int]:
    cores = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
    if len(cores) < 2:
        raise BenchError("the comparison needs Linux and two cores; choose them with taskset")
    return cores[0], cores[1]


def _take_turn(workload: Workload, name: str, server: Server, control: Control | None) -> Round:
    connections, seconds = workload.connections, workload.round_seconds
    if contender := CONTENDERS.get(name):
        connections = min(connections, contender.max_connections or connections)
        seconds = max(seconds, contender.round_seconds)
    rows = control.catch_up() if control else 0
    settle = control.catch_up if control else lambda: None
    measured = run_round(workload, server, connections, seconds, settle)
    ProcessTree(server.pid).wait_until_quiet()
    if control:
        control.check_rows(rows + (connections if workload.is_streamed else measured.count))
        if workload.end_users and not workload.is_streamed:
            control.check_end_users()
        return replace(measured, resident_bytes=control.workers_resident_bytes())
    return measured


def run_rounds(
    workload: Workload,
    servers: Mapping[str, Server],
    controls: Mapping[str, Control],
    count: int,
    end_users: Mapping[str, int] | None = None,
) -> dict[str, list[Round]]:
    rounds: dict[str, list[Round]] = {name: [] for name in servers}
    order = list(servers)
    numbers = track(
        range(min(count, workload.most_rounds) + 1),
        workload.title,
        console=command.remarks,
        transient=True,
        auto_refresh=False,  # drawing during a round would take time from the load
        disable=not command.remarks.is_terminal,
    )
    for _ in numbers:
        for name in order:
            own = replace(workload, end_users=(end_users or {}).get(name, 0))
            rounds[name].append(_take_turn(own, name, servers[name], controls.get(name)))
        order.reverse()  # so that a steady drift favours nobody
    return {name: measured[1:] for name, measured in rounds.items()}  # the first warmed up


@dataclass
class Site:
    """The contenders, running before one set of upstreams."""

    mock: Server
    servers: dict[str, Server] = field(default_factory=dict)
    controls: dict[str, Control] = field(default_factory=dict)
    end_users: dict[str, int] = field(default_factory=dict)


@contextlib.contextmanager
def running_site(
    upstreams: Upstreams,
    entrants: list[Contender],
    builds: Mapping[str, Build],
    profiles: list[str],
    core: int,
) -> Iterator[Site]:
    ports: set[int] = set()
    while len(ports) < (upstreams.engines or max(PROFILES[name].backends for name in profiles)):
        ports.add(free_port())
    urls = [f"http://127.0.0.1:{port}" for port in ports]
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        # SMG takes only requests for a model that its engines list.
        mock = launch_mock(list(ports), upstreams.delay_ms).with_options(["--listed", chat.MODEL])
        site = Site(stack.enter_context(serving("mock", mock, scratch)))
        for contender, each in itertools.product(entrants, profiles):
            is_ours = contender.name in builds
            name = f"{contender.name} {each}" if is_ours and len(profiles) > 1 else contender.name
            if name in site.servers:
                continue
            folder = scratch / name
            folder.mkdir()
            if is_ours:
                own = replace(PROFILES[each], backends=upstreams.engines or PROFILES[each].backends)
                launch = launch_profile(own, urls, folder, builds[contender.name])
            else:
                launch = contender.launch(urls, folder)
            server = site.servers[name] = stack.enter_context(serving(name, launch, folder, core))
            if name == SMG:
                found = partial(smg.engines_seen, server)
                wait_for(lambda: found() == len(urls), "SMG's engines", 120, 0.2)  # noqa: B023
            check_answer(server)
            if is_ours:
                site.controls[name] = Control(DataDir(folder / "data"))
                site.end_users[name] = PROFILES[each].end_users
                stack.callback(site.controls[name].close)
        yield site


def main(
    profile: Annotated[
        str, typer.Option(help=f"What fastproxy does: any of {', '.join(PROFILES)}.")
    ] = "production",
    contenders: Annotated[
        str, typer.Option(help="Comma-separated. commit:REVISION is fastproxy at that commit.")
    ] = ",".join(CONTENDERS),
    reference: Annotated[
        str | None, typer.Option(help=f"The contender that ratios are to; or else {REFERENCE}.")
    ] = None,
    workloads: Annotated[str, typer.Option(help="Comma-separated.")] = ",".join(WORKLOADS),
    rounds: Annotated[int, typer.Option(min=1, help="Per workload, after one to warm up.")] = 15,
    json: Annotated[Path | None, typer.Option(help="Save the figures and every round.")] = None,
) -> None:
    """Compare the CPU cost, added latency and memory of fastproxy and its peers."""
    profiles = command.choose("profile", profile, list(PROFILES))
    chosen = [WORKLOADS[name] for name in command.choose("workload", workloads, list(WORKLOADS))]
    entrants = _installed(contenders)
    reference = _reference_among(entrants, reference)
    wrk.check_installed()
    command.check_writable(json)
    load_core, contender_core = two_cores()
    # Before pinning, so that compiling has every core.
    builds = {each.name: each.build() for each in entrants if each.build}
    os.sched_setaffinity(0, {load_core})  # wrk and the mock inherit it

    saved, rows = {}, 0
    for upstreams, group in itertools.groupby(chosen, lambda workload: workload.upstreams):
        with running_site(upstreams, entrants, builds, profiles, contender_core) as site:
            for workload in group:
                servers = {report.DIRECT: site.mock} if workload.measures_latency else {}
                unable = {each.name for each in entrants if workload.dialect not in each.dialects}
                servers |= {name: one for name, one in site.servers.items() if name not in unable}
                measured = run_rounds(workload, servers, site.controls, rounds, site.end_users)
                figures = report.summarise(measured, reference)
                command.results.print(report.table(workload, figures, reference), "")
                title = workload.title
                saved[workload.name] = {"title": title, "figures": figures, "rounds": measured}
            rows += sum(control.catch_up() for control in site.controls.values())
    command.results.print(f"The ledger kept up: {rows:,} rows, one a request.")

    setting = {
        "profile": profile,
        "platform": platform.platform(),
        "python": platform.python_version(),
        "peers": install.REQUIREMENTS,
        "reference": reference,
    }
    command.write_json(json, {**setting, "workloads": saved})


if __name__ == "__main__":
    command.run(main)
