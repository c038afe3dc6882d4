"""A worker's placements, on the event loop's clock."""

import asyncio
import math
from time import monotonic
from typing import Final

from fastproxy.gateway.call import Call
from fastproxy.gateway.peers import Peer
from fastproxy.services.placement.placer import Placement, Placer
from fastproxy.services.snapshot.live import LiveView

_SHORTEST_TIMER_SECONDS: Final = 0.005


class TimedPlacer:
    """One timer serves all plain calls, whose waiting tokens no first output releases."""

    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    def place(self, call: Call, peer: Peer) -> Placement:
        now, view = monotonic(), call.runtime.view
        placement = self._placer.place(view, peer.backend, call.facts, call.streams, now)
        if not call.streams:
            self._set_timer(now)
        return placement

    def remember_choice(self, view: LiveView, key: int, choice: int) -> None:
        self._placer.remember_choice(view, key, choice)

    def _set_timer(self, now: float) -> None:
        due = max(self._placer.next_due(), now + _SHORTEST_TIMER_SECONDS)
        if due < self._timer_due:
            if self._timer is not None:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_later(due - now, self._release)
            self._timer_due = due

    def _release(self) -> None:
        self._timer, self._timer_due, now = None, math.inf, monotonic()
        self._placer.release_due(now)
        self._set_timer(now)
