"""Timeouts, heartbeats and departed clients.

A timer and a task for each request would cost a tenth of a short request's CPU. So a request only
joins a dictionary, and gets its `Watch` if it is still there two ticks later.
"""

import asyncio
from time import monotonic
from typing import Any, Final

from fastproxy.gateway.call import Call
from fastproxy.gateway.dispatch.attempt import Attempt
from fastproxy.gateway.server.downstream import Downstream

_LONGEST_SLEEP_SECONDS: Final = 60.0
_USAGE_WAIT_SECONDS: Final = 2.0

Task = asyncio.Task[Any]


class Watchdog:
    def __init__(self) -> None:
        self._young: dict[Call, tuple[Task, list[Attempt]]] = {}
        self._older: dict[Call, tuple[Task, list[Attempt]]] = {}
        self._watches: dict[Call, Watch] = {}

    def add(self, call: Call, attempts: list[Attempt]) -> None:
        """Called from the request's own task, which is cancelled if the client leaves."""
        task = asyncio.current_task()
        assert task is not None
        self._young[call] = task, attempts

    def remove(self, call: Call) -> None:
        if self._young.pop(call, None) is None and self._older.pop(call, None) is None:
            self._watches.pop(call).stop()

    def clients(self) -> list[str]:
        return [call.downstream.client for call in (*self._young, *self._older, *self._watches)]

    def tick(self) -> None:
        for call, (task, attempts) in self._older.items():
            self._watches[call] = Watch(call, task, attempts)
        self._older, self._young = self._young, {}


async def _cancel_on_departure(downstream: Downstream, task: Task, attempts: list[Attempt]) -> None:
    # Not a method: a cancelled task keeps its frame, which would close a cycle through the watch.
    await downstream.wait_for_departure()
    if any(each.relay is not None and each.relay.awaits_usage() for each in attempts):
        await asyncio.sleep(_USAGE_WAIT_SECONDS)  # The request's end cuts this short.
    task.cancel()


class Watch:
    """One request's timer, and the task that notices when its client leaves."""

    __slots__ = ("_attempts", "_call", "_listener", "_task", "_timer")

    def __init__(self, call: Call, task: Task, attempts: list[Attempt]) -> None:
        self._call = call
        self._task = task
        self._attempts = attempts
        loop = asyncio.get_running_loop()
        self._listener = loop.create_task(_cancel_on_departure(call.downstream, task, attempts))
        self._timer = loop.call_soon(self._check)
        call.reschedule = self._reschedule

    def stop(self) -> None:
        self._call.reschedule = None
        self._timer.cancel()
        self._listener.cancel()

    def _reschedule(self) -> None:
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_soon(self._check)

    def _check(self) -> None:
        call, now = self._call, monotonic()
        if call.decision is None:
            due = self._enforce_reading_deadline(now)
        else:
            due = now + _LONGEST_SLEEP_SECONDS  # The next exchange reschedules.
            for attempt in self._attempts:
                due = min(due, attempt.enforce_deadlines(now))
            if call.streams:
                due = min(due, self._keep_alive(now))
        self._timer = asyncio.get_running_loop().call_later(max(due - now, 0.001), self._check)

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
