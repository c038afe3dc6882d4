from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastproxy.services.budgets.calendar import Calendar

ZONES = ["UTC", "Asia/Kathmandu", "Australia/Lord_Howe", "America/Havana", "America/St_Johns"]


@pytest.mark.parametrize(
    ("zone", "midnight", "day"),
    [
        ("UTC", "2031-01-01T00:00Z", "2031-01-01"),
        ("Asia/Kathmandu", "2024-02-28T18:15Z", "2024-02-29"),
        ("Pacific/Kiritimati", "2024-02-29T10:00Z", "2024-03-01"),
        ("Europe/Berlin", "2024-03-30T23:00Z", "2024-03-31"),
        ("Europe/Berlin", "2024-03-31T22:00Z", "2024-04-01"),  # After a day of 23 hours.
        ("Europe/Berlin", "2024-10-27T23:00Z", "2024-10-28"),  # After one of 25.
        ("America/Havana", "2024-03-10T05:00Z", "2024-03-10"),  # It begins at one o'clock.
    ],
)
def test_a_day_begins_at_the_zones_midnight(zone, midnight, day):
    calendar, moment = Calendar(zone), datetime.fromisoformat(midnight).timestamp()
    today = date.fromisoformat(day)
    assert calendar.periods(moment - 0.001)[0] == today.toordinal() - 1
    assert calendar.periods(moment) == (today.toordinal(), today.replace(day=1).toordinal())


@given(st.sampled_from(ZONES), st.integers(1_700_000_000, 1_900_000_000))
def test_remembered_periods_are_never_stale(zone, start):
    calendar = Calendar(zone)
    for now in range(start, start + 90_000, 421):
        today = datetime.fromtimestamp(now, ZoneInfo(zone)).date()
        assert calendar.periods(now) == (today.toordinal(), today.replace(day=1).toordinal())
