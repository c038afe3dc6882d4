"""Following a request's plan, step by step, until some backend answers."""

import asyncio
import math
from functools import partial
from time import monotonic
from typing import Final

from fastproxy.dialects.endpoints import COUNT_TOKENS
from fastproxy.errors import Refusal
from fastproxy.gateway.admission.budgets import BudgetReservations
from fastproxy.gateway.admission.slots import Slots
from fastproxy.gateway.cache.lookup import ResponseCache
from fastproxy.gateway.call import Call
from fastproxy.gateway.conversation.responses import remember_answer, remember_location_later
from fastproxy.gateway.conversation.sessions import session_choices
from fastproxy.gateway.conversation.signatures import remember_origins
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.dispatch.attempt import Attempt
from fastproxy.gateway.dispatch.counting import answer_with_estimate
from fastproxy.gateway.dispatch.failures import FAULTS_OF_A_REQUEST, Failure, Fault
from fastproxy.gateway.dispatch.health import HealthTracker
from fastproxy.gateway.dispatch.hedging import Race
from fastproxy.gateway.dispatch.mending import RequestRepair
from fastproxy.gateway.dispatch.outgoing import prepare_ahead
from fastproxy.gateway.dispatch.placing import TimedPlacer
from fastproxy.gateway.dispatch.plan import Plan
from fastproxy.gateway.dispatch.retry_budget import RetryBudget
from fastproxy.gateway.dispatch.steps import Pause, Prepare, WaitForSlot
from fastproxy.gateway.outcome import Outcome
from fastproxy.gateway.peers import Peer
from fastproxy.gateway.response.writer import retry_after_header
from fastproxy.routing.decide import Decision
from fastproxy.routing.eligibility import open_backends
from fastproxy.services.placement.placer import Placer
from fastproxy.state.board import Board

_NO_SUCH_ROUTE: Final = (404, 405, 501)
_MOST_REDECISIONS: Final = 32
_MOST_REPEATS: Final = 5


class Dispatcher:
    def __init__(
        self,
        board: Board,
        slots: Slots,
        budgets: BudgetReservations,
        cache: ResponseCache,
        sessions: SessionStore,
        placer: Placer,
    ) -> None:
        self._lock = board.lock
        self._placer = TimedPlacer(placer)
        self.retry_budget = RetryBudget()
        self._health = HealthTracker(board)
        self._slots = slots
        self._budgets = budgets
        self._cache = cache
        self._sessions = sessions

    async def dispatch(self, call: Call, decision: Decision, attempts: list[Attempt]) -> Outcome:
        """Adds each attempt that it makes to `attempts`."""
        self.retry_budget.requests += 1
        plan = Plan(call, decision, self._slots, self._budgets, self.retry_budget, self._placer)
        try:
            for step in plan.steps():
                if isinstance(step, Attempt):
                    attempts.append(step)
                    hedge = step.peer.hedge
                    if hedge is None or not call.streams or call.is_hedged:
                        failure = await step.run()
                    else:
                        note = partial(self._note_failure, call)
                        failure = await Race(call, plan, attempts, hedge, self._lock, note).run()
                    if failure is not None and failure.fault in FAULTS_OF_A_REQUEST:
                        failure = await self._mend(call, plan, attempts, failure)
                    if call.conversation is not None:
                        failure = await self._follow_up(call, attempts[-1], failure)
                    attempt = attempts[-1]
                    if failure is None:
                        attempt.peer.cells.note_answer()
                        attempt.peer.backend_cells.note_answer()
                        if call.facts.session is not None:
                            await self._keep_session(call, decision, attempt.peer)
                        if call.cache_key is not None and attempt.usage is not None:
                            self._cache.store(call, call.cache_key, attempt.usage)
                        return Outcome.ANSWERED
                    self._note_failure(call, attempt, failure)
                    if failure.fault is Fault.MIDWAY:
                        return Outcome.ANSWERED
                    plan.note_failure(attempt, failure)
                    attempt.release()
                    if failure.fault is Fault.REQUEST:
                        break
                elif isinstance(step, WaitForSlot):
                    peer, has_slot = await self._queue(call, step.peers, decision.ceiling)
                    if not has_slot and call.runtime.successor is not None:
                        return Outcome.DECIDE_AGAIN
                    plan.note_wakeup(peer, has_slot)
                elif isinstance(step, Pause):
                    await asyncio.sleep(step.seconds)
                elif isinstance(step, Prepare):
                    await prepare_ahead(call, step.peer)
                elif (key := call.cache_key) and self._cache.serve_under(
                    call, step.model, key.digest
                ):
                    return Outcome.ANSWERED
            return _give_up(call, decision, plan)
        finally:
            plan.release()
            for attempt in attempts:
                attempt.release()
                usage = attempt.usage
                if usage is not None and usage.is_partial and usage.response_id:
                    remember_location_later(call, attempt.peer, attempt.key, usage, self._sessions)

    async def _mend(
        self, call: Call, plan: Plan, attempts: list[Attempt], failure: Failure | None
    ) -> Failure | None:
        """Repeats a refused request in its slot, for as long as each refusal shows a cure."""
        mender, repeats = RequestRepair(call), 0
        while failure is not None and failure.fault in FAULTS_OF_A_REQUEST:
            if repeats == _MOST_REPEATS or not await mender.mend(attempts[-1], failure):
                break
            self._note_failure(call, attempts[-1], failure)
            attempts.append(plan.repeat(attempts[-1]))
            failure, repeats = await attempts[-1].run(), repeats + 1
        if failure is None:
            mender.remember(attempts[-1].peer)
        return failure

    async def _follow_up(
        self, call: Call, attempt: Attempt, failure: Failure | None
    ) -> Failure | None:
        """Estimates a count that the backend can't give, and remembers what the next turn needs."""
        if failure and call.endpoint is COUNT_TOKENS and failure.status in _NO_SUCH_ROUTE:
            answer_with_estimate(call, failure.peer)
            return None
        usage = attempt.usage
        if usage is not None and usage.signatures:
            await remember_origins(call, attempt.peer, usage.signatures, self._sessions)
        if failure is None:
            await remember_answer(call, attempt.peer, attempt.key, usage, self._sessions)
        return failure

    async def _keep_session(self, call: Call, decision: Decision, peer: Peer) -> None:
        runtime, session = call.runtime, call.facts.session_key
        choices = session_choices(decision, runtime.table, session, peer.backend)
        await self._sessions.keep(choices, runtime.view)

    async def _queue(self, call: Call, peers: list[Peer], ceiling: int | None) -> tuple[Peer, bool]:
        call.queued_at = call.queued_at or monotonic()
        seconds = call.queued_at + call.runtime.config.queue.max_wait_ms / 1000 - monotonic()
        return await self._slots.wait(call, peers, ceiling, seconds)

    def _note_failure(self, call: Call, attempt: Attempt, failure: Failure) -> None:
        if attempt.failure is None:  # A hedged request's first attempt may have been noted.
            attempt.failure = failure
            self._health.note_failure(failure, attempt.key, call.runtime.peers)


