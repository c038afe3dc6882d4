"""The Stats API."""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from itertools import chain, islice
from typing import Annotated, Any, Literal, TypeVar

import orjson
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from fastproxy.config.schema import Project
from fastproxy.control.context import Control, CurrentControl
from fastproxy.control.roles import allow, confined, current_actor
from fastproxy.errors import Refusal
from fastproxy.services.times import parse_range
from fastproxy.services.usage import reports, statistics
from fastproxy.services.usage.budgets import BudgetReport
from fastproxy.services.usage.recent import recent
from fastproxy.services.usage.shadows import compare_shadows
from fastproxy.state.counters import RESULTS, SHADOWS_DROPPED
from fastproxy.state.end_users import DAILY
from fastproxy.state.ledger.bill import Bill, Top
from fastproxy.state.ledger.blocks import count_between, newest_rows, page_of_rows
from fastproxy.state.ledger.database import BILL_AMOUNTS, reading
from fastproxy.state.ledger.tallies import HOUR
from fastproxy.state.row import Row

MAX_JSON_ROWS = 10_000
_DEFAULT_ROWS = 100
_CSV_PAGE_ROWS = 5000
_ALL = 2**53
_SORTS = {name + "_usd" * ("cost" in name): name for name in BILL_AMOUNTS}
_END_USERS_LISTED = 20
_READERS = allow("viewer", team_admins=True)

Answer = TypeVar("Answer")


async def _refuse_repeats(request: Request) -> None:
    """Refuses repeated parameters: a bill for `model=a&model=b` would silently cover only b."""
    for name in request.query_params:
        if len(request.query_params.getlist(name)) > 1:
            raise Refusal(400, "invalid_field", f"{name}: give it only once", param=name)


router = APIRouter(prefix="/api/stats", tags=["stats"], dependencies=[Depends(_refuse_repeats)])


