"""Reading the bill by any of its columns, keys and end users included."""

import sqlite3
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastproxy.state.ledger.callers import DAYS, KEYS, MONTHS, OF_A_MONTH, SOMEBODY, month_of
from fastproxy.state.ledger.database import BILL_AMOUNTS, CALLERS, matching
from fastproxy.state.ledger.tallies import read_bill

Line = dict[str, Any]

_FEW = 1000


class Top(NamedTuple):
    """The lines that are wanted: so many at most, by one amount."""

    amount: str
    is_descending: bool
    limit: int


class Bill:
    """The bill from one day to another. What names no key or end user is under ""."""

    def __init__(self, connection: sqlite3.Connection, first_day: int, last_day: int) -> None:
        self._connection = connection
        self._days = first_day, last_day

    def total(self, filters: dict[str, str]) -> Line:
        lines = self.lines([], filters)
        return {name: sum(line[name] for line in lines) for name in BILL_AMOUNTS}

    def lines(
        self, by: Sequence[str], filters: dict[str, str], top: Top | None = None
    ) -> list[Line]:
        """With `top`, it may leave out end users who are not among those wanted."""
        finest = next((name for name in CALLERS if name in by or name in filters), None)
        if finest is None:
            return read_bill(self._connection, by, filters, *self._days)
        named = []
        if filters.get(finest) != "":
            is_end_user = finest == "end_user"
            named = (
                self._end_users(by, filters, top)
                if is_end_user
                else self._keys(by, filters, finest)
            )
        return named if filters.get(finest) else named + self._unnamed(finest, by, filters)

    def _unnamed(self, column: str, by: Sequence[str], filters: dict[str, str]) -> list[Line]:
        """By subtraction, which also holds for days from before the ledger had this column."""
        by = [name for name in by if name != column]
        filters = {name: value for name, value in filters.items() if name != column}
        lines = {tuple(line[name] for name in by): line for line in self.lines(by, filters)}
        for named in self._keys(by, filters, column):
            if line := lines.get(tuple(named[name] for name in by)):
                line.update({name: line[name] - named[name] for name in BILL_AMOUNTS})
        return [line | {column: ""} for line in lines.values() if any(map(line.get, BILL_AMOUNTS))]

    def _keys(self, by: Sequence[str], filters: dict[str, str], having: str) -> list[Line]:
        condition = f"end_user = '{SOMEBODY}'" if having == "end_user" else "key_id != ''"
        return self._summed(
            [f"grouping = '{KEYS}' AND {self._between()} AND {condition}"], by, filters, None
        )

    def _end_users(self, by: Sequence[str], filters: dict[str, str], top: Top | None) -> list[Line]:
        query = "SELECT day FROM subtotals WHERE grouping = ''"
        billed = [day for [day] in self._connection.execute(query)]
        days = [day for day in billed if self._days[0] <= day <= self._days[1]]
        months: set[int] = set()
        if {*by, *filters}.issubset(OF_A_MONTH):
            months = set(map(month_of, days)) - set(map(month_of, set(billed).difference(days)))
        periods = {
            MONTHS: sorted(months),
            DAYS: [day for day in days if month_of(day) not in months],
        }
        sources = [
            f"grouping = '{grouping}' AND period "
            + (f"IN {tuple(each)}" if each[1:] else f"= {each[0]}")
            for grouping, each in periods.items()
            if each
        ]
        return self._summed(sources, by, filters, top) if sources else []

    def _between(self) -> str:
        return f"period BETWEEN {self._days[0]:d} AND {self._days[1]:d}"

    def _summed(
        self, sources: list[str], by: Sequence[str], filters: dict[str, str], top: Top | None
    ) -> list[Line]:
        if top is not None and list(by) == ["end_user"] and top.limit <= _FEW:
            # Summing one amount for all, and the others for the few, is three times as fast.
            order = f"ORDER BY 2 {'DESC' if top.is_descending else 'ASC'} LIMIT {top.limit:d}"
            names = self._select(sources, by, [top.amount], filters, order)
            return [
                self._summed(sources, by, filters | {"end_user": name}, None)[0]
                for name, _ in names
            ]
        order = ""
        if top is not None and by:
            direction = "DESC" if top.is_descending else "ASC"
            order = f"ORDER BY sum({top.amount}) {direction} LIMIT {top.limit:d}"
        lines = self._select(sources, by, BILL_AMOUNTS, filters, order)
        return [dict(zip([*by, *BILL_AMOUNTS], line, strict=True)) for line in lines]

    def _select(
        self,
        sources: list[str],
        by: Sequence[str],
        amounts: Sequence[str],
        filters: dict[str, str],
        order: str,
    ) -> list[tuple[Any, ...]]:
        conditions, values = matching(filters)
        keys = ["period" if name == "day" else name for name in by]
        table = " UNION ALL ".join(
            f"SELECT {', '.join([*keys, *amounts])} FROM caller_bill WHERE {source}{conditions}"
            for source in sources
        )
        columns = ", ".join([*keys, *(f"coalesce(sum({name}), 0)" for name in amounts)])
        # In the order of the primary key, so that one period needs no sorting.
        grouped = ", ".join(sorted(keys, key=lambda name: name != "end_user"))
        query = f"SELECT {columns} FROM ({table}) {grouped and f'GROUP BY {grouped}'} {order}"
        return self._connection.execute(query, values * len(sources)).fetchall()
