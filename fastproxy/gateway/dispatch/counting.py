"""Answering `count_tokens` with an estimate, for backends that can't count."""

import msgspec

from fastproxy.dialects.endpoints import COUNT_TOKENS
from fastproxy.gateway.call import Call
from fastproxy.gateway.peers import Peer
from fastproxy.routing.decide import Decision
from fastproxy.routing.eligibility import open_backends


def count_locally(call: Call, decision: Decision) -> bool:
    """Answers `count_tokens` with the estimate, unless the leading model can count for itself."""
    backends = open_backends(decision.chain[0], call.facts)
    peers = [call.runtime.peers[backend.index] for backend in backends]
    if any(COUNT_TOKENS in peer.natives for peer in peers):
        return False
    answer_with_estimate(call, peers[0])
    return True


def answer_with_estimate(call: Call, peer: Peer) -> None:
    call.peer = peer
    call.response.headers.append(("x-fastproxy-estimated", "true"))
    estimate = {"input_tokens": call.facts.prompt_tokens or 0}
    call.response.last_bytes = msgspec.json.encode(estimate)
