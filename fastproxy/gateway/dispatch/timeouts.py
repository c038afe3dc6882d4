"""Timeouts, heartbeats and departed clients.

A timer and a listener for each request would cost a tenth of a short request's CPU. So a request
only joins a dictionary, and gets its `Watch` if it is still there two ticks later.
"""

import asyncio
import logging
from time import monotonic
from typing import Any, Final

from fastproxy.gateway.call import Call
from fastproxy.gateway.dispatch.attempt import Attempt

log = logging.getLogger(__name__)

_LONGEST_SLEEP_SECONDS: Final = 60.0
_SWEEP_SECONDS: Final = 1.0
_USAGE_WAIT_SECONDS: Final = 2.0

Task = asyncio.Task[Any]


class Watchdog:
    def __init__(self) -> None:
        self._young: dict[Call, tuple[Task, list[Attempt]]] = {}
        self._older: dict[Call, tuple[Task, list[Attempt]]] = {}
        self._watches: dict[Call, Watch] = {}
        self._sweep_at = 0.0

    def add(self, call: Call, attempts: list[Attempt]) -> None:
        """Called from the request's own task, which is cancelled if the client leaves."""
        task = call.downstream.task or asyncio.current_task()
        assert task is not None
        self._young[call] = task, attempts

    def remove(self, call: Call) -> None:
        if self._young.pop(call, None) is None and self._older.pop(call, None) is None:
            self._watches.pop(call).stop()

    def clients(self) -> list[str]:
        return [call.downstream.client for call in (*self._young, *self._older, *self._watches)]

    def tick(self) -> None:
        now = monotonic()
        due, self._older, self._young = self._older, self._young, {}
        for call, (task, attempts) in due.items():
            watch = self._watches[call] = Watch(call, task, attempts)
            try:
                watch.check()
            except Exception:  # The other requests must still get their watches.
                log.exception("request %s has no deadlines", call.id)
        if now >= self._sweep_at:
            self._sweep_at = now + _SWEEP_SECONDS
            for watch in self._watches.values():
                watch.set_timer_if_near(now)


class Watch:
    """One request's deadlines, and the listener that notices when its client leaves.

    It has a timer only while a deadline is near, which for most requests is never.
    """

    __slots__ = ("_attempts", "_call", "_departure", "_due", "_leaving", "_task", "_timer")

    def __init__(self, call: Call, task: Task, attempts: list[Attempt]) -> None:
        self._call = call
        self._task = task
        self._attempts = attempts
        self._due = 0.0
        self._timer: asyncio.Handle | None = None
        self._leaving: asyncio.Handle | None = None
        self._departure = call.downstream.departure()
        self._departure.add_done_callback(self._note_departure)
        call.reschedule = self._reschedule

    def stop(self) -> None:
        self._call.reschedule = None
        self._departure.remove_done_callback(self._note_departure)
        self._departure.cancel()
        if self._timer is not None:
            self._timer.cancel()
        if self._leaving is not None:
            self._leaving.cancel()

    def set_timer_if_near(self, now: float) -> None:
        if self._timer is None and self._due < now + 2 * _SWEEP_SECONDS:
            seconds = max(self._due - now, 0.001)
            self._timer = asyncio.get_running_loop().call_later(seconds, self.check)

    def check(self) -> None:
        call, now = self._call, monotonic()
        self._timer = None
        if call.decision is None:
            due = self._enforce_reading_deadline(now)
        else:
            due = now + _LONGEST_SLEEP_SECONDS  # The next exchange reschedules.
            for attempt in self._attempts:
                due = min(due, attempt.enforce_deadlines(now))
            if call.streams:
                due = min(due, self._keep_alive(now))
        self._due = due
        self.set_timer_if_near(now)

    def _note_departure(self, departure: object) -> None:
        if self._call.reschedule is None:
            return  # The request has ended meanwhile.
        if any(each.relay is not None and each.relay.awaits_usage() for each in self._attempts):
            loop = asyncio.get_running_loop()
            self._leaving = loop.call_later(_USAGE_WAIT_SECONDS, self._task.cancel)
        else:
            self._task.cancel()

    def _reschedule(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_soon(self.check)

    def _enforce_reading_deadline(self, now: float) -> float:
        due = self._call.started + self._call.runtime.timeouts.idle
        if now >= due:
            self._call.has_expired = True
            self._task.cancel()
        return due

    def _keep_alive(self, now: float) -> float:
        call = self._call
        interval = (call.peer.timeouts if call.peer else call.runtime.timeouts).heartbeat
        last_sent = max(call.started, call.response.last_heartbeat)
        for attempt in self._attempts:
            if attempt.is_paused:
                return now + interval
            if attempt.relay is not None:
                last_sent = max(last_sent, attempt.relay.last_told)
        if now < last_sent + interval:
            return last_sent + interval
        call.heartbeat()
        return now + interval
