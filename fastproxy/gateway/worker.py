"""A worker: it puts the pipeline together, and gives it the requests that are for a model."""

import itertools
import secrets
from collections.abc import Awaitable
from time import monotonic
from typing import Final

from fastproxy.dialects.endpoints import DIALECTS, ENDPOINTS, STORED, STORED_PREFIX
from fastproxy.errors import Refusal
from fastproxy.gateway.accounting import Accountant
from fastproxy.gateway.admission.budgets import BudgetReservations
from fastproxy.gateway.admission.rate_limits import RateLimiter
from fastproxy.gateway.admission.shedding import Shedder
from fastproxy.gateway.admission.slots import Slots
from fastproxy.gateway.cache.lookup import ResponseCache
from fastproxy.gateway.call import Call
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.dispatch.dispatcher import Dispatcher
from fastproxy.gateway.dispatch.timeouts import Watchdog
from fastproxy.gateway.hooking.finish import Finishing
from fastproxy.gateway.pipeline import Pipeline
from fastproxy.gateway.response.writer import JSON
from fastproxy.gateway.routes import serve_own_route
from fastproxy.gateway.server.clients import Clients
from fastproxy.gateway.server.cors import cors_headers
from fastproxy.gateway.server.downstream import Downstream
from fastproxy.gateway.server.intake import Handler
from fastproxy.gateway.shadow import Shadows
from fastproxy.gateway.watcher import WorkerWatcher
from fastproxy.services.placement.placer import Placer
from fastproxy.state.cache import AnswerCache
from fastproxy.state.spool import SpoolWriter

_SHED = Refusal(503, "overloaded", "the gateway has no CPU left for this request")
_SHED_HEADERS: Final = [("content-type", JSON), ("retry-after", "1")]
_SHED_BODIES: Final = {dialect: dialect.refusal_body(_SHED) for dialect in DIALECTS.values()}


class Worker(Handler):
    def __init__(
        self,
        index: int,
        watcher: WorkerWatcher,
        slots: Slots,
        spool: SpoolWriter,
        answers: AnswerCache,
        sessions: SessionStore,
        placer: Placer,
        clients: Clients,
        finishing: Finishing,
    ) -> None:
        board = watcher.board
        cache, limiter = ResponseCache(answers, watcher.embedder), RateLimiter(index, board)
        budgets = BudgetReservations(index, board)
        self.dispatcher = dispatcher = Dispatcher(board, slots, budgets, cache, sessions, placer)
        self._watchdog = watchdog = Watchdog()
        self._accountant = accountant = Accountant(index, board, spool, limiter)
        self._shedder = shedder = Shedder(monotonic())
        shadows = Shadows(index, board, slots, budgets, watchdog, accountant, shedder)
        self._pipeline = Pipeline(
            index,
            watcher,
            sessions,
            limiter,
            cache,
            dispatcher,
            watchdog,
            accountant,
            finishing,
            shadows,
        )
        clients.with_open_requests = watchdog.clients
        self._clients = clients
        self._buffers = clients.buffers
        self._watcher = watcher
        self._index = index
        self._request_ids = map(f"req_{secrets.token_hex(8)}%08x".__mod__, itertools.count())

    def clients(self) -> Clients:
        return self._clients

    def handle(self, downstream: Downstream) -> Awaitable[None]:
        runtime, request_id = self._watcher.current, next(self._request_ids)
        endpoint = ENDPOINTS.get(downstream.path) if downstream.method == "POST" else None
        if endpoint is None and downstream.path.startswith(STORED_PREFIX):
            endpoint = STORED.get(downstream.method)
        if endpoint is None or runtime is None:
            return serve_own_route(downstream, self._watcher, request_id)
        self._buffers.limit = runtime.max_buffered_bytes
        call = Call(downstream, endpoint, runtime, request_id)
        if runtime.origins:
            call.response.headers += cors_headers(runtime.origins, downstream.headers)
        return self._pipeline.serve(call)

    def admits(self) -> bool:
        return self._shedder.admits()

    def shed(self, downstream: Downstream) -> bool:
        """Refuses without waking the event loop, since refusing must cost far less than serving."""
        endpoint, runtime = ENDPOINTS.get(downstream.path), self._watcher.current
        if endpoint is None or runtime is None or downstream.method != "POST":
            return False
        caller = self._watcher.authenticator.recognize(downstream.headers)
        if caller is not None and self._shedder.spares(caller.name or ""):
            return False
        self._shedder.refused += 1
        headers = [("x-request-id", next(self._request_ids)), *_SHED_HEADERS]
        if (name := endpoint.dialect.request_id_header) is not None:
            headers.append((name, headers[0][1]))
        if runtime.origins:
            headers += cors_headers(runtime.origins, downstream.headers)
        downstream.respond(503, headers, _SHED_BODIES[endpoint.dialect])
        return True

    def tick(self) -> None:
        self._watcher.board.ticked_at[self._index] = monotonic()
        self._watchdog.tick()
        if (runtime := self._watcher.current) is not None:
            self._shedder.tick(monotonic(), runtime.config.limits.max_lag_ms / 1000)
        self._accountant.count_shed(self._shedder.refused)
