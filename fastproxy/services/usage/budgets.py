"""Budgets as people see them: what is spent, and when each will run out."""

from datetime import date, datetime, time
from typing import Any

from fastproxy.config.prices import NANOS_PER_USD
from fastproxy.config.schema import Config
from fastproxy.services.budgets.calendar import Calendar
from fastproxy.services.budgets.end_users import EndUserPolicy
from fastproxy.services.budgets.payers import GATEWAY, Cap, Payers, account_name
from fastproxy.services.times import timestamp
from fastproxy.state.accounts import DAY, MONTH
from fastproxy.state.board import Board
from fastproxy.state.end_users import DAILY, MONTHLY, NO_ROW, end_user_key

Record = dict[str, Any]


class BudgetReport:
    def __init__(self, calendar: Calendar, now: float) -> None:
        self._now = now
        self.periods = day, month = calendar.periods(now)
        next_month = date.fromordinal(month + 31).replace(day=1).toordinal()

        def midnight(ordinal: int) -> float:
            return datetime.combine(date.fromordinal(ordinal), time(), calendar.zone).timestamp()

        self._spans = {
            "daily": (midnight(day), midnight(day + 1)),
            "monthly": (midnight(month), midnight(next_month)),
        }

    def of_cap(self, kind: str, name: str | None, cap: Cap) -> Record:
        period = "daily" if cap.period == DAY else "monthly"
        return {"kind": kind, "name": name} | self._figures(
            period, cap.nanos, cap.spent(self.periods)
        )

    def of_end_user(self, policy: EndUserPolicy, name: str | None) -> list[Record]:
        """Without a name: the budget that each end user has before any spend."""
        spent = policy.spent(name) if name else (0, 0)
        return [
            {"kind": "end_user", "name": name, "principal": policy.principal}
            | self._figures("daily" if period == DAILY else "monthly", nanos, spent[period])
            for period, nanos in policy.caps
        ]

    def _figures(self, period: str, nanos: int, spent: int) -> Record:
        start, end = self._spans[period]
        runs_out = start + (self._now - start) * nanos / spent if spent else end
        runs_out = self._now if spent >= nanos else runs_out
        return {
            "period": period,
            "max_usd": nanos / NANOS_PER_USD,
            "spent_usd": spent / NANOS_PER_USD,
            "remaining_usd": max(nanos - spent, 0) / NANOS_PER_USD,
            "used_ratio": round(spent / nanos, 6) if nanos else 1.0,
            "resets_at": timestamp(end),
            "runs_out_at": timestamp(int(runs_out)) if runs_out < end else None,
        }


def own_usage(
    config: Config,
    payers: Payers,
    board: Board,
    principal: str | None,
    end_user: str | None,
    now: float,
) -> Record:
    """The answer of /v1/usage: the end user's spend if one is named, and else the principal's."""
    payer, report = payers[principal], BudgetReport(payers.calendar, now)
    owners: dict[str, tuple[str, str | None]] = {}
    limits = []
    if principal is not None:
        written = config.principals[principal]
        owners[account_name("principal", principal)] = "principal", principal
        limits.append(("principal", principal, written.limits))
        if written.project:
            owners[account_name("project", written.project)] = "project", written.project
            limits.append(("project", written.project, config.projects[written.project].limits))
        if written.end_users is not None and end_user is not None:
            limits.insert(0, ("end_user", end_user, written.end_users.limits))
    else:
        owners[GATEWAY] = "gateway", None
    budgets = [report.of_cap(*owners[cap.owner], cap) for cap in payer.caps if cap.owner in owners]
    if payer.end_users is not None and end_user is not None:
        spent = payer.end_users.spent(end_user)
        budgets[:0] = report.of_end_user(payer.end_users, end_user)
    else:
        spent = _spent_by(principal, payers, board, report.periods)
    return {
        "principal": principal,
        "project": payer.project,
        "end_user": end_user,
        "spent_today_usd": spent[0] / NANOS_PER_USD,
        "spent_month_usd": spent[1] / NANOS_PER_USD,
        "budgets": budgets,
        "limits": [
            {"kind": kind, "name": name} | amounts
            for kind, name, each in limits
            if (amounts := each.model_dump(exclude_none=True))
        ],
    }


def _spent_by(
    principal: str | None, payers: Payers, board: Board, periods: tuple[int, int]
) -> tuple[int, int]:
    account, table = payers.account_of(principal), board.end_users
    today, month = account.spent_in(DAY, periods[0]), account.spent_in(MONTH, periods[1])
    if (
        board.membership.nodes[0]
        and (row := table.find(end_user_key(principal or "", ""))) != NO_ROW
    ):
        today += table.spent_elsewhere(row, DAILY, periods[0])
        month += table.spent_elsewhere(row, MONTHLY, periods[1])
    return today, month
