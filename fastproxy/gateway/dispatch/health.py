"""What a failed attempt says about its backend: cooldowns, ejections and a line in the log."""

import logging
from time import monotonic
from typing import Final

from fastproxy.gateway.dispatch.failures import Failure, Fault
from fastproxy.gateway.peers import Key, Peer
from fastproxy.rate_limited_log import RateLimit
from fastproxy.routing.catalog import server_label
from fastproxy.state.board import Board
from fastproxy.state.counters import FAILED_ATTEMPTS

log = logging.getLogger(__name__)

# Without it, `lowest-latency` would keep trying a backend that never answers, to measure it.
_LATENCY_OF_A_FAILURE: Final = 30.0


class HealthTracker:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._log_limit = RateLimit(seconds=1)

    def note_failure(self, failure: Failure, key: Key, peers: list[Peer]) -> None:
        """`peers` are all that there are."""
        now, peer = monotonic(), failure.peer
        provider = server_label(peer.backend.server)
        peer.counters[FAILED_ATTEMPTS] += 1
        if failure.fault is Fault.KEY and not failure.is_blameless:
            peer.cells.note_refused_key(now)
            if peer.signer is not None:
                peer.signer.credentials.note_refusal()
        if failure.cooldown_seconds:
            until = self._board.cooldown_until
            # A backend that lacks its model lacks it under every key.
            for each in peer.keys if failure.fault is Fault.SETUP else [key]:
                row = each.cooldown_row
                until[row] = max(until[row], now + failure.cooldown_seconds)
        if failure.counts_against_health:
            self._count(failure, peers, now)
        else:
            peer.cells.note_answer()
            peer.backend_cells.note_answer()
        if failure.fault in (Fault.REQUEST, Fault.WINDOW, Fault.DECLINED):
            return
        if failure.fault is not Fault.MIDWAY or not failure.is_blameless:
            with self._board.lock:
                peer.cells.record_failure(now, failure.status, failure.code)
        if peer.backend.is_timed and not failure.is_blameless:
            peer.backend_cells.note_latency(_LATENCY_OF_A_FAILURE)
        if self._log_limit.allows(provider):
            log.warning("provider %s, for %s, %s", provider, peer.backend.model, failure.describe())

    def _count(self, failure: Failure, peers: list[Peer], now: float) -> None:
        peer, backend = failure.peer, failure.peer.backend
        with self._board.lock:
            for_backend = peer.backend_cells.note_failure(now)
            for_server = peer.cells.note_failure(now) if failure.is_of_the_server else 0.0
        if for_backend and not for_server:
            # A server is as good as ejected while all of its backends are.
            siblings = [each for each in peers if each.backend.server == backend.server]
            left = (each.backend_cells.ejection_left(now) for each in siblings)
            if for_server := min(left, default=0.0):
                with self._board.lock:
                    peer.cells.eject_until(now + for_server)
        provider = server_label(backend.server)
        if for_server:
            log.warning("provider %s keeps failing; ejected for %.0f s", provider, for_server)
        elif for_backend:
            message = "provider %s keeps failing for %s; that backend is ejected for %d s"
            log.warning(message, provider, backend.model, for_backend)
