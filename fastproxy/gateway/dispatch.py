"""Following a request's plan until somebody answers, and learning from those who don't."""

import asyncio
import logging
import math
from time import monotonic
from typing import Final

from fastproxy.dialects.endpoints import COUNT_TOKENS
from fastproxy.errors import Refusal
from fastproxy.gateway.attempt import Failure, Fault, attempt
from fastproxy.gateway.caching import Cacher
from fastproxy.gateway.call import Call, retry_after_header
from fastproxy.gateway.links import Key, Link
from fastproxy.gateway.memory import Memory
from fastproxy.gateway.outgoing import answer_with_estimate
from fastproxy.gateway.plan import Plan, RetryBudget
from fastproxy.gateway.purse import Purse
from fastproxy.gateway.sessions import session_choices
from fastproxy.gateway.slots import Slots, rank_of
from fastproxy.routing.decide import Decision
from fastproxy.routing.fences import open_backends
from fastproxy.services.sealing import seal_key
from fastproxy.state.board import Board
from fastproxy.state.counters import FAILED_ATTEMPTS

log = logging.getLogger(__name__)

# Or `lowest-latency` would keep trying a backend that never answers, in order to measure it.
_LATENCY_OF_A_FAILURE: Final = 30.0
_NO_SUCH_ROUTE: Final = (404, 405, 501)


class Dispatcher:
    def __init__(
        self, board: Board, slots: Slots, purse: Purse, cacher: Cacher, memory: Memory
    ) -> None:
        self._memory = memory
        self.retry_budget = RetryBudget()
        self._board = board
        self._slots = slots
        self._purse = purse
        self._cacher = cacher
        self._logged: dict[str, float] = {}

    async def dispatch(self, call: Call, decision: Decision) -> bool:
        """False if nothing was tried because the fleet has changed since the decision."""
        self.retry_budget.requests += 1
        plan = Plan(call, decision, self._slots, self._purse, self.retry_budget)
        try:
            for step in plan.steps():
                if isinstance(step, tuple):
                    link, key = step
                    failure = await attempt(call, link, key)
                    if failure is not None and call.dialogue is not None:
                        failure = await self._recover(failure, call, link, key)
                    if call.usage is not None and call.usage.seals:
                        origins = dict.fromkeys(
                            map(seal_key, call.usage.seals), link.backend.origin
                        )
                        await self._memory.keep(origins, call.runtime.view)
                    if failure is None:
                        link.cells.note_answer()
                        if call.dialogue is not None:
                            await call.dialogue.remember(call, link, key)
                        if call.facts.session is not None:
                            await self._keep_session(call, decision, link)
                        if call.ticket is not None:
                            self._cacher.store(call, call.ticket)
                        return True
                    self._learn_from(failure, call, key)
                    if failure.fault is Fault.MIDWAY:
                        return True
                    if call.hold:
                        self._purse.settle(call, 0)
                    plan.failures.append(failure)
                    if failure.fault is Fault.REQUEST:
                        break
                elif isinstance(step, list):
                    plan.woken_for, has_slot = await self._queue(call, step, decision.ceiling)
                    plan.held = plan.woken_for if has_slot else None
                elif isinstance(step, float):
                    await asyncio.sleep(step)
                elif call.ticket and self._cacher.serve_under(call, step, call.ticket.digest):
                    return True
            return _give_up(call, decision, plan)
        finally:
            plan.release()

    async def _keep_session(self, call: Call, decision: Decision, link: Link) -> None:
        runtime, session = call.runtime, call.facts.session_key
        choices = session_choices(decision, runtime.table, session, link.backend)
        await self._memory.keep(choices, runtime.view)

    async def _recover(self, failure: Failure, call: Call, link: Link, key: Key) -> Failure | None:
        """From the two failures that the gateway can mend by itself."""
        if call.endpoint is COUNT_TOKENS and failure.status in _NO_SUCH_ROUTE:
            answer_with_estimate(call, link)
            return None
        dialogue = call.dialogue
        if (
            failure.fault is Fault.REQUEST
            and dialogue
            and dialogue.disown_seals(call, failure.body)
        ):
            self._learn_from(failure, call, key)
            return await attempt(call, link, key)
        return failure

    async def _queue(self, call: Call, links: list[Link], ceiling: int | None) -> tuple[Link, bool]:
        limits = call.runtime.config.queue
        call.queued_at = call.queued_at or monotonic()
        seconds = call.queued_at + limits.max_wait_ms / 1000 - monotonic()
        rank = rank_of(call.facts.caller.grants.priority, call.started)
        return await self._slots.wait(links, ceiling, rank, limits, seconds)

    def _learn_from(self, failure: Failure, call: Call, key: Key) -> None:
        now, link = monotonic(), failure.link
        provider = link.backend.provider
        call.failed_attempts += ((link.backend.model, provider, failure.status, failure.code),)
        link.counters[FAILED_ATTEMPTS] += 1
        if failure.rest_seconds:
            rest_until = call.runtime.rest_until
            # A backend that lacks its model lacks it under every key.
            for resting in link.keys if failure.fault is Fault.SETUP else [key]:
                row = resting.rest_row
                rest_until[row] = max(rest_until[row], now + failure.rest_seconds)
        if failure.is_sign_of_sickness:
            with self._board.lock:
                ejected_for = link.cells.note_failure(now)
            if ejected_for:
                log.warning("provider %s keeps failing; ejected for %d s", provider, ejected_for)
        else:
            link.cells.note_answer()
        is_news = failure.fault not in (Fault.REQUEST, Fault.WINDOW)
        if is_news and link.backend.is_timed:
            link.backend_cells.note_latency(_LATENCY_OF_A_FAILURE)
        # One line a second for each provider, however many requests fail.
        if is_news and now > self._logged.get(provider, 0) + 1:
            self._logged[provider] = now
            log.warning("provider %s, for %s, %s", provider, link.backend.model, failure.describe())


def _give_up(call: Call, decision: Decision, plan: Plan) -> bool:
    """Tells the client why nobody served it. False if there is nothing to tell."""
    failures = plan.failures
    backends = [b for model in decision.chain for b in open_backends(model, call.facts)]
    links = [call.runtime.links[backend.index] for backend in backends]
    rests = [plan.rest_left(link) for link in links]
    call.outgoing = None
    if not failures:
        if not plan.met_resting:
            refusal = plan.unaffordable or (None if plan.was_overtaken else plan.untranslatable)
            if refusal is not None:
                call.refuse(refusal)
            return refusal is not None
        rest_left = min((seconds for seconds in rests if seconds > 0), default=0)
        message = f"every backend is resting; try again in {max(math.ceil(rest_left), 1)} s"
        raise Refusal(429, "backends_resting", message, retry_after=rest_left)
    answers = [failure for failure in failures if failure.error is None]
    last = answers[-1] if answers and failures[-1].fault is not Fault.REQUEST else failures[-1]
    call.link = last.link
    if last.error is not None:
        raise last.error.as_refusal(last.link.backend.provider)
    if last.rest_seconds and last.fault is not Fault.SETUP:
        call.headers.append(retry_after_header(min(rests)))
    call.relay_error(last.status, last.code, last.content_type, last.body)
    return True
