"""A request for which the cluster has room, though this node's lease has none yet."""

from time import monotonic

from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call
from fastproxy.state.leases import REACHABLE_SECONDS, Lease

LEASE_POLL_SECONDS = 0.01
# Longer than it takes to find that Redis is gone, so that an outage refuses nobody.
_LONGEST_WAIT_SECONDS = REACHABLE_SECONDS + 0.5


class AwaitsLease(Exception):
    """More has been asked for. Try again in a moment."""


def beyond_lease(call: Call, lease: Lease, amount: int, limit: str) -> Refusal:
    """Raises `AwaitsLease` while waiting may help. Call it under the board's lock."""
    call.lease_asked_at = call.lease_asked_at or monotonic()
    if monotonic() > call.lease_asked_at + _LONGEST_WAIT_SECONDS:
        message = f"what is left of {limit} is held by other nodes"
    elif lease.ask_for(amount):
        raise AwaitsLease
    else:
        message = f"the cluster can't be reached, and this node has used its share of {limit}"
    return Refusal(429, "node_share_used", message, retry_after=1)
