"""A data directory whose files are copied, deleted, emptied or damaged."""

import contextlib
import os
import shutil
import signal

import pytest

from tests.harness.commands import invoke
from tests.harness.configs import chain
from tests.harness.dialects import PROVIDERS, ask, fresh, says
from tests.harness.gateway import Gateway, replace_file, run
from tests.harness.money import bill_of, metric, rows_of, statuses
from tests.harness.replies import respond
from tests.harness.upstream import Upstream
from tests.harness.waiting import WAIT_SECONDS, wait_until

LOST = "is missing or has been emptied"


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """A gateway that stopped cleanly after storing a response; its upstream; the response's id."""
    storing = Upstream(lambda call: says("ok", id=fresh("resp_"))(call), **PROVIDERS["responses"])
    with contextlib.closing(storing):
        gateway = Gateway(tmp_path_factory.mktemp("used"), chain(storing), workers=1)
        try:
            name = ask(gateway.wait_until_ready(), "responses").json()["id"]
            gateway.process.terminate()
            assert gateway.process.wait(WAIT_SECONDS) == 0
        finally:
            gateway.stop()
        yield gateway, storing, name


@pytest.fixture
def folder(used, tmp_path):
    return shutil.copytree(used[0].data_dir, tmp_path / "data", ignore=lambda *_: ["embedder.sock"])


def test_after_a_clean_stop_each_file_is_whole_by_itself(used, launch, tmp_path):
    stopped, storing, name = used
    assert list(stopped.data_dir.glob("*.sqlite-*")) == list(stopped.data_dir.glob("spool/*")) == []
    (tmp_path / "store").mkdir()
    for file in ("store/data.mdb", "ledger.sqlite", "responses.sqlite"):
        shutil.copy(stopped.data_dir / file, tmp_path / file)

    copy = launch(data_dir=tmp_path, workers=1)
    assert bill_of(copy)["requests"] == 1
    storing.pages[f"/v1/responses/{name}"] = respond({"id": name})
    assert copy.get(f"/v1/responses/{name}").json() == {"id": name}


def empty(path):
    os.truncate(path, 0)


@pytest.mark.parametrize(
    ("harm", "name", "commands"),
    [
        *(
            (harm, "store/data.mdb", ["history", "keys list", "stats"])
            for harm in (empty, os.unlink)
        ),
        (shutil.rmtree, "store", ["history", "export"]),
        *((harm, "ledger.sqlite", ["stats"]) for harm in (empty, os.unlink)),
        *((harm, "responses.sqlite", []) for harm in (empty, os.unlink)),
    ],
)
def test_a_lost_store_is_refused_until_the_loss_is_accepted(folder, tmp_path, harm, name, commands):
    harm(folder / name)
    lost = folder / name.partition("/")[0]
    publish = f"publish {replace_file(tmp_path / 'other.yaml', {'anonymous': True})}"
    for command in (*commands, f"backup {tmp_path / 'backup'}", *[publish] * ("store" in name)):
        refused = invoke(*command.split(), "--data-dir", folder, status=1)
        assert f"{lost} {LOST}" in refused.stderr
    refused = run("serve", "--port", 0, "--data-dir", folder, status=1).stderr
    assert LOST in refused and "fastproxy restore" in refused and "accept-loss" in refused

    assert invoke("accept-loss", "--data-dir", folder).stdout == f"{lost} starts again, empty.\n"
    assert "No store" in invoke("accept-loss", "--data-dir", folder).stdout
    invoke("backup", tmp_path / "backup", "--data-dir", folder)
    bill = invoke("stats", "--by", "", "--from", "2d", "--csv", "--data-dir", folder).stdout
    assert bill.splitlines()[1].startswith("0," if "ledger" in name else "1,")


def test_a_ledger_deleted_under_a_gateway_is_not_replaced_in_silence(launch, upstream):
    gateway = launch(chain(upstream()), workers=1)
    assert gateway.chat().is_success and len(rows_of(gateway)) == 1
    for file in gateway.data_dir.glob("ledger.sqlite*"):
        file.unlink()
    assert statuses(gateway.chat() for _ in range(3)) == {200: 3}
    assert LOST in gateway.admin.get("/api/stats/usage").text
    gateway.stop()

    assert LOST in gateway.run("serve", "--port", 0, status=1).stderr
    invoke("accept-loss", "--data-dir", gateway.data_dir)
    assert len(rows_of(launch(data_dir=gateway.data_dir, workers=1))) == 4


@contextlib.contextmanager
def control_stopped(gateway):
    """Afterwards control is a new process."""
    os.kill(gateway.info["children"]["control"], signal.SIGSTOP)
    yield
    gateway.kill_child("control")


def call(gateway, times):
    assert statuses(gateway.chat() for _ in range(times)) == {200: times}


def damage_the_middle(gateway):
    (file,) = gateway.data_dir.glob("spool/*.rows")
    with file.open("r+b") as spool:
        spool.seek(spool.read().rindex(b"req_", 0, file.stat().st_size - 1000))
        spool.write(b"R")


def assert_rows(gateway, kept, lost):
    def tally():
        return bill_of(gateway)["requests"], metric(gateway, "ledger_rows_lost_total")

    wait_until(lambda: tally() == (kept, lost), f"{kept} rows, and {lost} lost", interval=0.05)
    assert len({row["id"] for row in rows_of(gateway)}) == kept


def test_the_spool_loses_little_and_counts_what_it_does(launch, upstream):
    gateway = launch(chain(upstream()), workers=1)
    spool = gateway.data_dir / "spool"
    call(gateway, 10)
    assert_rows(gateway, 10, lost=0)

    worker = gateway.info["children"]["worker-0"]
    os.kill(worker, signal.SIGSTOP)
    shutil.rmtree(spool)
    assert len(rows_of(gateway)) == 10  # Control finds the file gone before the worker does.
    os.kill(worker, signal.SIGCONT)
    call(gateway, 10)
    assert_rows(gateway, 20, lost=0)

    with control_stopped(gateway):
        call(gateway, 20)
        damage_the_middle(gateway)
    assert_rows(gateway, 39, lost=1)

    with control_stopped(gateway):
        call(gateway, 7)
        gateway.kill_child("worker-0")
        shutil.rmtree(spool)
    assert_rows(gateway, 39, lost=8)

    os.kill(gateway.info["children"]["control"], signal.SIGSTOP)
    call(gateway, 20)
    os.killpg(gateway.process.pid, signal.SIGKILL)
    gateway.stop()
    damage_the_middle(gateway)
    assert_rows(launch(data_dir=gateway.data_dir, workers=1), 58, lost=1)
