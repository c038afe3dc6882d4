"""Timeouts, heartbeats and departed clients.

A timer and a task for each request would cost a tenth of a short one's CPU. So a request only
joins a set, and gets its `Watch` if it is still there two ticks later.
"""

import asyncio
from time import monotonic

from fastproxy.gateway.call import Call
from fastproxy.upstream.errors import TimedOut


class Watchdog:
    def __init__(self) -> None:
        self.young: set[Call] = set()
        self._older: set[Call] = set()

    def tick(self) -> None:
        for call in self._older:
            call.watch = Watch(call)
        self._older, self.young = self.young, set()


async def _cancel_on_disconnect(call: Call) -> None:
    # Not a method: a cancelled task keeps its frame, which would close a cycle through the watch.
    await call.proto.client_disconnect()
    if call.task is not None:
        call.task.cancel()


class Watch:
    __slots__ = ("_call", "_listener", "_timer")

    def __init__(self, call: Call) -> None:
        self._call = call
        loop = asyncio.get_running_loop()
        self._listener = loop.create_task(_cancel_on_disconnect(call))
        self._timer = loop.call_soon(self._check)

    def reschedule(self) -> None:
        """For when a deadline may have come nearer."""
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_soon(self._check)

    def stop(self) -> None:
        self._timer.cancel()
        self._listener.cancel()

    def _check(self) -> None:
        call, now = self._call, monotonic()
        due = self._enforce_deadline(now)
        if call.streams and call.decision is not None:
            due = min(due, self._keep_alive(now))
        self._timer = asyncio.get_running_loop().call_later(max(due - now, 0.001), self._check)

    def _enforce_deadline(self, now: float) -> float:
        call, relay = self._call, self._call.relay
        if call.decision is None:
            due = call.started + call.runtime.patience.idle
            if now >= due and call.task is not None:
                call.expired = True
                call.task.cancel()
            return due
        if call.exchange is None or call.link is None:
            return now + 60  # The next exchange reschedules.
        patience = call.link.patience
        deadlines = [(call.attempt_started + patience.total, "did not finish within total_ms")]
        if relay is not None and relay.send is not None:
            deadlines.append((relay.last_read + patience.idle, "fell silent for idle_ms"))
        elif call.streams:
            first_token = call.attempt_started + patience.first_token
            deadlines.append((first_token, "gave no output within first_token_ms"))
        due, complaint = min(deadlines)
        if now >= due:
            call.fail_exchange(TimedOut(complaint))
        return due

    def _keep_alive(self, now: float) -> float:
        call, relay = self._call, self._call.relay
        interval = (call.link.patience if call.link else call.runtime.patience).heartbeat
        last_sent = max(call.started, call.last_heartbeat, relay.last_told if relay else 0.0)
        if now < last_sent + interval:
            return last_sent + interval
        call.heartbeat()
        return now + interval
