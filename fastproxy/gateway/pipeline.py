"""A request, phase by phase.

    authenticate   the caller, from its key or token     admission/authentication.py
    limit          its requests and concurrency          admission/rate_limits.py
    receive        the body, if there is room for it     admission/receiving.py
    read           the body, and the headers that count  admission/reading.py, conversation/
    pick a side    during a rollout                      canary.py
    identify       its end user, and that one's limits   admission/rate_limits.py
    on_request     hooks may refuse or rewrite it        hooking/request.py
    route          a chain of models to try              fastproxy/routing/decide.py
    limit_tokens   now that the prompt is known          admission/rate_limits.py
    ask_for_facts  what routing needs a model or Redis for, and then route again
    look_in_cache  an earlier answer                     cache/lookup.py
    dispatch       attempts, until one answers           dispatch/dispatcher.py runs the steps
      plan         which backend, retries and failover   dispatch/plan.py
      hold         money, against the budgets            admission/budgets.py
      queue        for a slot under max_inflight         admission/slots.py
      on_upstream  hooks may add headers                 hooking/upstream.py
      hedge        a second attempt at a slow stream     dispatch/hedging.py
    on_response    hooks may refuse or rewrite an answer hooking/response.py
    settle         the bill, the row and the counters    accounting.py
    shadow         a copy to another model, afterwards   shadow.py
    on_finish      hooks are told, afterwards            hooking/finish.py

A phase refuses a request by raising `Refusal`. Once a request is authenticated, `_settle` runs
exactly once, however the request ends.
"""

import logging
from asyncio import CancelledError, sleep
from typing import Final

from fastproxy.dialects.endpoints import CHAT, COUNT_TOKENS
from fastproxy.errors import Refusal
from fastproxy.gateway.accounting import Accountant
from fastproxy.gateway.admission.leases import LEASE_POLL_SECONDS, AwaitsLease
from fastproxy.gateway.admission.rate_limits import RateLimiter
from fastproxy.gateway.admission.reading import read_at_once, read_in_a_thread
from fastproxy.gateway.admission.receiving import receive_body
from fastproxy.gateway.cache.lookup import ResponseCache
from fastproxy.gateway.call import Call
from fastproxy.gateway.canary import Canary
from fastproxy.gateway.conversation.context import read_context
from fastproxy.gateway.conversation.sessions import session_keys
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.dispatch.attempt import Attempt
from fastproxy.gateway.dispatch.counting import count_locally
from fastproxy.gateway.dispatch.dispatcher import Dispatcher
from fastproxy.gateway.dispatch.timeouts import Watchdog
from fastproxy.gateway.hooking.finish import Finishing
from fastproxy.gateway.hooking.request import on_request
from fastproxy.gateway.hooking.response import on_response
from fastproxy.gateway.outcome import Outcome
from fastproxy.gateway.shadow import Shadows
from fastproxy.gateway.watcher import WorkerWatcher
from fastproxy.routing.decide import Decision, decide
from fastproxy.services.inference.classifier import ModelClassifier
from fastproxy.services.oidc.verifier import UnknownKey

log = logging.getLogger(__name__)

_CLIENT_LEFT: Final = 499


