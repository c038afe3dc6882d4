"""Which budget day and month a moment falls in."""

from datetime import date, datetime
from typing import Final
from zoneinfo import ZoneInfo

# Every zone's midnight falls on a quarter of an hour.
_QUARTER_HOUR: Final = 900


class Calendar:
    def __init__(self, zone: str) -> None:
        self.zone = ZoneInfo(zone)
        self._known = (-1.0, (0, 0))

    def periods(self, now: float) -> tuple[int, int]:
        """The ordinals of the day, and of the first day of its month."""
        quarter, periods = self._known
        if now // _QUARTER_HOUR != quarter:
            today = self.date_of(now)
            periods = today.toordinal(), today.replace(day=1).toordinal()
            self._known = now // _QUARTER_HOUR, periods
        return periods

    def date_of(self, now: float) -> date:
        return datetime.fromtimestamp(now, self.zone).date()