class Filters(BaseModel):
    """An empty value selects the requests that have none."""

    model_config = ConfigDict(extra="forbid")

    since: str | None = Field(None, alias="from")
    until: str | None = Field(None, alias="to")
    principal: str | None = None
    project: str | None = None
    model: str | None = None
    provider: str | None = None
    tag: str | None = None

    def values(self) -> dict[str, str]:
        options = {"since", "until", "limit", "format", "group_by", "sort", "order"}
        given = ((name, value) for name, value in self if value is not None and name not in options)
        return confined({name: str(value) for name, value in given})

    def times(self, control: Control) -> tuple[float, float]:
        return parse_range(self.since, self.until, control.calendar.zone, time.time())

    def selection(self, control: Control) -> statistics.Selection:
        start, end = self.times(control)
        return statistics.Selection(
            int(start // HOUR * HOUR), int(-(-end // HOUR) * HOUR), self.values()
        )


class RowFilters(Filters):
    id: str | None = None
    result: str | None = Field(None, pattern=f"^({'|'.join(RESULTS)})$")
    status: int | None = None
    error: str | None = None
    requested_model: str | None = None
    route: str | None = None
    task_type: str | None = None
    session: str | None = None
    tool: str | None = None
    key_id: str | None = None
    end_user: str | None = None
    retried: Literal["true"] | None = None
    tried_model: str | None = None
    tried_provider: str | None = None
    limit: int | None = Field(None, ge=1, le=2**53)
    format: Literal["json", "csv"] = "json"


class BillFilters(Filters):
    end_user: str | None = None
    key_id: str | None = None
    group_by: str = "day"
    sort: str | None = Field(None, pattern=f"^({'|'.join(_SORTS)})$")
    order: Literal["desc", "asc"] = "desc"
    limit: int | None = Field(None, ge=1, le=MAX_JSON_ROWS)
    format: Literal["json", "csv"] = "json"

    def top(self) -> Top | None:
        if self.sort is None and self.limit is None:
            return None
        return Top(_SORTS[self.sort or "cost_usd"], self.order == "desc", self.limit or _ALL)


class Window(BaseModel):
    model_config = ConfigDict(extra="forbid")

    minutes: int = Field(5, ge=1, le=60)


Selected = Annotated[Filters, Query()]


@router.get("/requests", openapi_extra=_READERS)
async def requests(filters: Annotated[RowFilters, Query()], control: CurrentControl) -> Response:
    """Raw rows, newest first. As CSV there is no limit unless one is given."""
    (start, end), values = filters.times(control), filters.values()
    if filters.format == "csv":
        # Once the download has begun, an unreadable ledger could pass for an empty one.
        await _ask(control, lambda ledger: next(newest_rows(ledger, {}, start, end), None))
        return _csv(_export(control, values, filters.limit, start, end), "requests.csv")
    limit = filters.limit or _DEFAULT_ROWS
    if limit > MAX_JSON_ROWS:
        message = f"limit: at most {MAX_JSON_ROWS} rows fit in JSON; use format=csv"
        raise Refusal(400, "invalid_field", message, param="limit")

    def page(ledger: sqlite3.Connection) -> bytes:
        rows = islice(newest_rows(ledger, values, start, end), limit)
        return orjson.dumps({"requests": [reports.describe_row(row) for row in rows]})

    return Response(await _ask(control, page), media_type="application/json")


@router.get("/usage", openapi_extra=_READERS)
async def usage(filters: Annotated[BillFilters, Query()], control: CurrentControl) -> Response:
    """The bill: exact totals for whole days, by any mix of the day and the filters."""
    by, bounds = reports.parse_grouping(filters.group_by), (filters.since, filters.until)
    report = await _ask_totals(
        control,
        reports.bill,
        by,
        filters.values(),
        bounds,
        control.calendar.zone,
        time.time(),
        filters.top(),
    )
    if filters.format == "csv":
        return _csv([reports.bill_as_csv(report)], "usage.csv")
    return _json(report)


@router.get("/overview", openapi_extra=_READERS)
async def overview(filters: Selected, control: CurrentControl) -> Response:
    """Headline figures. `budget_pressure` is the share spent of the gateway's fullest budget."""
    now = time.time()
    periods = control.calendar.periods(now)
    answer = await _ask_totals(control, statistics.overview, filters.selection(control), periods)
    per_minute = await _ask(control, count_between, filters.values(), now - 60, now + 60)
    if control.member is not None and not filters.values():
        others = await asyncio.to_thread(control.member.others)
        per_minute += sum(node["requests_per_minute"] for node in others.values())
    used = control.current and control.current.payers.used_share(current_actor().project)
    return _json(answer | {"requests_per_minute": per_minute, "budget_pressure": used or 0.0})


@router.get("/budgets", openapi_extra=_READERS)
async def budgets(control: CurrentControl) -> Response:
    """Every budget with its spend. Of a principal's end users, the 20 who have spent most."""
    if (compiled := control.current) is None:
        return _json({"budgets": []})
    payers, report = compiled.payers, BudgetReport(compiled.payers.calendar, time.time())

    project, scope = current_actor().project, confined({})
    principals = {
        n: p for n, p in compiled.config.principals.items() if project in (None, p.project)
    }
    owners = {("project", project), *(("principal", name) for name in principals)}

    def listing(ledger: sqlite3.Connection) -> list[dict[str, Any]]:
        listed = [
            report.of_cap(*each) for each in payers.caps() if project is None or each[:2] in owners
        ]
        (day, month), top = report.periods, Top("cost", True, _END_USERS_LISTED)
        for principal, written in principals.items():
            if written.end_users and (policy := payers[principal].end_users) and policy.caps:
                bills = (
                    Bill(ledger, day if each == DAILY else month, day) for each, _ in policy.caps
                )
                lines = (
                    bill.lines(["end_user"], scope | {"principal": principal}, top)
                    for bill in bills
                )
                names = dict.fromkeys(filter(None, (line["end_user"] for line in chain(*lines))))
                for name in names or [None]:
                    listed += report.of_end_user(policy, name)
        return listed

    return _json({"budgets": await _ask_totals(control, listing)})


@router.get("/shadow", openapi_extra=allow("viewer"))
async def shadow(filters: Selected, control: CurrentControl) -> Response:
    """Shadow requests beside their originals. `dropped` counts since the gateway started."""
    answer = await _ask(control, compare_shadows, filters.values(), *filters.times(control))
    dropped = sum(cells[SHADOWS_DROPPED] for cells in control.board.worker_counters)
    return _json(answer | {"dropped": dropped})


@router.get("/budget-series", openapi_extra=_READERS)
async def budget_series(filters: Selected, control: CurrentControl) -> Response:
    """Spend and traffic by the hour."""
    series = await _ask_totals(control, statistics.hourly, filters.selection(control))
    return _json({"series": series} | _budgets(control))


@router.get("/recent", openapi_extra=_READERS)
async def recent_minutes(window: Annotated[Window, Query()], control: CurrentControl) -> Response:
    """The last minutes in 60 steps. If `truncated`, they held more rows than are read."""
    return _json(
        await _ask(control, recent, confined({}), window.minutes, time.time()) | _budgets(control)
    )


def _budgets(control: Control) -> dict[str, Any]:
    """The gateway's, or a team admin's project's."""
    config, project = control.config, current_actor().project
    budget = config.budgets if project is None else config.projects.get(project, Project()).budget
    amounts = budget.model_dump(include={"daily_max_usd", "monthly_max_usd"})
    return amounts | {"timezone": config.budgets.timezone}


def _add_report(name: str, summary: str, report: Callable[..., Any], *arguments: str) -> None:
    @router.get(f"/{name}", name=name, description=summary, openapi_extra=_READERS)
    async def route(filters: Selected, control: CurrentControl) -> Response:
        answer = await _ask_totals(control, report, filters.selection(control), *arguments)
        return _json({name: answer} if isinstance(answer, list) else answer)


_add_report(
    "policy", "A count under each label, and why requests were rejected.", statistics.policy
)
_add_report("latency", "Percentiles, overall and by model and provider.", statistics.latency)
_add_report("quality", "Stop reasons, and errors in clusters.", statistics.quality)
for _key in ("model", "provider", "project", "principal", "tag"):
    _add_report(
        f"{_key}s", f"Requests, cost, rates and percentiles by {_key}.", statistics.breakdown, _key
    )


async def _ask(control: Control, query: Callable[..., Answer], *arguments: Any) -> Answer:
    await control.flusher.catch_up()
    return await asyncio.to_thread(_read, control, query, *arguments)


async def _ask_totals(control: Control, query: Callable[..., Answer], *arguments: Any) -> Answer:
    """Runs a query on the usage totals: in a cluster, on those of all nodes."""
    if (member := control.member) is None:
        return await _ask(control, query, *arguments)

    def from_mirror() -> Answer:
        member.totals.gather(member.is_sharing)
        with reading(control.data_dir.mirror) as mirror:
            return query(mirror, *arguments)

    await control.flusher.catch_up()
    return await asyncio.to_thread(from_mirror)


def _read(control: Control, query: Callable[..., Answer], *arguments: Any) -> Answer:
    with reading(control.data_dir.ledger) as ledger:
        return query(ledger, *arguments)


async def _export(
    control: Control, filters: dict[str, str], limit: int | None, start: float, end: float
) -> AsyncIterator[str]:
    """Yields CSV a page at a time, so that a slow download holds no transaction open."""
    left = limit or 2**53

    def page(ledger: sqlite3.Connection) -> list[Row]:
        return page_of_rows(ledger, filters, start, end, min(left, _CSV_PAGE_ROWS))[:left]

    yield reports.csv_text(reports.ROW_COLUMNS, ())
    while left and (rows := await asyncio.to_thread(_read, control, page)):
        left, end = left - len(rows), rows[-1].time
        records = map(reports.describe_row, rows)
        yield await asyncio.to_thread(reports.csv_text, reports.ROW_COLUMNS, records, header=False)


def _json(answer: Any) -> Response:
    return Response(orjson.dumps(answer), media_type="application/json")


def _csv(pieces: Any, name: str) -> Response:
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(pieces, media_type="text/csv", headers=headers)