class Pipeline:
    def __init__(
        self,
        index: int,
        watcher: WorkerWatcher,
        sessions: SessionStore,
        limiter: RateLimiter,
        cache: ResponseCache,
        dispatcher: Dispatcher,
        watchdog: Watchdog,
        accountant: Accountant,
        finishing: Finishing,
        shadows: Shadows,
    ) -> None:
        self._index = index
        self._watcher = watcher
        self._open_requests = watcher.board.open_requests
        self._classifier = ModelClassifier(watcher.embedder, watcher.board)
        self._sessions = sessions
        self._limiter = limiter
        self._cache = cache
        self._dispatcher = dispatcher
        self._watchdog = watchdog
        self._accountant = accountant
        self._finishing = finishing
        self._canary = Canary(index, watcher, sessions)
        self._shadows = shadows

    async def serve(self, call: Call) -> None:
        authenticator, headers = self._watcher.authenticator, call.downstream.headers
        try:
            try:
                caller = authenticator.authenticate(headers)
            except UnknownKey:
                caller = await authenticator.authenticate_patiently(headers)
        except Refusal as refusal:
            self._turn_away(call, refusal)
            return
        call.caller, call.payer = caller, call.runtime.payers[caller.name]
        call.downstream.holder = caller.name
        attempts: list[Attempt] = []
        self._open_requests[self._index] += 1
        self._watchdog.add(call, attempts)
        try:
            if call.payer.is_limited and self._limit(call) is Outcome.DECIDE_AGAIN:
                await self._limit_once_leased(call)
            self._limit_open_requests(call)
            if (candidate := call.runtime.candidate) is None:
                data = await receive_body(call)
                if not read_at_once(call, data):
                    await read_in_a_thread(call, data)
            else:
                await self._canary.read(call, candidate)
            if call.payer.end_users is not None:
                self._limiter.admit_end_user(call, call.payer.end_users)
            if (chains := call.runtime.hooks) is not None:
                await on_request(call, chains, self._sessions)
            outcome = Outcome.CONTINUE
            if _has_context(call):
                outcome = await read_context(call, self._sessions)
            if outcome is Outcome.CONTINUE:
                outcome = await self._answer(call, attempts)
            while outcome is Outcome.DECIDE_AGAIN:
                await sleep(0)  # Let other requests go on first.
                call.runtime = call.runtime.newest()
                outcome = await self._answer(call, attempts)
            if call.trial is not None:
                await self._canary.remember(call, attempts)
            if call.hooked is not None and call.hooked.chain.on_response:
                await on_response(call, call.hooked)
        except Refusal as refusal:
            call.response.refuse(refusal)
        except CancelledError:
            _note_cancellation(call, attempts)
        except Exception:
            log.exception("request %s failed", call.id)
            call.response.refuse(Refusal(500, "internal_error", "the gateway failed; see its log"))
        self._settle(call, attempts)

    async def _answer(self, call: Call, attempts: list[Attempt]) -> Outcome:
        """The phases from routing to dispatch, which may have to run more than once."""
        decision = self._route(call)
        if decision.refusal is not None:
            call.response.refuse(decision.refusal)
            return Outcome.ANSWERED

        if self._limit_tokens(call) is Outcome.DECIDE_AGAIN:
            await sleep(LEASE_POLL_SECONDS)
            return Outcome.DECIDE_AGAIN

        # Each `if` spares the requests that don't need a phase the cost of its coroutine.
        outcome = Outcome.CONTINUE
        if decision.awaits is not None or call.facts.session is not None:
            outcome = await self._ask_for_facts(call, decision)
        if outcome is Outcome.CONTINUE and (call.runtime.caches or call.endpoint is COUNT_TOKENS):
            outcome = await self._look_in_cache(call, decision)
        if outcome is Outcome.CONTINUE:
            outcome = await self._dispatcher.dispatch(call, decision, attempts)
        return outcome

    def _turn_away(self, call: Call, refusal: Refusal) -> None:
        call.response.refuse(refusal)
        self._accountant.count_unauthenticated(call)
        call.finish()

    def _limit(self, call: Call) -> Outcome:
        try:
            self._limiter.admit(call)
        except AwaitsLease:
            return Outcome.DECIDE_AGAIN
        return Outcome.CONTINUE

    async def _limit_once_leased(self, call: Call) -> None:
        """Another process asks the cluster for a larger lease, and sends no word."""
        outcome = Outcome.DECIDE_AGAIN
        while outcome is Outcome.DECIDE_AGAIN:
            await sleep(LEASE_POLL_SECONDS)
            outcome = self._limit(call)

    def _limit_open_requests(self, call: Call) -> None:
        if sum(self._open_requests) > call.runtime.max_open_requests:
            message = "the gateway has too many open requests"
            raise Refusal(503, "overloaded", message, retry_after=1)

    def _route(self, call: Call) -> Decision:
        decision = call.decision = decide(call.facts, call.runtime.view)
        return decision

    def _limit_tokens(self, call: Call) -> Outcome:
        if (call.counted is not None or call.end_user is not None) and not call.is_confirmed:
            try:
                self._limiter.confirm(call)
            except AwaitsLease:
                return Outcome.DECIDE_AGAIN
        return Outcome.CONTINUE

    async def _ask_for_facts(self, call: Call, decision: Decision) -> Outcome:
        """Asks a model for the prompt's class, or the cluster for a session's earlier choices."""
        facts, runtime = call.facts, call.runtime
        if decision.awaits is not None:
            await self._classifier.supply(decision.awaits, facts, runtime)
            return Outcome.DECIDE_AGAIN
        if self._sessions.is_shared:
            keys = session_keys(decision, runtime.table, facts.session_key)
            if await self._sessions.fetch(keys, runtime.view):
                return Outcome.DECIDE_AGAIN
        return Outcome.CONTINUE

    async def _look_in_cache(self, call: Call, decision: Decision) -> Outcome:
        """A token count is never cached, but the gateway may have to estimate it instead."""
        if call.endpoint is COUNT_TOKENS:
            is_answered = count_locally(call, decision)
        else:
            is_answered = await self._cache.serve(call, decision)
        return Outcome.ANSWERED if is_answered else Outcome.CONTINUE

    def _settle(self, call: Call, attempts: list[Attempt]) -> None:
        """Writes the row before the last bytes leave, so that a whole answer always has a row."""
        self._open_requests[self._index] -= 1
        self._watchdog.remove(call)
        # `on_finish` runs once the answer has left, so its request can't wait for a batch.
        hooked = call.hooked if call.hooked is not None and call.hooked.chain.on_finish else None
        try:
            row = self._accountant.settle(call, attempts)
        finally:
            call.downstream.release(call.downstream.reserved)
            self._accountant.spooler.finish(call, may_wait=hooked is None)
        if hooked is not None:
            self._finishing.start(call, hooked, row)
        if call.trial is not None:
            self._canary.count(call, call.trial, row)
        if call.runtime.shadows and attempts:
            self._shadows.follow(call, row)


def _has_context(call: Call) -> bool:
    """OpenAI's plain endpoints carry nothing between turns, unless chat has to be translated."""
    if call.endpoint is CHAT:
        return call.runtime.translates_chat
    return call.endpoint.dialect is not CHAT.dialect


def _note_cancellation(call: Call, attempts: list[Attempt]) -> None:
    response = call.response
    if call.has_expired:
        response.refuse(Refusal(408, "request_timeout", "the body took too long to arrive"))
        return
    response.status = _CLIENT_LEFT
    usage = attempts[-1].usage if attempts else None
    if response.first_output and usage is not None:  # Leaving during an answer is no failure.
        usage.stop_reason = usage.stop_reason or "client_left"
    else:
        response.error = "client_left"
