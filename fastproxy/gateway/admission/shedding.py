"""Refusing what a worker has no CPU for, before its backlog makes every answer late.

A timer that should fire every tick shows how far behind the event loop is. A burst is worked off.
Only a lag that lasts is an overload, and then each tick admits as many as keep the loop on time.
"""

import logging
from math import inf
from typing import Final

log = logging.getLogger(__name__)

TICK_SECONDS: Final = 0.04
_ENDURED_SECONDS: Final = 1.0
_CALM_SECONDS: Final = 2.0
_TARGET_SHARE_OF_LAG: Final = 0.3
_FEWEST: Final = 50
_SPARED_OF_A_CALLER: Final = 2
_MOST_SPARED: Final = 50
_UNLIMITED: Final = 1 << 40


class Shedder:
    """A worker's load shedder, which admits only so many requests a tick under overload."""

    def __init__(self, now: float) -> None:
        self.room = _UNLIMITED
        """How many more requests this tick admits. Below zero, requests are refused."""
        self.refused = 0
        self.is_strained = False
        """Whether ticks are late enough for work that can be spared to be left undone."""
        self._allowance = _UNLIMITED
        self._ticked_at = self._refused_at = now
        self._late_since = inf
        self._was_behind = False
        self._spared: list[str] = []

    def admits(self) -> bool:
        self.room -= 1
        return self.room >= 0

    def spares(self, principal: str) -> bool:
        """Past the allowance each caller still gets a little, so one can't shut out the rest."""
        spared = self._spared
        if len(spared) >= _MOST_SPARED or spared.count(principal) >= _SPARED_OF_A_CALLER:
            return False
        spared.append(principal)
        return True

    def tick(self, now: float, max_lag: float) -> None:
        self._spared = []
        elapsed, self._ticked_at = max(now - self._ticked_at, TICK_SECONDS), now
        admitted = self._allowance - max(self.room, 0)
        fitting = admitted * (TICK_SECONDS + max_lag * _TARGET_SHARE_OF_LAG) / elapsed
        is_late = elapsed - TICK_SECONDS > max_lag
        # The first late tick only starts the clock, since one long pause says nothing of the load.
        self._late_since = min(self._late_since, now) if is_late else inf
        if self._allowance == _UNLIMITED:
            if now - self._late_since > _ENDURED_SECONDS:
                log.warning("a worker is out of CPU, and refuses the excess with 503")
                self._allowance, self._refused_at = max(int(fitting), _FEWEST), now
        elif self.room < 0:
            # Move only halfway, because the work of admitted requests falls in later ticks.
            self._allowance = max(int(self._allowance + fitting) // 2, _FEWEST)
            self._refused_at = now
        elif now > self._refused_at + _CALM_SECONDS:
            self._allowance = _UNLIMITED
        self.room = self._allowance
        is_behind = elapsed - TICK_SECONDS > max_lag * _TARGET_SHARE_OF_LAG
        self.is_strained = self._allowance != _UNLIMITED or (is_behind and self._was_behind)
        self._was_behind = is_behind
