"""The accounts, budgets and limits that stand over each caller."""

import time
from dataclasses import dataclass

from fastproxy.config.prices import NANOS_PER_USD
from fastproxy.config.schema import Budget, Config, Principal, Project
from fastproxy.services.calendar import Calendar
from fastproxy.state.accounts import DAY, MONTH, Account, RateWindow
from fastproxy.state.board import Board

GATEWAY = "the gateway"


def account_name(kind: str, name: str) -> str:
    return f"the {kind} `{name}`"


@dataclass(frozen=True, slots=True)
class Cap:
    """One budget: so much, for one owner, in each day or each month."""

    owner: str
    account: Account
    period: int
    nanos: int

    def spent(self, periods: tuple[int, int]) -> int:
        return self.account.spent_in(self.period, periods[self.period == MONTH])

    def describe(self) -> str:
        return f"the {'daily' if self.period == DAY else 'monthly'} budget of {self.owner}"


@dataclass(frozen=True, slots=True)
class Rate:
    owner: str
    window: RateWindow
    limit: int


@dataclass(frozen=True, slots=True)
class Concurrency:
    owner: str
    open_requests: "memoryview[int]"
    limit: int


class Payer:
    """Everything is a list, of the gateway's, the principal's and its project's."""

    __slots__ = (
        *("accounts", "calendar", "caps", "concurrency", "is_limited", "project"),
        *("request_rates", "token_rates"),
    )

    def __init__(self, calendar: Calendar, project: str | None) -> None:
        self.calendar = calendar
        self.project = project
        self.accounts: list[Account] = []
        """Spend is counted without a budget too, so that one added at noon knows the morning."""
        self.caps: list[Cap] = []
        self.request_rates: list[Rate] = []
        self.token_rates: list[Rate] = []
        self.concurrency: list[Concurrency] = []
        self.is_limited = False

    def used_percent(self, with_gateway: bool = False) -> float | None:
        """Of the fullest budget; None if there is none."""
        periods = self.calendar.periods(time.time())
        caps = [cap for cap in self.caps if with_gateway or cap.owner != GATEWAY]
        shares = (cap.spent(periods) * 100 / cap.nanos if cap.nanos else 100 for cap in caps)
        return min(max(shares), 100) if caps else None

    def remaining(self) -> int | None:
        """Nano-dollars left in the emptiest budget, holds aside; None if there is none."""
        periods = self.calendar.periods(time.time())
        return min((cap.nanos - cap.spent(periods) for cap in self.caps), default=None)


class Payers(dict[str | None, Payer]):
    """By principal. Board rows are claimed up front, and a `Payer` is made when first needed."""

    def __init__(self, config: Config, version: int, board: Board) -> None:
        self.calendar = Calendar(config.budgets.timezone)
        self._config = config
        self._board = board
        owners: dict[str, Principal | Project] = {
            **{account_name("principal", name): each for name, each in config.principals.items()},
            **{account_name("project", name): each for name, each in config.projects.items()},
        }
        with board.claiming():
            self._rows = {name: board.account_row(name, version) for name in (GATEWAY, *owners)}
            self._rate_rows = {
                (name, field): board.rate_row(f"{name} {field}", version)
                for name, owner in owners.items()
                for field in ("requests_per_minute", "tokens_per_minute")
                if getattr(owner.limits, field) is not None
            }

    def __missing__(self, name: str | None) -> Payer:
        config = self._config
        principal = config.principals[name] if name else None
        payer = self[name] = Payer(self.calendar, principal.project if principal else None)
        self._add_budget(payer, GATEWAY, config.budgets)
        if name and principal:
            self._add(payer, account_name("principal", name), principal)
        if payer.project:
            self._add(payer, account_name("project", payer.project), config.projects[payer.project])
        return payer

    def _add_budget(self, payer: Payer, owner: str, budget: Budget) -> Account:
        account = self._board.account(self._rows[owner])
        payer.accounts.append(account)
        for period, usd in ((DAY, budget.daily_max_usd), (MONTH, budget.monthly_max_usd)):
            if usd is not None:
                payer.caps.append(Cap(owner, account, period, round(usd * NANOS_PER_USD)))
        return account

    def _add(self, payer: Payer, owner: str, written: Principal | Project) -> None:
        account = self._add_budget(payer, owner, written.budget)
        for field, rates in (
            ("requests_per_minute", payer.request_rates),
            ("tokens_per_minute", payer.token_rates),
        ):
            if (limit := getattr(written.limits, field)) is not None:
                rates.append(
                    Rate(owner, self._board.rate_window(self._rate_rows[owner, field]), limit)
                )
        if written.limits.concurrent is not None:
            payer.concurrency.append(
                Concurrency(owner, account.open_requests, written.limits.concurrent)
            )
        payer.is_limited = bool(payer.request_rates or payer.token_rates or payer.concurrency)
