"""Sending a copy of a request to another model, once its caller has been answered."""

import asyncio
import logging
from contextlib import suppress
from time import monotonic

import msgspec

from fastproxy.errors import Refusal
from fastproxy.gateway.accounting import Accountant
from fastproxy.gateway.admission.budgets import BudgetReservations
from fastproxy.gateway.admission.leases import AwaitsLease
from fastproxy.gateway.admission.shedding import Shedder
from fastproxy.gateway.admission.slots import Slots
from fastproxy.gateway.call import Call
from fastproxy.gateway.canary import falls_within
from fastproxy.gateway.dispatch.attempt import Attempt
from fastproxy.gateway.dispatch.failures import Fault
from fastproxy.gateway.dispatch.outgoing import is_slow_to_prepare, prepare_ahead
from fastproxy.gateway.dispatch.timeouts import Watchdog
from fastproxy.gateway.peers import Key, Peer
from fastproxy.gateway.server.null_downstream import ByteQuota, NullDownstream
from fastproxy.routing.balancing.backends import order_backends
from fastproxy.routing.catalog import Model
from fastproxy.routing.costs import expected_cost
from fastproxy.routing.decide import Decision
from fastproxy.routing.fleet import HEALTHY
from fastproxy.routing.shadows import may_shadow
from fastproxy.services.snapshot.live import is_drained
from fastproxy.state.board import Board
from fastproxy.state.counters import SHADOWS_DROPPED
from fastproxy.state.row import SHADOW, Row

log = logging.getLogger(__name__)

_MOST_OPEN = 256
_MOST_BYTES = 64 * 2**20
_SHORTEST_WAIT_SECONDS = 60.0
_TIMES_THE_ORIGINAL = 10
_GIVE_WAY_SECONDS = 0.01


