"""The budgets and limits of the people behind one principal."""

import time
from datetime import date
from functools import lru_cache
from hashlib import blake2b
from typing import Final
from urllib.parse import unquote

from fastproxy.config.prices import NANOS_PER_USD
from fastproxy.config.schema import EndUsers
from fastproxy.config.values import MAX_NAME_LENGTH
from fastproxy.dialects.request.body import Body, wrong_type
from fastproxy.errors import Refusal
from fastproxy.offload import LARGE_BYTES
from fastproxy.routing.facts import Headers
from fastproxy.services.budgets.calendar import Calendar
from fastproxy.state.accounts import END_USERS, Account
from fastproxy.state.end_users import DAILY, MONTHLY, NO_ROW, EndUserTable, end_user_key

MOST_OF_A_PRINCIPAL: Final = 1_250_000
"""So that a principal that invents names leaves room in the table for the others."""
_BODY_FIELDS: Final = ("user", "safety_identifier", "metadata")
_DIGEST_BYTES: Final = 8


class EndUserPolicy:
    """What applies to each of one principal's end users."""

    def __init__(
        self,
        principal: str,
        given: EndUsers | None,
        account: Account,
        table: EndUserTable,
        calendar: Calendar,
    ) -> None:
        """Without `given`, only a signed token names an end user."""
        written = given or EndUsers()
        self._reads_body = given is not None
        self.principal = principal
        self.header = written.header.lower() if written.header else None
        self.is_required = written.required
        amounts = (DAILY, written.budget.daily_max_usd), (MONTHLY, written.budget.monthly_max_usd)
        self.caps = [
            (period, round(usd * NANOS_PER_USD)) for period, usd in amounts if usd is not None
        ]
        self.requests_per_minute = written.limits.requests_per_minute
        self.tokens_per_minute = written.limits.tokens_per_minute
        self.concurrent = written.limits.concurrent
        self.has_rates = self.requests_per_minute is not None or self.tokens_per_minute is not None
        self.is_enforced = bool(self.caps) or self.has_rates or self.concurrent is not None
        self.table = table
        self.calendar = calendar
        self.is_monthly = written.budget.monthly_max_usd is not None
        self._counts = account.periods

    def name_in(self, headers: Headers, body: Body | None) -> str | None:
        name = ""
        if self.header is not None and self.header in headers:
            value = headers.get(self.header)
            if value is None:  # The server gives no value for a header that is not ASCII.
                message = f"{self.header} must be ASCII; percent-encode other characters"
                raise Refusal(400, "invalid_header", message)
            name = (unquote(value) if "%" in value else value).strip()
        if not name and body is not None and self._reads_body:
            name = _name_in_body(body)
        return shortened(name) if name else None

    def lacks_a_name(self) -> Refusal:
        place = f"the header {self.header} or " if self.header else ""
        message = f"`{self.principal}` must name an end user, in {place}the field `user`"
        return Refusal(400, "end_user_required", message, param="user")

    def spent(self, name: str) -> tuple[int, int]:
        """Today and this month."""
        row, periods = (
            self.table.find(end_user_key(self.principal, name)),
            self.calendar.periods(time.time()),
        )
        if row == NO_ROW:
            return 0, 0
        return self.table.spent(row, DAILY, periods[0]), self.table.spent(row, MONTHLY, periods[1])

    def remaining(self, name: str) -> int | None:
        """Nano-dollars left in the end user's tightest budget, ignoring holds."""
        spent = self.spent(name)
        return min([nanos - spent[period] for period, nanos in self.caps], default=None)

    def used_percent(self, name: str) -> float | None:
        spent = self.spent(name)
        shares = [spent[period] * 100 / nanos if nanos else 100.0 for period, nanos in self.caps]
        return min(max(shares), 100.0) if shares else None

    def has_room_for(self, row: int, periods: tuple[int, int]) -> bool:
        return (
            self._counts[END_USERS + 1] < MOST_OF_A_PRINCIPAL
            or self._counts[END_USERS] != self._keep_until(periods)
            or self.table.kept_until[row] >= periods[0]
        )

    def add_spend(self, row: int, periods: tuple[int, int], today: int, this_month: int) -> None:
        """Call it under the board's lock, for a row that has been brought up to `periods`."""
        until, counts = self._keep_until(periods), self._counts
        if self.table.kept_until[row] < until:
            counts[END_USERS + 1] = counts[END_USERS + 1] + 1 if counts[END_USERS] == until else 1
            counts[END_USERS] = until
        self.table.add(row, today, this_month, until)

    def _keep_until(self, periods: tuple[int, int]) -> int:
        if not self.caps:
            return 0
        return _last_day_of(periods[1]) if self.is_monthly else periods[0]


def shortened(name: str) -> str:
    """A long name keeps its start, and a digest that still tells it from the others."""
    if len(name) <= MAX_NAME_LENGTH:
        return name
    digest = blake2b(name.encode(), digest_size=_DIGEST_BYTES).hexdigest()
    return f"{name[: MAX_NAME_LENGTH - len(digest) - 1]}~{digest}"


def _name_in_body(body: Body) -> str:
    for field in _BODY_FIELDS:
        if size := body.size_of(field):
            if size > LARGE_BYTES:
                raise wrong_type(field, f"at most {LARGE_BYTES} bytes long")
            value = body.get(field)
            if field == "metadata":
                value = value.get("user_id") if isinstance(value, dict) else None
            if type(value) in (str, int) and (name := str(value).strip()):
                return name
    return ""


@lru_cache(maxsize=4)
def _last_day_of(month: int) -> int:
    return date.fromordinal(month + 31).replace(day=1).toordinal() - 1
