"""`backup` and `restore`."""

import json
import os
import shutil
import signal
import sqlite3
import stat
import subprocess
from collections import Counter
from contextlib import closing

import pytest

from fastproxy.state import backup
from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger import database
from fastproxy.state.ledger.writer import LedgerWriter
from fastproxy.state.row import Row
from fastproxy.state.spool import SpoolWriter
from tests.harness.client import bearer
from tests.harness.commands import invoke, invoke_on
from tests.harness.gateway import FASTPROXY, environment, replace_file
from tests.harness.load import under_load, wait_for_more
from tests.harness.money import as_, bill_of, each_call, priced, rows_of
from tests.harness.waiting import wait_until

PEOPLE = {"ann": {}, "bob": {"project": "docs"}, "cat": {}}
EVER = ("--from", "2000-01-01", "--to", "2100-01-01", "--json")


def test_a_backup_under_load_restores_whole(launch, upstream, tmp_path):
    serving, spare = upstream(), upstream()
    prices = dict.fromkeys((serving, spare), each_call(0.01))
    gateway = launch(priced(tmp_path, prices, PEOPLE, projects={"docs": {}}))
    kept, revoked = (
        gateway.admin.post("/admin/keys", json={"principal": "ann"}).json() for _ in range(2)
    )
    invoke_on(gateway, "keys", "revoke", revoked["id"])
    gateway.admin.put("/admin/aliases/later", json=serving.name).raise_for_status()
    invoke_on(gateway, "drain", spare.name)

    finished_before = []
    with under_load(gateway, PEOPLE) as received:
        for number in range(4):
            if number == 2:
                gateway.kill_child("worker-0")  # Its file is finished, and is about to be deleted.
            wait_for_more(received)
            assert rows_of(gateway, limit=1)
            wait_for_more(received)
            finished_before.append(set(received))
            invoke_on(gateway, "backup", tmp_path / f"backup{number}")

    for number, finished in enumerate(finished_before):
        folder = tmp_path / f"restored{number}"
        invoke("restore", tmp_path / f"backup{number}", "--data-dir", folder)
        for top in (folder, tmp_path / f"backup{number}"):
            modes = {(p.is_dir(), stat.S_IMODE(p.stat().st_mode)) for p in (top, *top.rglob("*"))}
            assert modes == {(True, 0o700), (False, 0o600)}
        restored = launch(data_dir=folder, workers=1)
        rows = Counter(row["id"] for row in rows_of(restored))
        assert set(rows.values()) == {1}
        assert rows.keys() >= finished
        assert bill_of(restored)["requests"] == len(rows)

    assert restored.admin_token == gateway.admin_token
    for path in ("/admin/keys", "/admin/snapshots", "/admin/snapshots/current"):
        assert restored.admin.get(path).json() == gateway.admin.get(path).json()
    assert [each["name"] for each in restored.fleet()["providers"] if each["drained"]] == [
        spare.name
    ]
    assert restored.chat(headers=bearer(revoked["key"])).status_code == 401
    assert restored.chat(headers=bearer(kept["key"])).status_code == 200

    budgets = {"daily_max_usd": bill_of(restored)["cost_usd"] + 0.015}
    restored.publish(
        priced(tmp_path, prices, PEOPLE, projects={"docs": {}}, budgets=budgets), "--force"
    )
    assert [restored.chat(headers=as_("ann")).status_code for _ in range(2)] == [200, 402]
    refused = invoke("restore", tmp_path / "backup0", "--data-dir", restored.data_dir, status=1)
    assert "is in use" in refused.stderr


def row(number):
    return Row(f"req_{number}", 1.9e9, 741_153, 1, "/x", "ann", None, None, 200, "allowed", None, 1)


@pytest.fixture
def stopped(tmp_path):
    """A data directory with two rows in its ledger, and a third in a file that is half read."""
    folder = DataDir(tmp_path / "data")
    file = replace_file(tmp_path / "config.yaml", {"anonymous": True})
    invoke("publish", file, "--data-dir", folder.path)
    with folder.owned(), closing(SpoolWriter(folder.spool)) as spool:
        assert spool.append_all([row(0), row(1)]) == 2
        take_batch(folder)
        assert spool.append_all([row(2)])
    return folder


