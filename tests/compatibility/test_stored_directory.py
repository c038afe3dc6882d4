"""The data directory of a released gateway, killed with rows in its spool, opens whole."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from fastproxy.errors import OperatorError
from fastproxy.state.datadir import DataDir
from tests.harness.client import bearer, refusal
from tests.harness.commands import invoke

from . import RELEASES, releases_with
from .stored import checks
from .stored.packing import unpack_directory
from .stored.surroundings import READING_DAY, serving, variables


@pytest.fixture(scope="module", params=releases_with("alone"))
def stored(request):
    return RELEASES / request.param / "alone"


@pytest.fixture(scope="module")
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


@pytest.fixture(scope="module")
def gateway(stored, expected, mock, tmp_path_factory):
    """As after an upgrade: with the file of its first start, which must undo no later change."""
    folder = tmp_path_factory.mktemp("upgraded")
    unpack_directory(stored / "data.tar.xz", folder)
    with serving(folder, variables(mock, READING_DAY), config=expected["file"]) as started:
        yield started


def test_history_and_export(gateway, expected):
    checks.check_history(gateway, expected)


def test_keys_work_unless_revoked_or_expired(gateway, expected):
    checks.check_keys(gateway, expected)


def test_the_admin_token_is_the_same(gateway, expected):
    assert gateway.admin.get("/admin/fleet", headers=bearer(expected["admin_token"])).is_success


def test_drains(gateway, expected):
    checks.check_drains(gateway, expected)


def test_rows_with_those_in_the_spool(gateway, expected):
    checks.check_answers(gateway, expected["rows"])


def test_the_bill_and_the_statistics(gateway, expected):
    checks.check_answers(gateway, expected["totals"])


def test_a_budget_spent_partly_in_the_spool_stays_spent(gateway):
    checks.check_spent_budget(gateway)


def test_stored_responses_are_their_owners_alone(gateway, expected, mock):
    checks.check_stored_responses(gateway, expected, mock)


def test_a_backup_of_it_restores_whole(stored, expected, mock, tmp_path):
    (tmp_path / "old").mkdir()
    old = unpack_directory(stored / "data.tar.xz", tmp_path / "old")
    invoke("backup", tmp_path / "backup", "--data-dir", old)
    invoke("restore", tmp_path / "backup", "--data-dir", tmp_path / "data")
    with serving(tmp_path, variables(mock, READING_DAY)) as gateway:
        checks.check_answers(gateway, expected["rows"] | expected["totals"])
        checks.check_history(gateway, expected)
        checks.check_drains(gateway, expected)
        checks.check_spent_budget(gateway)
        checks.check_keys(gateway, expected)
        checks.check_stored_responses(gateway, expected, mock)


@pytest.mark.parametrize(
    "harm",
    [
        lambda old: os.truncate(old / "ledger.sqlite", 0),
        lambda old: os.truncate(old / "store/data.mdb", 0),
        lambda old: os.truncate(old / "responses.sqlite", 0),
        lambda old: [file.unlink() for file in old.glob("ledger.sqlite*")],
        lambda old: shutil.rmtree(old / "store"),
        lambda old: (old / "responses.sqlite-wal").unlink(),
    ],
)
def test_a_lost_store_in_it_is_refused_and_its_remains_are_kept(stored, tmp_path, harm):
    harm(old := unpack_directory(stored / "data.tar.xz", tmp_path))
    logs = {
        file: file.read_bytes()
        for file in old.glob("*-wal")
        if not file.with_suffix(".sqlite").stat().st_size
    }
    with pytest.raises(OperatorError, match="missing or has been emptied"), DataDir(old).owned():
        pass
    assert {file: file.read_bytes() for file in logs} == logs


def test_stored_responses_of_a_newer_format_are_refused(stored, expected, mock, tmp_path):
    file = unpack_directory(stored / "data.tar.xz", tmp_path) / "responses.sqlite"
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 1000")
    with serving(tmp_path, variables(mock, READING_DAY)) as gateway:
        path = f"/v1/responses/{min(expected['responses'])}"
        response = gateway.get(path, headers=bearer(expected["keys"]["lasting"]))
    assert "has format 1000" in refusal(response, 503)
    with closing(sqlite3.connect(file)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1000,)
