import os
from pathlib import Path

import pytest

from fastproxy.config.validation import validate
from fastproxy.errors import OperatorError
from fastproxy.services.admin.history import list_snapshots
from fastproxy.services.admin.keys import create_key, list_keys
from fastproxy.services.admin.publishing import Origin, publish
from fastproxy.state.board import Board
from fastproxy.state.layout import Directory
from fastproxy.state.store import FORMAT, Store


def publish_principals(store, *names):
    with store.writing() as txn:
        config = validate({"principals": dict.fromkeys(names)}, Path())
        return publish(txn, config, Origin("file", "tests"))


def test_a_newer_format_is_refused(tmp_path):
    with Store(tmp_path) as store, store.writing() as txn:
        txn.set_meta("format", FORMAT + 1)
    with pytest.raises(OperatorError, match="upgrade fastproxy"):
        Store(tmp_path)


def test_a_truncated_store_is_refused_before_it_can_crash_the_process(tmp_path):
    with Store(tmp_path) as store:
        publish_principals(store, *map(str, range(5000)))
    os.truncate(tmp_path / "data.mdb", 3 * 4096)
    with pytest.raises(OperatorError, match="truncated"):
        Store(tmp_path)


def test_only_a_change_makes_a_version(tmp_path):
    with Store(tmp_path) as store:
        versions = [publish_principals(store, name).version for name in "aab"]
    assert versions == [1, 1, 2]


def test_a_deleted_principals_keys_stay_dead_when_the_name_returns(tmp_path):
    with Store(tmp_path) as store:
        publish_principals(store, "stays", "goes")
        with store.writing() as txn:
            create_key(txn, "stays", None)
            create_key(txn, "goes", None)
        publish_principals(store, "stays")
        publish_principals(store, "stays", "goes")
        with store.reading() as txn:
            revoked = {key["principal"]: key["revoked"] is not None for key in list_keys(txn)}
    assert revoked == {"stays": False, "goes": True}


def test_a_board_row_is_the_same_for_every_process_and_snapshot(tmp_path):
    board = Board.create(tmp_path / "board", 2)
    if not (child := os.fork()):
        board.cooldown_until[board.cooldown_row("a", version=1)] = 12.5
        os._exit(0)
    os.waitpid(child, 0)
    assert board.cooldown_until[board.cooldown_row("a", version=2)] == 12.5
    assert board.cooldown_until[board.cooldown_row("b", version=2)] == 0


def test_names_that_come_and_go_never_push_out_one_that_stays():
    directory = Directory(memoryview(bytearray(8 * (3 * 128 + 1))).cast("q"))
    kept, _ = directory.claim("kept", 1)
    for version in range(2, 1000):
        assert directory.claim(f"pod-{version}", version)[0] != kept
        assert directory.claim("kept", version) == (kept, False)


def test_the_oldest_version_kept_claims_no_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("fastproxy.state.store.SNAPSHOTS_KEPT", 2)
    with Store(tmp_path) as store:
        for name in "abc":
            publish_principals(store, name)
        with store.reading() as txn:
            kept = list_snapshots(txn, 10)["snapshots"]
    assert [len(each["changes"]) for each in kept] == [2, 0]