def take_batch(folder):
    writer = LedgerWriter(folder.ledger, folder.spool)
    with closing(writer.connection):
        writer.take_batch()


@pytest.fixture
def saved(stopped, tmp_path):
    invoke("backup", tmp_path / "backup", "--data-dir", stopped.path)
    return tmp_path / "backup"


def requests_after_restoring(saved):
    invoke("restore", saved, "--data-dir", saved.with_name("restored"))
    report = invoke("stats", *EVER, "--data-dir", saved.with_name("restored")).stdout
    return json.loads(report)["total"]["requests"]


def test_a_stopped_gateways_backup_has_the_rows_of_its_spool(saved):
    assert requests_after_restoring(saved) == 3


@pytest.mark.parametrize("forgets", [False, True])
def test_a_spool_file_that_is_taken_in_during_a_backup_counts_once(
    stopped, tmp_path, monkeypatch, forgets
):
    reading = database.reading

    def after_control_has_been(path):
        take_batch(stopped)
        with closing(sqlite3.connect(path)) as ledger, ledger:
            ledger.execute("DELETE FROM positions WHERE ?", [forgets])
        return reading(path)

    monkeypatch.setattr(database, "reading", after_control_has_been)
    invoke("backup", tmp_path / "backup", "--data-dir", stopped.path)
    assert requests_after_restoring(tmp_path / "backup") == 3


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def with_newer_ledger(saved):
    with closing(sqlite3.connect(saved / "ledger.sqlite")) as ledger:
        ledger.execute("PRAGMA user_version = 99")
    manifest = json.loads((saved / backup.MANIFEST).read_text())
    manifest["files"]["ledger.sqlite"] = backup._checksum(saved / "ledger.sqlite")
    replace_file(saved / backup.MANIFEST, manifest)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda saved: (saved / "ledger.sqlite").unlink(), "lacks ledger.sqlite"),
        (lambda saved: (saved / backup.MANIFEST).unlink(), "not a whole backup"),
        (shutil.rmtree, "not a whole backup"),
        (lambda saved: flip_a_bit(saved / "store/data.mdb"), "store/data.mdb has changed"),
        (lambda saved: os.truncate(saved / "responses.sqlite", 0), "is damaged"),
        (lambda saved: os.truncate(saved / backup.MANIFEST, 30), "is damaged"),
        (lambda saved: replace_file(saved / backup.MANIFEST, {"format": 2}), "upgrade fastproxy"),
        (with_newer_ledger, "upgrade fastproxy"),
    ],
)
def test_a_backup_that_is_not_right_is_refused(saved, tmp_path, harm, message):
    harm(saved)
    assert message in invoke("restore", saved, "--data-dir", tmp_path / "new", status=1).stderr
    assert list(tmp_path.glob("new/*")) == []


def test_a_directory_that_holds_anything_is_left_alone(stopped, saved, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "notes").write_text("mine")
    for command in (
        ("backup", other, "--data-dir", stopped.path),
        ("restore", saved, "--data-dir", other),
    ):
        assert "is not empty" in invoke(*command, status=1).stderr
    assert [each.name for each in other.iterdir()] == ["notes"]


def test_a_damaged_ledger_makes_no_backup(stopped, tmp_path):
    with stopped.ledger.open("r+b") as file:
        file.seek(3 * 8192)
        file.write(b"noise" * 2000)
    assert "ledger" in invoke("backup", tmp_path / "b", "--data-dir", stopped.path, status=1).stderr
    assert list(tmp_path.glob("b/*")) == []


def test_a_killed_backup_passes_for_nothing(stopped, tmp_path):
    os.mkfifo(stopped.spool / "9.rows")  # Opening it never returns.
    half = tmp_path / "half"
    command = [*FASTPROXY, "backup", half, "--data-dir", stopped.path]
    with subprocess.Popen(command, env=environment()) as process:
        try:
            wait_until((half / "responses.sqlite").exists, "the backup to begin")
        finally:
            process.send_signal(signal.SIGKILL)
    assert "incomplete" in invoke("restore", half, "--data-dir", tmp_path / "new", status=1).stderr
    assert "has not finished" in invoke("history", "--data-dir", half, status=1).stderr
