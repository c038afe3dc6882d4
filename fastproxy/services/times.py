"""Times as operators write and read them."""

import re
from datetime import UTC, date, datetime, timedelta, tzinfo

from fastproxy.errors import Refusal

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_LATEST = 2**35


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def parse_span(text: str) -> float | None:
    """Seconds, for a text such as `24h`."""
    span = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhd])", text)
    return float(span[1]) * _SECONDS[span[2]] if span else None


def parse_range(
    since: str | None, until: str | None, zone: tzinfo, now: float
) -> tuple[float, float]:
    """The half-open range from `since` to `until`. A missing bound is unlimited."""
    start = _parse_time("from", since, zone, now) if since else 0
    end = _parse_time("to", until, zone, now) if until else 2 * _LATEST
    if since and until and start >= end:
        raise Refusal(400, "invalid_field", "`from` must be earlier than `to`", param="from")
    return start, end


def _parse_time(field: str, text: str, zone: tzinfo, now: float) -> float:
    """A bare date is its start, or for `to` its end. Without an offset, a time is in `zone`."""
    if (ago := parse_span(text)) is not None:
        return max(now - ago, 0)
    # Fewer digits are more likely a year or a date, and more are milliseconds.
    if re.fullmatch(r"0|\d{9,10}(\.\d+)?", text):
        return float(text)
    try:
        # A `+` that was not escaped in a query arrives as a space.
        moment = datetime.fromisoformat(re.sub(r"(:[\d.]+) (?=[\d:]+$)", r"\1+", text.upper()))
    except ValueError:
        message = f"`{field}` must be a date, an RFC 3339 time, Unix seconds, or an age such as 24h"
        raise Refusal(400, "invalid_field", message, param=field) from None
    if len(text) <= len("2030-01-31") and field == "to" and moment.date() < date.max:
        moment += timedelta(days=1)
    return min(max(moment.replace(tzinfo=moment.tzinfo or zone).timestamp(), 0), _LATEST)
