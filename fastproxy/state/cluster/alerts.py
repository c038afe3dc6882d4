"""Agreeing on which node sends an alert."""

from fastproxy.state.cluster.client import RedisClient

_SENDING_MS = 60_000
_SENT_MS = 35 * 86_400_000
_CLAIM = """
local key = prefix .. 'alert:' .. ARGV[1]
local holder = redis.call('GET', key)
if holder and holder ~= ARGV[2] and ARGV[2] ~= 'sent' then return holder end
redis.call('SET', key, ARGV[2], 'PX', ARGV[3])
return ARGV[2]
"""


class AlertClaims:
    def __init__(self, client: RedisClient, node: str) -> None:
        self._claim = client.script(_CLAIM)
        self._node = node

    def claim(self, name: str) -> bool | None:
        """True if it is this node's to send, None if it was sent. A dead node's claim lapses."""
        holder = self._claim(name, self._node, _SENDING_MS).decode()
        return None if holder == "sent" else bool(holder == self._node)

    def note_sent(self, name: str) -> None:
        self._claim(name, "sent", _SENT_MS)
