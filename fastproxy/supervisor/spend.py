"""Putting this month's spend back on the board before any worker serves."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack

from fastproxy.config.schema import Budgets
from fastproxy.services.admin.publishing import stored_document
from fastproxy.services.budgets.calendar import Calendar
from fastproxy.services.budgets.payers import GATEWAY, account_name
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger.database import reading
from fastproxy.state.ledger.tallies import read_bill
from fastproxy.state.ledger.writer import spooled_rows


def restore_spend(data_dir: DataDir, board: Board) -> None:
    """Restores spend from the ledger. An unreadable one stops the start, or budgets would reset."""
    budgets = Budgets.model_validate((stored_document(data_dir) or {}).get("budgets"))
    today, month = Calendar(budgets.timezone).periods(time.time())
    daily, monthly = Counter[str](), Counter[str]()
    for day, principal, project, cost, project_cost in _costs_since(data_dir, month):
        costs = {GATEWAY: cost}
        if principal:
            costs[account_name("principal", principal)] = cost
        # Callers can name any number of projects, which would crowd real accounts off the board.
        if project and project_cost:
            costs[account_name("project", project)] = project_cost
        monthly.update(costs)
        if day >= today:
            daily.update(costs)
    with board.claiming():
        for owner, spent in monthly.items():
            board.account(board.account_row(owner, 1)).restore(today, month, daily[owner], spent)


def _costs_since(
    data_dir: DataDir, first_day: int
) -> Iterator[tuple[int, str | None, str | None, int, int]]:
    with ExitStack() as stack:
        ledger = stack.enter_context(reading(data_dir.ledger)) if data_dir.ledger.exists() else None
        by = ("day", "principal", "project")
        for line in read_bill(ledger, by, {}, first_day, 2**31) if ledger else ():
            yield (
                line["day"],
                line["principal"],
                line["project"],
                line["cost"],
                line["project_cost"],
            )
        for row in spooled_rows(ledger, data_dir.spool):
            if row.cost and row.day >= first_day:
                yield row.day, row.principal, row.project, row.cost, row.cost * row.project_pays
