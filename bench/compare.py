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
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import track

from bench import command, install, report, wrk
from bench.command import BenchError
from bench.contenders import (
    CONTENDERS,
    REFERENCE,
    Contender,
    contender_named,
    launch_mock,
    launch_profile,
)
from bench.control import Control
from bench.processes import ProcessTree, Server, serving
from bench.profiles import PROFILES
from bench.workloads import WORKLOADS, Round, Workload, check_answer, run_round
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
    connections, seconds = workload.connections, 1
    if contender := CONTENDERS.get(name):
        connections = min(connections, contender.max_connections or connections)
        seconds = contender.round_seconds
    rows = control.catch_up() if control else 0
    settle = control.catch_up if control else lambda: None
    measured = run_round(workload, server, connections, seconds, settle)
    ProcessTree(server.pid).wait_until_quiet()
    if control:
        control.check_rows(rows + (connections if workload.is_streamed else measured.count))
        if workload.end_users and not workload.is_streamed:
            control.check_end_users()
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
        range(count + 1),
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

    saved = {}
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        mocks = [
            stack.enter_context(serving(f"mock-{number}", launch_mock(), scratch))
            for number in range(max(PROFILES[name].backends for name in profiles))
        ]
        upstreams = [mock.url for mock in mocks]
        servers, controls, end_users = {}, {}, {}
        for contender, each in itertools.product(entrants, profiles):
            is_ours = contender.name in builds
            name = f"{contender.name} {each}" if is_ours and len(profiles) > 1 else contender.name
            if name in servers:
                continue
            folder = scratch / name
            folder.mkdir()
            if is_ours:
                launch = launch_profile(PROFILES[each], upstreams, folder, builds[contender.name])
            else:
                launch = contender.launch(upstreams, folder)
            servers[name] = stack.enter_context(serving(name, launch, folder, contender_core))
            check_answer(servers[name])
            if is_ours:
                controls[name] = Control(DataDir(folder / "data"))
                end_users[name] = PROFILES[each].end_users
                stack.callback(controls[name].close)

        for workload in chosen:
            baseline = {report.DIRECT: mocks[0]} if workload.measures_latency else {}
            measured = run_rounds(workload, baseline | servers, controls, rounds, end_users)
            figures = report.summarise(measured, reference)
            command.results.print(report.table(workload, figures, reference), "")
            saved[workload.name] = {"title": workload.title, "figures": figures, "rounds": measured}
        rows = sum(control.catch_up() for control in controls.values())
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
