"""The steps that a plan can ask the dispatcher to take."""

from dataclasses import dataclass

from fastproxy.gateway.dispatch.attempt import Attempt
from fastproxy.gateway.peers import Peer
from fastproxy.routing.catalog import Model


@dataclass
class Pause:
    """Sleep: the backoff before a retry, or the wait for a larger lease."""

    seconds: float


@dataclass
class WaitForSlot:
    """Queue until one of these peers, all at their `max_inflight`, has room."""

    peers: list[Peer]


@dataclass
class LookInCache:
    """Look for a fallback model's cached answer before calling it."""

    model: Model


@dataclass
class Prepare:
    """Rewrite a large body for this peer, off the event loop."""

    peer: Peer


Step = Attempt | Pause | WaitForSlot | LookInCache | Prepare
