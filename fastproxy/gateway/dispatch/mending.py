"""Changing a request that a backend has refused, so that it can be sent there once more."""

from fastproxy.dialects.request.amendment import Amendment
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.gateway.call import Call
from fastproxy.gateway.conversation.signatures import disown_signatures
from fastproxy.gateway.dispatch.amending import (
    amended_after,
    refused_for_good,
    remember_refused,
    shows_a_cure,
)
from fastproxy.gateway.dispatch.attempt import Attempt
from fastproxy.gateway.dispatch.failures import FAULTS_OF_A_REQUEST, Failure
from fastproxy.gateway.dispatch.outgoing import in_its_dialect, prepare_ahead
from fastproxy.gateway.peers import Peer

_MOST_LOWERINGS = 2
"""Engines check the cap alone first, and give the prompt's length only in a second refusal."""


def may_be_mended(call: Call, failure: Failure) -> bool:
    if failure.fault not in FAULTS_OF_A_REQUEST or failure.words is None:
        return False
    return call.conversation is not None or shows_a_cure(failure.words)


class RequestRepair:
    """Mends one request for one backend."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._refused: frozenset[str] = frozenset()
        self._lowerings = 0

    async def mend(self, attempt: Attempt, failure: Failure) -> bool:
        """True if the request is now different, and worth repeating."""
        call, peer, words = self._call, attempt.peer, failure.words
        if call.conversation and disown_signatures(call, call.conversation, failure.body):
            await prepare_ahead(call, peer)
            return True
        if words is None or not isinstance(call.body, JsonBody) or not shows_a_cure(words):
            return False
        await prepare_ahead(call, peer)
        body, tried = in_its_dialect(call, peer)[2], attempt.amendment or Amendment()
        amendment = amended_after(call, peer, body, tried, words)
        if amendment is None:
            return False
        if amendment.cap == tried.cap:
            self._refused |= refused_for_good(call, peer, body, words)
        elif self._lowerings < _MOST_LOWERINGS:
            self._lowerings += 1
        else:
            return False
        call.amendments = (call.amendments or {}) | {peer.backend: amendment}
        return True

    def remember(self, peer: Peer) -> None:
        """Call it once the request has been answered, which proves the fields were the cause."""
        if self._refused:
            remember_refused(self._call, peer, self._refused)
