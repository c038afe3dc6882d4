"""A request, phase by phase."""

import itertools
import logging
import secrets
from asyncio import CancelledError, sleep
from time import monotonic
from typing import Final

from granian.rsgi import HTTPProtocol, Scope

from fastproxy.dialects.endpoints import CHAT, COUNT_TOKENS, ENDPOINTS, STORED, STORED_PREFIX
from fastproxy.dialects.failures import refusal_body
from fastproxy.errors import Refusal
from fastproxy.gateway.caching import Cacher
from fastproxy.gateway.call import JSON, Call
from fastproxy.gateway.cors import cors_headers
from fastproxy.gateway.dialogue import Dialogue
from fastproxy.gateway.dispatch import Dispatcher
from fastproxy.gateway.follower import WorkerFollower
from fastproxy.gateway.limits import Limiter
from fastproxy.gateway.memory import Memory
from fastproxy.gateway.outgoing import count_locally
from fastproxy.gateway.pages import serve_page
from fastproxy.gateway.purse import Purse
from fastproxy.gateway.reading import read_request
from fastproxy.gateway.runtime import Runtime
from fastproxy.gateway.sessions import session_keys
from fastproxy.gateway.settle import Settler
from fastproxy.gateway.shares import LEASE_POLL_SECONDS, AwaitsLease
from fastproxy.gateway.shedding import Shedder
from fastproxy.gateway.slots import Slots
from fastproxy.gateway.watchdog import Watchdog
from fastproxy.routing.decide import decide
from fastproxy.services.judging import Judge
from fastproxy.state.cache import AnswerCache
from fastproxy.state.spool import SpoolWriter

log = logging.getLogger(__name__)

_SHED = Refusal(503, "overloaded", "the gateway has no CPU left for this request")
_SHED_HEADERS: Final = [("content-type", JSON), ("retry-after", "1")]
_SHED_BODIES: Final = {
    each.dialect: refusal_body(_SHED, each.dialect) for each in ENDPOINTS.values()
}


class Worker:
    def __init__(
        self,
        index: int,
        follower: WorkerFollower,
        slots: Slots,
        spool: SpoolWriter,
        cache: AnswerCache,
        memory: Memory,
    ) -> None:
        board = follower.board
        purse = Purse(index, board)
        self._watchdog = Watchdog()
        self._shedder = Shedder(monotonic())
        self._judge = Judge(follower.embedder)
        self._cacher = Cacher(cache, follower.embedder)
        self.dispatcher = Dispatcher(board, slots, purse, self._cacher, memory)
        self._limiter = Limiter(index, board)
        self._settler = Settler(index, board, spool, purse, self._limiter)
        self._memory = memory
        self._index = index
        self._follower = follower
        self._open_requests = board.open_requests
        self._request_ids = map(f"req_{secrets.token_hex(8)}%08x".__mod__, itertools.count())

    def shed(self, scope: Scope, proto: HTTPProtocol) -> bool:
        """Runs on Granian's thread, since refusing must cost far less than serving."""
        if self._shedder.admits():
            return False
        endpoint, runtime = ENDPOINTS.get(scope.path), self._follower.current
        if endpoint is None or runtime is None or scope.method != "POST":
            return False
        self._shedder.refused += 1
        told = [("x-request-id", next(self._request_ids)), *_SHED_HEADERS]
        if runtime.origins:
            told += cors_headers(runtime.origins, scope.headers)
        proto.response_bytes(503, told, _SHED_BODIES[endpoint.dialect])
        return True

    def tick(self) -> None:
        self._watchdog.tick()
        if (runtime := self._follower.current) is not None:
            self._shedder.tick(monotonic(), runtime.config.limits.max_lag_ms / 1000)
        self._settler.count_shed(self._shedder.refused)

    async def __rsgi__(self, scope: Scope, proto: HTTPProtocol) -> None:
        follower = self._follower
        runtime = follower.current
        endpoint = ENDPOINTS.get(scope.path)
        if endpoint is None or runtime is None or scope.method != "POST":
            endpoint = STORED.get(scope.method) if scope.path.startswith(STORED_PREFIX) else None
            if endpoint is None or runtime is None:
                serve_page(scope, proto, follower, next(self._request_ids))
                return

        call = Call(scope, proto, endpoint, runtime, next(self._request_ids))
        headers = scope.headers
        if runtime.origins:
            call.headers += cors_headers(runtime.origins, headers)

        # Authenticate.
        try:
            caller = call.caller = follower.authenticator.authenticate(headers)
        except Refusal as refusal:
            call.refuse(refusal)
            self._settler.count_unauthenticated(call)
            call.finish()
            return
        call.payer = runtime.payers[caller.name]

        open_requests = self._open_requests
        open_requests[self._index] += 1
        unwatched = self._watchdog.young
        unwatched.add(call)
        try:
            if sum(open_requests) > runtime.max_open_requests:
                raise Refusal(
                    503, "overloaded", "the gateway has too many open requests", retry_after=1
                )

            # Read.
            await read_request(call, headers)
            if endpoint.dialect != "chat" or (runtime.translates_chat and endpoint is CHAT):
                call.dialogue = Dialogue(self._memory)
                await call.dialogue.read(call, headers)

            while True:
                try:
                    if await self._serve(call, runtime):
                        break
                except AwaitsLease:
                    await sleep(LEASE_POLL_SECONDS)
        except Refusal as refusal:
            call.refuse(refusal)
        except CancelledError:
            if call.expired:
                call.refuse(Refusal(408, "request_timeout", "the body took too long to arrive"))
            else:
                call.note_departure()
        except Exception:
            log.exception("request %s failed", call.id)
            call.refuse(Refusal(500, "internal_error", "the gateway failed; see its log"))

        # Settle: however the request ended, this runs once.
        open_requests[self._index] -= 1
        unwatched.discard(call)
        if call.watch is not None:
            call.watch.stop()
            call.watch = None
        try:
            self._settler.settle(call)
        finally:
            call.finish()

    async def _serve(self, call: Call, runtime: Runtime) -> bool:
        """False if something has been learnt since the decision, which must be made again."""
        # Route.
        facts = call.facts
        decision = call.decision = decide(facts, runtime.view)
        if decision.refusal is not None:
            call.refuse(decision.refusal)
            return True

        # Limit.
        if call.payer.is_limited and call.counted is None:
            self._limiter.admit(call)

        # Ask a model for what routing could not work out by itself, or the cluster for a session.
        if decision.awaits is not None:
            await self._judge.supply(decision.awaits, facts, runtime)
            return False
        if facts.session is not None and self._memory.is_shared:
            keys = session_keys(decision, runtime.table, facts.session_key)
            if await self._memory.fetch(keys, runtime.view):
                return False

        if call.endpoint is COUNT_TOKENS and count_locally(call, decision):
            return True

        # Cache.
        if runtime.caches and await self._cacher.serve(call, decision):
            return True

        # Reserve a slot and a hold, dispatch, and relay what comes back.
        if await self.dispatcher.dispatch(call, decision):
            return True
        await sleep(0)  # Another worker took the room that the decision counted on.
        return False
