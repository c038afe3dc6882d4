"""The accounts, budgets and limits that apply to each caller."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from fastproxy.config.prices import NANOS_PER_USD
from fastproxy.config.schema import Budget, CallerLimits, Config, Principal, Project
from fastproxy.services.budgets.calendar import Calendar
from fastproxy.services.budgets.end_users import EndUserPolicy
from fastproxy.state.accounts import DAY, MONTH, Account, RateWindow
from fastproxy.state.board import Board
from fastproxy.state.leases import Lease

GATEWAY: Final = "the gateway"
_BUDGETS = {"daily_max_usd": DAY, "monthly_max_usd": MONTH}
_RATES: Final = ("requests_per_minute", "tokens_per_minute")


def account_name(kind: str, name: str) -> str:
    return f"the {kind} `{name}`"


@dataclass(frozen=True)
class Cap:
    """One budget: an amount that one owner may spend each day or each month."""

    owner: str
    account: Account
    period: int
    nanos: int
    lease: Lease | None
    """Set in a cluster."""

    def spent(self, periods: tuple[int, int]) -> int:
        number = periods[self.period == MONTH]
        own = self.account.spent_in(self.period, number)
        return own if self.lease is None else own + self.lease.elsewhere(number)

    def describe(self) -> str:
        return f"the {'daily' if self.period == DAY else 'monthly'} budget of {self.owner}"


@dataclass(frozen=True)
class Rate:
    owner: str
    window: RateWindow
    limit: int
    lease: Lease | None

    def room(self) -> int:
        """The limit, less what other nodes have used."""
        return self.limit if self.lease is None else self.limit - self.lease.elsewhere(0)


@dataclass(frozen=True)
class Concurrency:
    owner: str
    open_requests: "memoryview[int]"
    limit: int


class Payer:
    """One caller's accounts and limits: the gateway's, the principal's and its project's."""

    __slots__ = (
        *("accounts", "calendar", "caps", "concurrency", "is_limited", "leases", "project"),
        *("end_users", "request_rates", "token_rates"),
    )

    def __init__(self, calendar: Calendar, project: str | None) -> None:
        self.calendar = calendar
        self.project = project
        self.accounts: list[Account] = []
        """Spend is always counted, so a budget added during the day includes earlier spend."""
        self.caps: list[Cap] = []
        self.request_rates: list[Rate] = []
        self.token_rates: list[Rate] = []
        self.concurrency: list[Concurrency] = []
        self.leases: list[Lease] = []
        self.is_limited = False
        self.end_users: EndUserPolicy | None = None

    def used_percent(self, with_gateway: bool = False, end_user: str | None = None) -> float | None:
        """The percentage spent of the fullest budget; None if there is no budget."""
        periods = self.calendar.periods(time.time())
        caps = [cap for cap in self.caps if with_gateway or cap.owner != GATEWAY]
        shares = [cap.spent(periods) * 100 / cap.nanos if cap.nanos else 100.0 for cap in caps]
        if end_user is not None and self.end_users is not None and self.end_users.caps:
            shares.append(self.end_users.used_percent(end_user) or 0.0)
        return min(max(shares), 100.0) if shares else None

    def remaining(self, end_user: str | None = None) -> int | None:
        """Nano-dollars left in the tightest budget, ignoring holds; None if there is no budget."""
        periods = self.calendar.periods(time.time())
        amounts = [cap.nanos - cap.spent(periods) for cap in self.caps]
        if end_user is not None and self.end_users is not None and self.end_users.caps:
            amounts.append(self.end_users.remaining(end_user) or 0)
        return min(amounts, default=None)


class Payers(dict[str | None, Payer]):
    """Each principal's `Payer`, made when first needed. Board rows are claimed up front."""

    def __init__(self, config: Config, version: int, board: Board) -> None:
        self.calendar = Calendar(config.budgets.timezone)
        self._config = config
        self._board = board
        owners: dict[str, Principal | Project] = {
            **{account_name("principal", name): each for name, each in config.principals.items()},
            **{account_name("project", name): each for name, each in config.projects.items()},
        }
        self._written: dict[str, tuple[Budget, CallerLimits]]
        self._written = {GATEWAY: (config.budgets, CallerLimits())} | {
            name: (each.budget, each.limits) for name, each in owners.items()
        }
        self._amounts = {
            (owner, field): amount
            for owner, (budget, limits) in self._written.items()
            for field, amount in (*vars(budget).items(), *vars(limits).items())
            if amount is not None and (field in _BUDGETS or field in _RATES)
        }
        with board.claiming():
            self._rows = {name: board.account_row(name, version) for name in self._written}
            self._rate_rows = {
                key: board.rate_row(" ".join(key), version)
                for key in self._amounts
                if key[1] in _RATES
            }
            leased = self._amounts if board.membership.nodes[0] else ()
            self._lease_rows = {key: board.lease_row(" ".join(key), version) for key in leased}

    def leased(self) -> Iterator[tuple[str, int, Cap | Rate]]:
        """Each budget and rate, with its lease's name and row."""
        for key, row in self._lease_rows.items():
            yield " ".join(key), row, self._limit(*key)

    def caps(self) -> Iterator[tuple[str, str | None, Cap]]:
        """Every budget but the end users', with its owner's kind and name."""
        for owner, field in self._amounts:
            if field in _BUDGETS and isinstance(cap := self._limit(owner, field), Cap):
                kind, _, name = owner.removeprefix("the ").partition(" ")
                yield kind, name[1:-1] or None, cap

    def used_share(self, project: str | None) -> float | None:
        """Of a project's fullest budget, or without a project the gateway's."""
        owner = GATEWAY if project is None else account_name("project", project)
        periods, shares = self.calendar.periods(time.time()), []
        for field in _BUDGETS:
            if (owner, field) in self._amounts and isinstance(
                cap := self._limit(owner, field), Cap
            ):
                shares.append(min(cap.spent(periods) / cap.nanos, 1.0) if cap.nanos else 1.0)
        return max(shares, default=None)

    def account_of(self, principal: str | None) -> Account:
        """Without a principal, the gateway's."""
        owner = account_name("principal", principal) if principal else GATEWAY
        return self._board.account(self._rows[owner])

    def __missing__(self, name: str | None) -> Payer:
        principal = self._config.principals[name] if name else None
        payer = self[name] = Payer(self.calendar, principal.project if principal else None)
        self._add(payer, GATEWAY)
        if name:
            self._add(payer, account_name("principal", name))
        if payer.project:
            self._add(payer, account_name("project", payer.project))
        payer.is_limited = bool(payer.request_rates or payer.token_rates or payer.concurrency)
        oidc = self._config.oidc
        signs_on = oidc is not None and name in oidc.groups.values()
        if name and principal is not None and (principal.end_users is not None or signs_on):
            account, table = self.account_of(name), self._board.end_users
            payer.end_users = EndUserPolicy(
                name, principal.end_users, account, table, self.calendar
            )
        return payer

    def _add(self, payer: Payer, owner: str) -> None:
        account = self._board.account(self._rows[owner])
        payer.accounts.append(account)
        for field in (*_BUDGETS, *_RATES):
            if (owner, field) not in self._amounts:
                continue
            limit = self._limit(owner, field)
            if isinstance(limit, Cap):
                payer.caps.append(limit)
            else:
                (payer.request_rates, payer.token_rates)[_RATES.index(field)].append(limit)
            if limit.lease is not None:
                payer.leases.append(limit.lease)
        if (most := self._written[owner][1].concurrent) is not None:
            payer.concurrency.append(Concurrency(owner, account.open_requests, most))

    def _limit(self, owner: str, field: str) -> Cap | Rate:
        board, amount = self._board, self._amounts[owner, field]
        row = self._lease_rows.get((owner, field))
        lease = None if row is None else board.lease(row)
        if field in _RATES:
            return Rate(owner, board.rate_window(self._rate_rows[owner, field]), amount, lease)
        account = board.account(self._rows[owner])
        return Cap(owner, account, _BUDGETS[field], round(amount * NANOS_PER_USD), lease)
