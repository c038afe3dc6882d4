"""Ledger rows and the bill as people see them: dates, dollars and CSV."""

import csv
import io
import sqlite3
from collections.abc import Iterable, Sequence
from datetime import date, datetime, tzinfo
from decimal import Decimal
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import orjson

from fastproxy.config.prices import NANOS_PER_USD
from fastproxy.config.problems import suggestion
from fastproxy.errors import Refusal
from fastproxy.services.times import parse_range, timestamp
from fastproxy.state.ledger.bill import Bill, Top
from fastproxy.state.ledger.database import BILL_AMOUNTS, CALLERS, DIMENSIONS
from fastproxy.state.row import Row

REST = "(the rest)"
_STORED_FIELDS = """
    principal project session tool endpoint requested_model model provider route tag task_type tier
    status result error prompt_tokens completion_tokens cached_tokens cache_write_tokens
    usage_estimated key_id snapshot_version attempts stop_reason cache
"""
_AS_STORED = _STORED_FIELDS.split()
ROW_COLUMNS = [
    "id",
    "time",
    *_AS_STORED,
    "estimated_cost_usd",
    "real_cost_usd",
    "latency_ms",
    "ttft_ms",
    "attempt_trail",
    # Programs may read a CSV by position, so new columns go last.
    "endpoint_address",
    "hedged",
    "hedge_cost_usd",
    "end_user",
    "project_pays",
    "other_charges",
    "hooks",
    "shadow_of",
    "error_message",
    "error_param",
    "retried",
]
_CHARGE_FIELDS = ("model", "provider", *(name for name in BILL_AMOUNTS if "tokens" in name))
_COUNTS = [name for name in BILL_AMOUNTS if "cost" not in name]


def usd(nanos: int | None) -> float | None:
    return None if nanos is None else nanos / NANOS_PER_USD


def describe_row(row: Row) -> dict[str, Any]:
    message, param = row.refusal or (None, None)
    return {
        "id": row.id,
        "time": timestamp(row.time),
        **{name: getattr(row, name) for name in _AS_STORED},
        "estimated_cost_usd": usd(row.estimated_cost),
        "real_cost_usd": usd(row.cost),
        "latency_ms": round(row.latency_ms, 3),
        "ttft_ms": row.ttft_ms and round(row.ttft_ms, 3),
        "attempt_trail": _attempt_trail(row),
        "endpoint_address": row.endpoint_address,
        "hedged": row.hedged,
        "hedge_cost_usd": usd(row.hedge_cost),
        "end_user": row.end_user,
        "shadow_of": row.original and row.original[0],
        "project_pays": row.project_pays,
        "other_charges": [
            dict(zip(_CHARGE_FIELDS, charge, strict=False)) | {"cost_usd": usd(charge[-1])}
            for charge in row.other_charges
        ],
        "hooks": [
            {"hook": hook, "method": method, "outcome": outcome}
            for hook, method, outcome in row.hooks
        ],
        "error_message": message,
        "error_param": param,
        "retried": row.is_retried,
    }


def _attempt_trail(row: Row) -> list[dict[str, Any]]:
    trail: list[tuple[str | None, str | None, int, str | None]] = list(row.failed_attempts)
    if row.attempts > len(trail):
        trail.append((row.model, row.provider, row.status, row.error))
    causes = chain(row.upstream_causes, repeat((None, None)))
    return [
        {
            "model": model,
            "provider": provider,
            "status": status or None,
            "error": error,
            "upstream_code": code,
            "upstream_param": param,
        }
        for (model, provider, status, error), (code, param) in zip(trail, causes, strict=False)
    ]


def parse_grouping(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",") if name.strip()]
    for name in names:
        if name not in (valid := ("day", *DIMENSIONS, *CALLERS)):
            hint = suggestion(name, valid) or f"; use {', '.join(valid)}"
            message = f"can't group by `{name[:40]}`{hint}"
            raise Refusal(400, "invalid_field", message, param="group_by")
    return list(dict.fromkeys(names))


def bill(
    ledger: sqlite3.Connection,
    by: Sequence[str],
    filters: dict[str, str],
    bounds: tuple[str | None, str | None],
    zone: tzinfo,
    now: float,
    top: Top | None = None,
) -> dict[str, Any]:
    """Whole days in `zone`: by default, this month's."""
    since, until = bounds
    start, end = parse_range(since, until, zone, now)
    last = datetime.fromtimestamp(end - 1e-3 if until else max(now, start), zone).date()
    first = datetime.fromtimestamp(start, zone).date() if since else last.replace(day=1)
    whole = Bill(ledger, first.toordinal(), last.toordinal())
    lines, total = whole.lines(by, filters, top), whole.total(filters)
    if top is not None:
        lines.sort(key=itemgetter(top.amount), reverse=top.is_descending)
        del lines[top.limit :]
    rest = {name: total[name] - sum(map(itemgetter(name), lines)) for name in BILL_AMOUNTS}
    return {
        "from": first.isoformat(),
        "to": last.isoformat(),
        "timezone": str(zone),
        "group_by": list(by),
        "usage": [_bill_line(line, by) for line in lines],
        "total": _bill_line(total, ()),
        "rest": _bill_line(rest, ()) if any(rest.values()) else None,
    }


def bill_as_csv(report: dict[str, Any]) -> str:
    rest = [dict.fromkeys(report["group_by"], REST) | report["rest"]] if report.get("rest") else []
    return csv_text([*report["group_by"], *report["total"]], report["usage"] + rest)


def csv_text(columns: Sequence[str], records: Iterable[dict[str, Any]], header: bool = True) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    if header:
        writer.writerow(columns)
    writer.writerows([_cell(record[name]) for name in columns] for record in records)
    return buffer.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"  # Or a spreadsheet would run a caller's text as a formula.
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f")
    return orjson.dumps(value).decode() if isinstance(value, list | bool) else value


def _bill_line(line: dict[str, Any], by: Sequence[str]) -> dict[str, Any]:
    keys = {
        name: date.fromordinal(line[name]).isoformat() if name == "day" else line[name] or None
        for name in by
    }
    counts = {name: line[name] for name in _COUNTS}
    costs = {"cost_usd": usd(line["cost"]), "cost_nanos": line["cost"]}
    return keys | counts | costs | {"project_cost_usd": usd(line["project_cost"])}
