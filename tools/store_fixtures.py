"""Keeps what a release stores, for tests/compatibility. Run as `python -m tools.store_fixtures`.

It needs redis-server.
"""

import json
import os
import signal
import socket
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from tests.compatibility import RELEASES
from tests.compatibility.stored.packing import dump_redis, pack_directory, unpack_directory
from tests.compatibility.stored.surroundings import (
    FIRST_DAY,
    READING_DAY,
    SECOND_DAY,
    serving,
    start_upstream,
    variables,
)
from tests.harness.cluster import ENV, Redis
from tests.harness.gateway import Gateway, alive, family
from tests.harness.upstream import Upstream
from tests.harness.waiting import WAIT_SECONDS, wait_until
from tools.checkout import FIRST_RELEASE, checkout, short_name
from tools.fixture_scenario import CONFIG, Json, Scenario


def store_alone(source: Path, mock: Upstream, scratch: Path, output: Path) -> Json:
    """Two days, so that the ledger has sealed rows as well as loose ones, and then a crash."""
    scenario = Scenario(mock)
    with serving(scratch, variables(mock, FIRST_DAY, source), config=CONFIG) as gateway:
        scenario.administer(gateway)
        scenario.use(gateway)
        scenario.spend_half_a_budget(gateway)
        shut_down(gateway)
    with serving(scratch, variables(mock, SECOND_DAY, source)) as gateway:
        scenario.use(gateway)
        wait_until(lambda: scenario.is_all_billed(gateway), "the ledger")
        # The spool's file is now half read, and what follows stays unread.
        os.kill(gateway.info["children"]["control"], signal.SIGSTOP)
        scenario.use(gateway)
        scenario.spend_half_a_budget(gateway)
        crash(gateway)
    pack_directory(gateway.data_dir, output / "data.tar.xz")
    with serving(scratch, variables(mock, READING_DAY, source)) as gateway:
        return scenario.account(gateway) | {"file": CONFIG, "admin_token": gateway.admin_token}


def store_cluster(source: Path, mock: Upstream, scratch: Path, output: Path) -> Json:
    """The first node's directory is kept. Of the second there is only what it has shared."""
    scenario, redis = Scenario(mock), Redis(scratch)
    env, flags = variables(mock, FIRST_DAY, source) | ENV, ("--cluster", redis.url)
    try:
        with (
            serving(scratch / "first", env, *flags, config=CONFIG) as first,
            serving(scratch / "second", env, *flags) as second,
        ):
            scenario.administer(first)
            for _ in range(2):
                scenario.use(first)
                scenario.spend_half_a_budget(second)
            wait_until(lambda: scenario.is_all_billed(first), "the second node's totals")
            scenario.spend_half_a_budget(first, status=402)
            expected = scenario.account(first) | {"node": first.fleet()["cluster"]["node"]}
            shut_down(first)
            shut_down(second)
        dump_redis(redis.client, output / "redis.jsonl")
    finally:
        redis.kill()
    pack_directory(first.data_dir, output / "data.tar.xz")
    return expected


def shut_down(gateway: Gateway) -> None:
    gateway.process.terminate()
    gateway.process.wait(WAIT_SECONDS)


def crash(gateway: Gateway) -> None:
    processes = family(gateway.process.pid)
    os.killpg(gateway.process.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(alive, processes)), "every process to end")


def check_is_portable(output: Path, scratch: Path) -> None:
    unpacked = unpack_directory(output / "data.tar.xz", scratch / "unpacked")
    local = (f"{tempfile.gettempdir()}/", f"{Path.home()}/", f'"{socket.gethostname()}"', "127.0.0")
    for file in (*output.glob("*.json*"), *filter(Path.is_file, unpacked.rglob("*"))):
        content = file.read_bytes().replace(b'\\"', b'"')
        assert not [text for text in local if text.encode() in content], f"{file.name} has {local}"


def main(commit: Annotated[str, typer.Argument()] = FIRST_RELEASE) -> None:
    with checkout(commit) as source, closing(start_upstream()) as mock:
        for name, store in (("alone", store_alone), ("cluster", store_cluster)):
            output = RELEASES / short_name(commit) / name
            output.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory() as scratch:
                expected = store(source, mock, Path(scratch), output)
                (output / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
                check_is_portable(output, Path(scratch))


if __name__ == "__main__":
    typer.run(main)
