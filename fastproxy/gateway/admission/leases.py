"""Waiting for a larger lease, when the cluster has room for a request and this node has none."""

from time import monotonic

from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call, LeaseWait
from fastproxy.state.leases import REACHABLE_SECONDS, Lease

LEASE_POLL_SECONDS = 0.01
# Longer than it takes to find that Redis is gone, so that an outage refuses nobody.
_LONGEST_WAIT_SECONDS = REACHABLE_SECONDS + 0.5
_NEW_WAIT_AFTER_SECONDS = 1.0


class AwaitsLease(Exception):
    """A larger lease has been asked for. Try again in a moment."""


def beyond_lease(call: Call, lease: Lease, least: int, amount: int, limit: str) -> Refusal:
    """Raises `AwaitsLease` while waiting may help. Call it under the board's lock."""
    now, wait = monotonic(), call.lease_wait
    if wait is None or now > wait.last_look + _NEW_WAIT_AFTER_SECONDS:
        wait = call.lease_wait = LeaseWait(now, now)
    wait.last_look = now
    if not lease.can_ask():
        message = f"the cluster can't be reached, and this node has used its share of {limit}"
    elif now > wait.began + _LONGEST_WAIT_SECONDS:
        message = f"what is left of {limit} is held by other nodes"
    else:
        # Ask once for each renewal, or a slow renewal would lease many times what is needed.
        if wait.asked != (asked := (lease, lease.renewals())):
            wait.asked = asked
            lease.ask_for(least, amount)
        raise AwaitsLease
    return Refusal(429, "node_share_used", message, retry_after=1)
