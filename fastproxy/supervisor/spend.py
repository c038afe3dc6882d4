"""Putting spend back on the board before any worker serves."""

import sqlite3
import time
from collections import Counter, defaultdict
from datetime import date
from itertools import groupby

from fastproxy.config.schema import Budgets
from fastproxy.services.admin.publishing import stored_document
from fastproxy.services.budgets.calendar import Calendar
from fastproxy.services.budgets.payers import GATEWAY, account_name
from fastproxy.state import counters
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger import intake
from fastproxy.state.ledger.database import reading
from fastproxy.state.ledger.tallies import read_bill
from fastproxy.state.ledger.writer import spooled

_RECENT_DAYS = 8

Costs = dict[int, Counter[str]]
"""For each day, what each account spent."""


def restore_spend(data_dir: DataDir, board: Board) -> None:
    """Restores spend from the ledger. An unreadable one stops the start, or budgets would reset.

    The days are gone through in the order in which the clock showed them. The accounts then stand
    as they did at the stop, whatever the clock shows now.
    """
    budgets = Budgets.model_validate((stored_document(data_dir) or {}).get("budgets"))
    _, this_month = Calendar(budgets.timezone).periods(time.time())
    costs: Costs = defaultdict(Counter)
    with reading(data_dir.ledger) as ledger:
        days = intake.days_in_order(ledger) + _add_spool(costs, ledger, data_dir, board)
        recent = list(dict.fromkeys(reversed(days)))[:_RECENT_DAYS]
        for month in {this_month, *map(_month_of, recent)}:
            _add_bill(costs, ledger, month)
    counted: set[int] = set()
    with board.claiming():
        owners = set().union(*costs.values())
        accounts = {owner: board.account(board.account_row(owner, 1)) for owner in owners}
        for day, _ in groupby(days):
            month = _month_of(day)
            for owner, cost in costs[day].items():
                accounts[owner].restore(day, month, 0 if day in counted else cost)
            counted.add(day)


def _add_spool(
    costs: Costs, ledger: sqlite3.Connection, data_dir: DataDir, board: Board
) -> list[int]:
    """Returns the days of the spool's rows, and tells control how many rows to expect."""
    days: list[int] = []
    expected, damaged_before = intake.counts(ledger)
    for read in spooled(ledger, data_dir.spool):
        expected += len(read.rows) + read.damaged
        days += intake.days_of(read.rows)
        for row in read.rows:
            if cost := row.cost:
                _add(costs[row.day], row.principal, row.project, cost, cost * row.project_pays)
    cells = board.worker_counters[0]
    cells[counters.ROWS_SPOOLED], cells[counters.ROWS_DAMAGED_BEFORE] = expected, damaged_before
    return days


def _add_bill(costs: Costs, ledger: sqlite3.Connection, month: int) -> None:
    by, last_day = ("day", "principal", "project"), _month_of(month + 31) - 1
    for line in read_bill(ledger, by, {}, month, last_day):
        amounts = line["cost"], line["project_cost"]
        _add(costs[line["day"]], line["principal"], line["project"], *amounts)


def _add(
    costs: Counter[str], principal: str | None, project: str | None, cost: int, project_cost: int
) -> None:
    costs[GATEWAY] += cost
    if principal:
        costs[account_name("principal", principal)] += cost
    # Callers can name any number of projects, which would crowd real accounts off the board.
    if project and project_cost:
        costs[account_name("project", project)] += project_cost


def _month_of(day: int) -> int:
    return date.fromordinal(day).replace(day=1).toordinal()
