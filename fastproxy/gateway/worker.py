"""A request, phase by phase."""

import itertools
import logging
import secrets
from asyncio import CancelledError, sleep

from granian.rsgi import HTTPProtocol, Scope

from fastproxy.dialects.endpoints import ENDPOINTS
from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call
from fastproxy.gateway.cors import cors_headers
from fastproxy.gateway.dispatch import Dispatcher
from fastproxy.gateway.follower import WorkerFollower
from fastproxy.gateway.pages import serve_page
from fastproxy.gateway.reading import apply_headers, is_ordinary, read_body
from fastproxy.gateway.watchdog import Watchdog
from fastproxy.routing.decide import decide
from fastproxy.services.facts import RequestFacts

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, index: int, follower: WorkerFollower, dispatcher: Dispatcher) -> None:
        self.watchdog = Watchdog()
        self.dispatcher = dispatcher
        self._index = index
        self._follower = follower
        self._open_requests = follower.board.open_requests
        self._request_ids = map(f"req_{secrets.token_hex(8)}%08x".__mod__, itertools.count())

    async def __rsgi__(self, scope: Scope, proto: HTTPProtocol) -> None:
        follower = self._follower
        runtime = follower.current
        endpoint = ENDPOINTS.get(scope.path)
        if endpoint is None or runtime is None or scope.method != "POST":
            serve_page(scope, proto, follower, next(self._request_ids))
            return

        call = Call(scope, proto, endpoint, runtime, next(self._request_ids))
        headers = scope.headers
        open_requests = self._open_requests
        open_requests[self._index] += 1
        unwatched = self.watchdog.young
        unwatched.add(call)
        try:
            # Admit.
            if runtime.origins:
                call.headers += cors_headers(runtime.origins, headers)
            if sum(open_requests) > runtime.max_open_requests:
                message = "the gateway has too many open requests"
                raise Refusal(503, "overloaded", message, retry_after=1)

            # Authenticate.
            caller = follower.authenticator.authenticate(headers)

            # Read.
            ordinary = is_ordinary(headers.keys())
            body = call.body = await read_body(call, headers, ordinary)
            facts = call.facts = RequestFacts(caller, body, headers, endpoint.generates_text)
            if not ordinary:
                apply_headers(call, headers)

            while True:
                # Route.
                decision = call.decision = decide(facts, runtime.view)
                if decision.refusal is not None:
                    call.refuse(decision.refusal)
                    break

                # Reserve a slot, dispatch, and relay what comes back.
                if await self.dispatcher.dispatch(call, decision):
                    break
                await sleep(0)  # Another worker took the room that the decision counted on.
        except Refusal as refusal:
            call.refuse(refusal)
        except CancelledError:
            if call.expired:
                call.refuse(Refusal(408, "request_timeout", "the body took too long to arrive"))
            elif call.send is None:
                proto.response_empty(499, [])  # Nobody reads it, but Granian wants an answer.
        except Exception:
            log.exception("request failed")
            call.refuse(Refusal(500, "internal_error", "the gateway failed; see its log"))
        finally:
            # Settle: however the request ended, this runs once.
            open_requests[self._index] -= 1
            unwatched.discard(call)
            if call.watch is not None:
                call.watch.stop()
                call.watch = None
            call.send = None
