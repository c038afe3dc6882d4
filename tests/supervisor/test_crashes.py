"""The ledger and spend after kills, and on a full disk."""

import contextlib
import errno
import fcntl
import os
import resource
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests import needs
from tests.harness.gateway import alive, family
from tests.harness.load import under_load, wait_for_more
from tests.harness.money import as_, bill_of, each_call, metric, priced, rows_of, statuses
from tests.harness.replies import DONE
from tests.harness.waiting import in_parallel, wait_until

CENT = each_call(0.01)
PEOPLE = {"ann": {}, "bob": {"project": "docs"}, "cat": {}}


def kill_everything(gateway):
    everyone = family(gateway.process.pid)
    os.killpg(gateway.process.pid, signal.SIGKILL)
    wait_until(lambda: not any(map(alive, everyone)), "every process to die")


def open_files(pid):
    names = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(str(descriptor.readlink()))
    return names


def assert_one_row_each(gateway, received):
    rows = Counter(row["id"] for row in rows_of(gateway))
    assert set(rows.values()) == {1}
    assert rows.keys() >= set(received)
    assert bill_of(gateway)["requests"] == len(rows)


def admitted(gateway, name, tries):
    counts = statuses(gateway.chat(headers=as_(name)) for _ in range(tries))
    assert counts.keys() <= {200, 402}
    return counts[200]


def test_kills_lose_no_row_and_double_none_and_spend_survives_them(launch, upstream, tmp_path):
    mock = upstream()
    config = priced(tmp_path, {mock: CENT}, PEOPLE, projects={"docs": {}})
    gateway = launch(config, workers=4)

    with under_load(gateway, PEOPLE) as received:
        for victim in ("worker-0", "control", "worker-3", "control", "worker-0"):
            wait_for_more(received)
            assert rows_of(gateway, limit=1)  # Asking makes control move rows into the ledger.
            gateway.kill_child(victim)
        wait_for_more(received)
    assert_one_row_each(gateway, received)

    with under_load(gateway, PEOPLE) as later:
        os.kill(gateway.info["children"]["control"], signal.SIGSTOP)  # These stay in the spool.
        wait_for_more(later)
        kill_everything(gateway)
    gateway = launch(config, workers=3, data_dir=gateway.data_dir)
    assert_one_row_each(gateway, received + later)

    def room_for(calls, **whose):
        usd = (bill_of(gateway, **whose)["cost_nanos"] + calls * 10**7) / 10**9
        return {"daily_max_usd": usd}

    people = PEOPLE | {"ann": {"budget": room_for(1, principal="ann")}}
    projects = {
        "docs": {"budget": {"monthly_max_usd": room_for(2, principal="bob")["daily_max_usd"]}}
    }
    gateway.publish(priced(tmp_path, {mock: CENT}, people, projects=projects, budgets=room_for(6)))
    assert [admitted(gateway, name, 5) for name in PEOPLE] == [1, 2, 3]


@pytest.mark.parametrize("streams", [False, True])
def test_an_answer_does_not_end_before_its_row_is_written(launch, upstream, tmp_path, streams):
    """Random kills hardly ever land between the two, so a full pipe stalls the write."""
    mock = upstream()
    gateway = launch(priced(tmp_path, {mock: CENT}, PEOPLE, projects={"docs": {}}), workers=1)
    worker = gateway.info["children"]["worker-0"]
    next_spool_file = gateway.data_dir / "spool" / f"{worker}.new"
    next_spool_file.parent.mkdir(exist_ok=True)
    os.mkfifo(next_spool_file)

    with next_spool_file.open("r+b", buffering=0) as pipe:
        pipe.write(bytes(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)))
        sock = gateway.begin(stream=streams, headers=as_("ann"))
        wait_until(lambda: str(next_spool_file) in open_files(worker), "the write")
        gateway.kill_child("worker-0")

    with sock.makefile("rb") as reply:
        arrived = reply.read()
    assert DONE not in arrived if streams else arrived == b""


