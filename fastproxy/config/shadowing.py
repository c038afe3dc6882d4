"""Whether one rule leaves another nothing to match."""

import math
from collections.abc import Collection

from fastproxy.config.rules import MINUTES_A_DAY, RANGES, Rule


def shadows(earlier: Rule, later: Rule) -> bool:
    """True only if `earlier` surely matches every request that `later` does."""
    return (
        _covers_choices(earlier.principals, later.principals)
        and _covers_choices(earlier.roles, later.roles)
        and earlier.stream in (None, later.stream)
        and earlier.class_ in (None, later.class_)
        and _lower_case(earlier.headers) <= _lower_case(later.headers)
        and all(_covers_range(earlier.bounds(name), later.bounds(name)) for name in RANGES)
        and _covers_ceiling(earlier, later)
        and _covers_time(earlier, later)
    )


def _lower_case(headers: dict[str, str]) -> set[tuple[str, str]]:
    return {(name.lower(), value) for name, value in headers.items()}


def _covers_choices(wide: Collection[object] | None, narrow: Collection[object] | None) -> bool:
    return wide is None or (narrow is not None and set(narrow) <= set(wide))


def _covers_range(
    wide: tuple[float | None, float | None], narrow: tuple[float | None, float | None]
) -> bool:
    if wide == (None, None):
        return True
    # Any bound fails on an unknown value, which a rule with no bound matches.
    if narrow == (None, None):
        return False
    wide_top, narrow_top = (math.inf if top is None else top for top in (wide[1], narrow[1]))
    return (wide[0] or 0) <= (narrow[0] or 0) and wide_top >= narrow_top


def _covers_ceiling(earlier: Rule, later: Rule) -> bool:
    wide, narrow = earlier.max_inflight_per_backend, later.max_inflight_per_backend
    return wide is None or (
        narrow is not None and narrow <= wide and set(later.targets) <= set(earlier.targets)
    )


def _covers_time(earlier: Rule, later: Rule) -> bool:
    if not (earlier.after or earlier.before or earlier.days):
        return True
    return (
        (earlier.timezone, earlier.utc_offset_minutes or 0)
        == (later.timezone, later.utc_offset_minutes or 0)
        and _covers_choices(earlier.days, later.days or range(1, 8))
        and _minutes(later) <= _minutes(earlier)
    )


def _minutes(rule: Rule) -> set[int]:
    start, end = rule.minutes
    return {minute % MINUTES_A_DAY for minute in range(start, end + MINUTES_A_DAY * (end < start))}
