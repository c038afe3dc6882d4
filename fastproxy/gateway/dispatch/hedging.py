"""A second attempt for a stream that is late with its first output. The first to give any wins."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Final

from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call
from fastproxy.gateway.dispatch.attempt import Attempt
from fastproxy.gateway.dispatch.failures import Failure
from fastproxy.gateway.dispatch.mending import may_be_mended
from fastproxy.gateway.dispatch.plan import Plan
from fastproxy.gateway.peers import HedgePolicy
from fastproxy.state.counters import HEDGES, HEDGES_WON
from fastproxy.state.mutex import Mutex
from fastproxy.upstream.errors import UpstreamError

_SHORTEST_DELAY_SECONDS: Final = 0.01
_FIRST_RETRY_SECONDS: Final = 0.05
_LONGEST_RETRY_SECONDS: Final = 2.0


class Race:
    """An attempt, and perhaps its hedge, each in a task of its own."""

    def __init__(
        self,
        call: Call,
        plan: Plan,
        attempts: list[Attempt],
        policy: HedgePolicy,
        lock: Mutex,
        note_failure: Callable[[Attempt, Failure], None],
    ) -> None:
        self._call = call
        self._plan = plan
        self._attempts = attempts
        self._first = attempts[-1]
        self._policy = policy
        self._lock = lock
        self._note_failure = note_failure
        self._running: dict[asyncio.Task[Failure | None], Attempt] = {}
        self._winner: Attempt | None = None

    async def run(self) -> Failure | None:
        """The outcome of the winner, or else of the first. It leaves that one last in the list."""
        policy, first = self._policy, self._first
        if len(self._attempts) == 1:
            policy.cells.note_request(policy.max_share)
        delay = policy.after_seconds or policy.cells.p95()
        delay = None if delay is None else max(delay, _SHORTEST_DELAY_SECONDS)
        outcome: Failure | None = None
        pause = _FIRST_RETRY_SECONDS
        self._start(first)
        try:
            while self._running:
                timeout = delay if self._winner is None else None
                done, _ = await asyncio.wait(
                    self._running, timeout=timeout, return_when=asyncio.FIRST_COMPLETED
                )
                if not done and delay is not None and self._winner is None:
                    # Without a slot or an allowance now, one may come free in a moment.
                    delay = None if self._start_hedge() else pause
                    pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
                for task in done:
                    attempt = self._running.pop(task)
                    failure = None if attempt.has_lost else self._result_of(task, attempt)
                    if attempt is (self._winner or first):
                        outcome = failure
                    if attempt is not self._winner:
                        self._retire(attempt, failure)
            return outcome
        finally:
            await self._finish()

    def _result_of(self, task: asyncio.Task[Failure | None], attempt: Attempt) -> Failure | None:
        """A hook's refusal of one attempt ends the request only if that attempt is the main one."""
        is_spare = attempt is not (self._winner or self._first)
        return None if is_spare and isinstance(task.exception(), Refusal) else task.result()

    def _start(self, attempt: Attempt) -> None:
        attempt.on_output = self._on_output
        self._running[asyncio.create_task(attempt.run())] = attempt

    def _start_hedge(self) -> bool:
        cells = self._policy.cells
        if not cells.has_credit() or (hedge := self._plan.hedge(self._first)) is None:
            return False
        with self._lock:
            is_allowed = cells.spend()
        if not is_allowed:  # Another worker was quicker.
            hedge.release()
            return False
        self._call.is_hedged = True
        hedge.peer.counters[HEDGES] += 1
        self._attempts.append(hedge)
        self._start(hedge)
        return True

    def _on_output(self, winner: Attempt) -> None:
        """Runs within the winner's read, so the other is cut before any of its bytes is seen."""
        self._winner = winner
        if not self._policy.after_seconds:
            self._policy.cells.note_first_output(monotonic() - self._first.started)
        if winner is not self._first:
            winner.peer.counters[HEDGES_WON] += 1
            self._plan.note_hedge_won(winner)
            if self._first.failure is not None:
                self._first.release()
        for task, attempt in self._running.items():
            if attempt is not winner and task.cancel():
                attempt.has_lost = True
                attempt.abort(UpstreamError("lost to a hedge"))

    def _retire(self, attempt: Attempt, failure: Failure | None) -> None:
        """Frees an attempt that did not win, unless the plan is to go on from its failure."""
        if attempt is self._first and not self._running and self._winner is None:
            return
        if failure is not None:
            self._note_failure(attempt, failure)
            if attempt is not self._first:
                self._plan.failures.append(failure)
                self._plan.failed_hedge = attempt.peer.backend
            elif may_be_mended(self._call, failure) and not self._winner:
                return  # It would be repeated in this slot.
        attempt.release()

    async def _finish(self) -> None:
        """Any attempt that is still running was interrupted, and must work out what it owes."""
        for task in self._running:
            task.cancel()
        if self._running:
            await asyncio.gather(*self._running, return_exceptions=True)
        attempts = self._attempts
        for attempt in attempts:
            attempt.on_output = None
        last = self._winner or self._first
        if last.usage is None and attempts[-1].usage is not None and self._winner is None:
            last = attempts[-1]
        attempts.remove(last)
        attempts.append(last)
        if last.started:
            last.speak_for_request()