def with_room_for_100(folder, mock):
    return priced(folder, {mock: CENT}, {"ann": {"budget": {"monthly_max_usd": 1}}})


def test_rows_wait_in_the_spool_while_the_ledger_is_unwritable(launch, upstream, tmp_path):
    gateway = launch(with_room_for_100(tmp_path, upstream()), workers=4)
    assert admitted(gateway, "ann", 10) == len(rows_of(gateway)) == 10

    control = gateway.info["children"]["control"]
    with files_limited_to(4096, [control]):
        assert admitted(gateway, "ann", 100) == 90
        wait_until(lambda: metric(gateway, "ledger_write_failures_total"), "a failed write")
        assert "can't write the ledger" in gateway.log
        assert metric(gateway, "ledger_rows_lost_total") == 0

    assert Counter(row["status"] for row in rows_of(gateway)) == {200: 100, 402: 10}


@contextlib.contextmanager
def files_limited_to(size, pids):
    """As a full disk, but it needs no privilege and leaves room for a few lines of log."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    for pid in pids:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield lambda: None
    finally:
        for pid in pids:
            resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


@contextlib.contextmanager
def filled(disk):
    """Yields a function that takes any room that the gateway has freed since."""

    def fill():
        with (disk / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError) as full:
            for _ in range(4096):
                filler.write(bytes(4096))
        assert full.value.errno == errno.ENOSPC

    fill()
    yield fill
    (disk / "filler").unlink()


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = [needs.program("mount"), "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def assert_budget_holds_and_losses_are_counted(gateway, shortage):
    assert admitted(gateway, "ann", 10) == len(rows_of(gateway)) == 10

    with shortage as renew_shortage:

        def chat(_):
            renew_shortage()
            return gateway.chat(headers=as_("ann"))

        replies = in_parallel(chat, range(140))
        assert statuses(replies)[200] == 90
        assert statuses(replies).keys() <= {200, 402, 429}
        lost = metric(gateway, "ledger_rows_lost_total")
        assert lost > 0
        wait_until(lambda: "usage is not being recorded" in gateway.log, "the complaint")

    ids = [row["id"] for row in rows_of(gateway)]
    assert len(ids) == len(set(ids)) == 150 - lost

    def is_recorded():
        return rows_of(gateway, id=gateway.chat(headers=as_("ann")).headers["x-request-id"])

    assert wait_until(is_recorded, "recording to resume")[0]["status"] == 402


def test_when_files_cannot_grow(launch, upstream, tmp_path):
    gateway = launch(with_room_for_100(tmp_path, upstream()), workers=4)
    shortage = files_limited_to(3000, gateway.info["children"].values())
    assert_budget_holds_and_losses_are_counted(gateway, shortage)


def test_when_the_disk_is_full(small_disk, launch, upstream, tmp_path):
    config = with_room_for_100(tmp_path, upstream())
    gateway = launch(config, workers=4, data_dir=small_disk / "data")
    assert_budget_holds_and_losses_are_counted(gateway, filled(small_disk))

    with filled(small_disk):
        for name, pid in gateway.info["children"].items():
            os.kill(pid, signal.SIGKILL)
            wait_until(lambda pid=pid: not alive(pid), f"{name} to die")
        assert [gateway.chat(headers=as_("ann")).status_code for _ in range(8)] == [402] * 8
        assert metric(gateway, "requests_total") > 150


def test_a_ledger_that_cannot_be_read_stops_the_start(launch, upstream, tmp_path):
    gateway = launch(with_room_for_100(tmp_path, upstream()))
    assert admitted(gateway, "ann", 1) == len(rows_of(gateway)) == 1
    gateway.stop()
    for file in gateway.data_dir.glob("ledger.sqlite*"):
        file.write_bytes(b"noise" * 1000)

    assert "can't read the ledger" in gateway.run("serve", "--port", 0, status=1).output
