import json
import sqlite3
from contextlib import closing
from pathlib import Path

from bench import end_users
from fastproxy.state.datadir import DataDir


def test_a_tiny_run_passes_its_own_checks(tmp_path: Path) -> None:
    saved = tmp_path / "figures.json"
    end_users.main(end_users=400, rows=1500, repeats=1, keep=tmp_path, json=saved)

    figures = json.loads(saved.read_text())
    assert len(figures["requests"]) == 4
    assert list(figures["bill"]) == ["today", "7 days", "this month"]
    with closing(sqlite3.connect(DataDir(tmp_path / "data").ledger)) as ledger:
        query = "SELECT count(DISTINCT end_user), sum(requests) FROM caller_bill WHERE grouping = ?"
        for grouping in ("days", "months"):
            assert ledger.execute(query, [grouping]).fetchone() == (400, 1500)
