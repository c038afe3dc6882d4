"""What a failed attempt says about its provider: cooldowns, ejections and a line in the log."""

import logging
from time import monotonic
from typing import Final

from fastproxy.gateway.dispatch.failures import Failure, Fault
from fastproxy.gateway.peers import Key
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

    def note_failure(self, failure: Failure, key: Key) -> None:
        now, peer = monotonic(), failure.peer
        provider = server_label(peer.backend.server)
        peer.counters[FAILED_ATTEMPTS] += 1
        if failure.fault is Fault.KEY and peer.signer is not None:
            peer.signer.credentials.note_refusal()
        if failure.cooldown_seconds:
            until = self._board.cooldown_until
            # A backend that lacks its model lacks it under every key.
            for each in peer.keys if failure.fault is Fault.SETUP else [key]:
                row = each.cooldown_row
                until[row] = max(until[row], now + failure.cooldown_seconds)
        if failure.counts_against_health:
            with self._board.lock:
                ejected_for = peer.cells.note_failure(now)
            if ejected_for:
                log.warning("provider %s keeps failing; ejected for %d s", provider, ejected_for)
        else:
            peer.cells.note_answer()
        if failure.fault in (Fault.REQUEST, Fault.WINDOW):
            return
        if peer.backend.is_timed:
            peer.backend_cells.note_latency(_LATENCY_OF_A_FAILURE)
        if self._log_limit.allows(provider):
            log.warning("provider %s, for %s, %s", provider, peer.backend.model, failure.describe())