def _decide_again(call: Call) -> Outcome:
    call.redecisions += 1
    if call.redecisions > _MOST_REDECISIONS:
        message = f"the fleet changed under {_MOST_REDECISIONS} routing decisions in a row"
        raise Refusal(503, "no_route", message, retry_after=1)
    return Outcome.DECIDE_AGAIN


def _give_up(call: Call, decision: Decision, plan: Plan) -> Outcome:
    """Tells the client why nobody served it, unless the fleet only changed after the decision."""
    failures, runtime = plan.failures, call.runtime
    if runtime.successor is not None and all(
        each.is_at_a_vanished_endpoint
        or (each.fault is Fault.BACKEND and runtime.has_lost(each.peer))
        for each in failures
    ):
        return _decide_again(call)
    if plan.was_overtaken and decision.ceiling is not None and not failures:
        call.facts.spilled += (decision.targets,)
        return _decide_again(call)
    backends = [b for model in decision.chain for b in open_backends(model, call.facts)]
    cooldowns = [plan.cooldown_left(call.runtime.peers[backend.index]) for backend in backends]
    call.dropped = None
    if not failures:
        if not plan.met_cooldown:
            refusal = plan.unaffordable or (None if plan.was_overtaken else plan.untranslatable)
            if refusal is None:
                return _decide_again(call)
            call.response.refuse(refusal)
            return Outcome.ANSWERED
        seconds = min((each for each in cooldowns if each > 0), default=0)
        message = f"every backend is in a cooldown; try again in {max(math.ceil(seconds), 1)} s"
        raise Refusal(429, "backends_resting", message, retry_after=seconds)
    answers = [failure for failure in failures if failure.error is None]
    last = answers[-1] if answers and failures[-1].fault is not Fault.REQUEST else failures[-1]
    call.peer = last.peer
    if last.error is not None:
        raise last.error.as_refusal(last.peer.backend.provider)
    headers = dict(last.headers)
    if last.cooldown_seconds and last.fault is not Fault.SETUP:
        headers.update([retry_after_header(min(cooldowns))])
    # The upstream's quota is the one that ran out, so its figures replace the gateway's own.
    own = [header for header in call.response.headers if header[0] not in headers]
    call.response.headers = own + list(headers.items())
    call.relay_error(last.peer, last.status, last.code, last.content_type, last.body, b"")
    return Outcome.ANSWERED