class Shadows:
    """One worker's. A shadow is one attempt: it never queues, retries or counts against health."""

    def __init__(
        self,
        index: int,
        board: Board,
        slots: Slots,
        budgets: BudgetReservations,
        watchdog: Watchdog,
        accountant: Accountant,
        shedder: Shedder,
    ) -> None:
        self._index = index
        self._board = board
        self._slots = slots
        self._budgets = budgets
        self._watchdog = watchdog
        self._accountant = accountant
        self._shedder = shedder
        self._room = ByteQuota(_MOST_BYTES)
        self._open: dict[asyncio.Task[None], Call] = {}
        self._sending: dict[Peer, dict[asyncio.Task[None], Call]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def follow(self, call: Call, row: Row) -> None:
        """For a request that reached a backend."""
        facts, context = call.facts, call.conversation
        found = call.runtime.shadows.get(facts.model or call.runtime.config.default_model or "")
        if (
            found is None
            or call.endpoint.is_free
            or row.status == 499
            or row.error == "refused_by_hook"
        ):
            return
        if context is not None and (context.location is not None or context.is_expanded):
            return  # The other model does not have the earlier turns.
        model, percent = found
        if not (may_shadow(model, facts) and falls_within(percent, model.name, call)[0]):
            return
        is_busy = 2 * sum(self._board.open_requests) > call.runtime.max_open_requests
        if (
            is_busy
            or self._shedder.is_strained
            or self._board.draining
            or len(self._open) >= _MOST_OPEN
            or call.body.size > self._room.left
        ):
            self._count_drop()
            return
        shadow = self._copy(call, row, model)
        task = asyncio.create_task(self._run(shadow, model, row.latency_ms / 1000))
        self._open[task] = shadow
        task.add_done_callback(self._open.pop)

    def _copy(self, call: Call, row: Row, model: Model) -> Call:
        shadow = Call(
            NullDownstream(call.downstream, self._room),
            call.endpoint,
            call.runtime,
            f"{call.id}-{SHADOW}",
        )
        shadow.downstream.count(call.body.size)
        shadow.caller, shadow.payer, shadow.original = call.caller, call.runtime.payers[None], row
        shadow.body, shadow.facts, shadow.conversation = call.body, call.facts, call.conversation
        shadow.is_read = shadow.is_ordinary = True
        shadow.streams, shadow.forwarded_headers = call.streams, call.forwarded_headers
        shadow.decision = Decision(SHADOW, [model], tag=SHADOW)
        if call.hooked is not None and call.hooked.chain.on_upstream:
            shadow.hooked = msgspec.structs.replace(call.hooked, outcomes=())
        return shadow

    async def _run(self, call: Call, model: Model, original_seconds: float) -> None:
        try:
            attempt = None
            with suppress(Refusal, AwaitsLease):
                attempt = self._admit(call, model)
            if attempt is None:
                self._count_drop()
            else:
                await self._send(
                    call,
                    attempt,
                    max(_SHORTEST_WAIT_SECONDS, _TIMES_THE_ORIGINAL * original_seconds),
                )
        except Exception:
            log.exception("the shadow %s failed", call.id)
        finally:
            call.downstream.release(call.downstream.reserved)

    def _admit(self, call: Call, model: Model) -> Attempt | None:
        runtime, now = call.runtime, monotonic()
        for option in order_backends(model, (), call.facts, runtime.view):
            peer = runtime.peers[option.choice.index]
            keys = [
                k for k in peer.shuffled_keys() if runtime.cooldown_until[k.cooldown_row] <= now
            ]
            if keys and runtime.view.health(peer.backend) == HEALTHY and self._room_at(peer) > 0:
                return self._attempt_at(call, peer, keys[0])
        return None

    def _attempt_at(self, call: Call, peer: Peer, key: Key) -> Attempt:
        attempt = Attempt(call, peer, key, None, self._slots, self._budgets)
        attempt.has_slot = False
        if call.payer.caps:
            held = self._budgets.hold(call, peer.backend, expected_cost(peer.backend, call.facts))
            if isinstance(held, Refusal):
                raise held
            attempt.hold = held
        return attempt

    async def _send(self, call: Call, attempt: Attempt, seconds: float) -> None:
        peer, response, task = attempt.peer, call.response, asyncio.current_task()
        assert task is not None
        call.peer, counts = peer, self._board.shadows_at(peer.cells)
        counts[self._index] += 1
        self._sending.setdefault(peer, {})[task] = call
        self._timer = self._timer or asyncio.get_running_loop().call_later(
            _GIVE_WAY_SECONDS, self._give_way
        )
        self._watchdog.add(call, [attempt])
        try:
            async with asyncio.timeout(seconds):
                if call.body.is_large and is_slow_to_prepare(call, peer):
                    await prepare_ahead(call, peer)
                failure = attempt.failure = await attempt.run()
            if failure is not None and failure.fault is not Fault.MIDWAY:
                response.status = failure.error.status if failure.error else failure.status
                response.error = failure.code
        except Refusal as refusal:
            response.status, response.error = refusal.status, refusal.code
        except TimeoutError:
            response.status, response.error = 504, "upstream_timeout"
        except asyncio.CancelledError:
            response.status, response.error = 503, "shadow_dropped"
            self._count_drop()
        finally:
            self._watchdog.remove(call)
            if self._sending.get(peer, {}).pop(task, None):
                counts[self._index] -= 1
            attempt.release()
            self._accountant.settle(call, [attempt])
            self._accountant.spooler.write()

    def _room_at(self, peer: Peer) -> int:
        """Callers do not see shadows, so these keep to half of what the callers leave free."""
        if peer.max_inflight is None:
            return _MOST_OPEN
        free = peer.max_inflight - sum(peer.cells.inflight)
        return (free + 1) // 2 - sum(self._board.shadows_at(peer.cells))

    def _give_way(self) -> None:
        """Cuts the newest shadows where callers are filling a server, and all at a drained one."""
        self._sending = {peer: each for peer, each in self._sending.items() if each}
        for peer, sending in self._sending.items():
            while sending and (
                self._room_at(peer) < 0
                or is_drained(peer.backend, next(iter(sending.values())).runtime.view.drained)
            ):
                sending.popitem()[0].cancel()
                self._board.shadows_at(peer.cells)[self._index] -= 1
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_GIVE_WAY_SECONDS, self._give_way) if self._sending else None

    def _count_drop(self) -> None:
        self._board.worker_counters[self._index][SHADOWS_DROPPED] += 1
