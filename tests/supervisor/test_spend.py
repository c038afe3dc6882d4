import time

from fastproxy.services.budgets.calendar import Calendar
from fastproxy.services.budgets.payers import GATEWAY, account_name
from fastproxy.state import board as boards
from fastproxy.state.accounts import DAY, MONTH
from fastproxy.state.datadir import DataDir
from fastproxy.state.row import Row
from fastproxy.state.spool import SpoolWriter
from fastproxy.state.store import Store
from fastproxy.supervisor.spend import restore_spend

NOW = 1_900_000_000  # The 17th of a month.
TODAY, FIRST = Calendar("UTC").periods(NOW)


def test_spend_is_restored_by_period_whatever_projects_callers_named(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW)
    monkeypatch.setattr(boards, "_ACCOUNT_ROWS", 8)
    data_dir = DataDir(tmp_path)
    with Store(data_dir.store):
        spool = SpoolWriter(data_dir.spool)

    def spend(day, principal, project, cost, project_pays):
        row = Row("id", NOW, day, 1, "/x", principal, None, project, 200, "allowed", None, 1)
        row.cost, row.project_pays = cost, project_pays
        assert spool.append_all([row])

    for day, cost in ((FIRST - 1, 90_000), (FIRST, 4000), (TODAY, 500)):
        spend(day, "ann", "docs", cost, project_pays=True)
    for project in ("docs", *(f"label{n}" for n in range(99))):
        spend(TODAY, "bob", project, 1, project_pays=False)
    spool.close()

    board = boards.Board.create(data_dir.board, 2)
    restore_spend(data_dir, board)

    def spent(owner):
        account = board.account(board.account_row(owner, 1))
        return account.spent_in(DAY, TODAY), account.spent_in(MONTH, FIRST)

    assert spent(GATEWAY) == (600, 4600)
    assert spent(account_name("principal", "bob")) == (100, 100)
    assert spent(account_name("project", "docs")) == (500, 4500)
