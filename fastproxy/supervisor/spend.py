"""Putting spend back on the board before any worker serves."""

import sqlite3
import time
from collections import Counter, defaultdict
from itertools import groupby

from fastproxy.config.schema import Budgets, Document, EndUsers
from fastproxy.services.admin.publishing import stored_document
from fastproxy.services.budgets.calendar import Calendar
from fastproxy.services.budgets.end_users import EndUserPolicy
from fastproxy.services.budgets.payers import GATEWAY, account_name
from fastproxy.state import counters
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir
from fastproxy.state.end_users import NO_ROW, end_user_key
from fastproxy.state.ledger import intake
from fastproxy.state.ledger.callers import DAYS, MONTHS, month_of
from fastproxy.state.ledger.database import reading
from fastproxy.state.ledger.tallies import read_bill
from fastproxy.state.ledger.writer import spooled

_RECENT_DAYS = 8

Costs = dict[int, Counter[str]]
"""For each day, what each account spent."""
EndUserCosts = Counter[tuple[int, str, str]]
"""By day, principal and end user."""


def restore_spend(data_dir: DataDir, board: Board) -> None:
    """Restores spend from the ledger. An unreadable one stops the start, or budgets would reset.

    The days are gone through in the order in which the clock showed them. The accounts then stand
    as they did at the stop, whatever the clock shows now.
    """
    document = stored_document(data_dir) or {}
    calendar = Calendar(Budgets.model_validate(document.get("budgets")).timezone)
    today, this_month = calendar.periods(time.time())
    costs: Costs = defaultdict(Counter)
    policies = _end_user_policies(document, board, calendar)
    by_end_user: EndUserCosts = Counter()
    with reading(data_dir.ledger) as ledger:
        days = intake.days_in_order(ledger) + _add_spool(
            costs, by_end_user, ledger, data_dir, board
        )
        recent = list(dict.fromkeys(reversed(days)))[:_RECENT_DAYS]
        for month in {this_month, *map(month_of, recent)}:
            _add_bill(costs, ledger, month)
        if policies and days:
            # If the last day is long past or still to come, the clock may be wrong now.
            both = [today] if today - 1 <= days[-1] <= today else [days[-1], today]
            _restore_end_users(policies, both, by_end_user, ledger, board)
    counted: set[int] = set()
    with board.claiming():
        owners = set().union(*costs.values())
        accounts = {owner: board.account(board.account_row(owner, 1)) for owner in owners}
        for day, _ in groupby(days):
            month = month_of(day)
            for owner, cost in costs[day].items():
                accounts[owner].restore(day, month, 0 if day in counted else cost)
            counted.add(day)


def _add_spool(
    costs: Costs,
    by_end_user: EndUserCosts,
    ledger: sqlite3.Connection,
    data_dir: DataDir,
    board: Board,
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
                if row.end_user and row.principal:
                    by_end_user[row.day, row.principal, row.end_user] += cost
    cells = board.worker_counters[0]
    cells[counters.ROWS_SPOOLED], cells[counters.ROWS_DAMAGED_BEFORE] = expected, damaged_before
    return days


def _add_bill(costs: Costs, ledger: sqlite3.Connection, month: int) -> None:
    by, last_day = ("day", "principal", "project"), month_of(month + 31) - 1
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


def _end_user_policies(
    document: Document, board: Board, calendar: Calendar
) -> dict[str, EndUserPolicy]:
    policies, signed_on = {}, set(document.get("oidc", {}).get("groups", {}).values())
    with board.claiming():
        for name, principal in document.get("principals", {}).items():
            if "end_users" in principal or name in signed_on:
                account = board.account(board.account_row(account_name("principal", name), 1))
                written = EndUsers.model_validate(principal.get("end_users"))
                policies[name] = EndUserPolicy(name, written, account, board.end_users, calendar)
    return policies


def _restore_end_users(
    policies: dict[str, EndUserPolicy],
    days: list[int],
    spooled: EndUserCosts,
    ledger: sqlite3.Connection,
    board: Board,
) -> None:
    def add(principal: str, name: str, periods: tuple[int, int], today: int, month: int) -> None:
        if policy := policies.get(principal):
            row = board.end_users.claim(end_user_key(principal, name), periods, 0)
            if row != NO_ROW and (today or policy.is_monthly):
                policy.add_spend(row, periods, today, month)
            elif row != NO_ROW:
                board.end_users.add(row, 0, month, 0)

    query = """SELECT principal, end_user, cost FROM caller_bill
        WHERE grouping = ? AND period = ? AND cost"""
    months: set[int] = set()
    for day in days:
        month = month_of(day)
        periods = day, month
        for principal, name, cost in ledger.execute(query, [DAYS, day]):
            add(principal, name, periods, cost, 0)
        for principal, name, cost in (
            () if month in months else ledger.execute(query, [MONTHS, month])
        ):
            add(principal, name, periods, 0, cost)
        for (its_day, principal, name), cost in spooled.items():
            in_month = month_of(its_day) == month and month not in months
            add(principal, name, periods, cost * (its_day == day), cost * in_month)
        months.add(month)
