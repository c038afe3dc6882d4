"""A running gateway's metrics and rows."""

import json
import re

from tests.harness.waiting import wait_until

# The values of the other labels are the operator's own names.
_FIXED_VALUES = ("kind", "le", "outcome", "result")


def metrics(gateway):
    gateway.wait_for("engine", running=1)
    page = gateway.admin.get("/metrics").text
    for family, kind in re.findall(r"^# TYPE (\w+) (\w+)", page, re.M):
        yield f"{family} is a {kind}"
    for series, labels in re.findall(r"^(\w+)(\{.*\})? ", page, re.M):
        yield series
        for label, value in re.findall(r'(\w+)="([^"]*)"', labels):
            yield f"{series} label {label}"
            if label in _FIXED_VALUES:
                yield f"{series} label {label}={value}"


def rows(gateway):
    page = gateway.admin.get("/api/stats/requests").json()
    yield from (f"api {path}" for path in field_paths(page))
    for report in ("requests", "usage"):
        text = gateway.admin.get(f"/api/stats/{report}", params={"format": "csv"}).text
        for place, column in enumerate(text.splitlines()[0].split(","), 1):
            yield f"csv {report} column {place:02} is {column}"
    logged = wait_until(lambda: re.findall(r"^(\{.*\})\n", gateway.log, re.M), "the access log")
    yield from (f"access log {path}" for line in logged for path in field_paths(json.loads(line)))


def field_paths(value, path=""):
    if isinstance(value, list):
        for each in value:
            yield from field_paths(each, f"{path}[]")
    elif isinstance(value, dict):
        for name, each in value.items():
            yield (inner := f"{path}.{name}".lstrip("."))
            yield from field_paths(each, inner)
