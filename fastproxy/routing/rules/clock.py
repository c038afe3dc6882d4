"""The local time by which a rule's days and hours go."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

from fastproxy.config.rules import Rule


class LocalClock:
    def __init__(self, rule: Rule) -> None:
        self._zone = ZoneInfo(rule.timezone) if rule.timezone else None
        self._offset = rule.utc_offset_minutes or 0
        self._known_minute: int | None = None

    def minute(self, now: float) -> int:
        """Takes Unix time to minutes since the epoch on this clock."""
        minute = math.floor(now) // 60
        # Asking the zone builds a datetime, so once a minute will do.
        if self._zone is not None and minute != self._known_minute:
            shift = datetime.fromtimestamp(now, self._zone).utcoffset()
            self._offset = int(shift.total_seconds() // 60) if shift else 0
            self._known_minute = minute
        return minute + self._offset
