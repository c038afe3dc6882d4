"""Each node's figures for the current step of a rollout."""

from fastproxy.state.cluster.client import RedisClient

_KEPT_MS = 86_400_000
_EXCHANGE = f"""
local key = prefix .. 'rollout:' .. ARGV[1]
redis.call('HSET', key, ARGV[2], ARGV[3])
redis.call('PEXPIRE', key, {_KEPT_MS})
return redis.call('HVALS', key)
"""


class SharedSides:
    def __init__(self, client: RedisClient, run: str) -> None:
        """By `run`, so that what a node served before a restart still counts."""
        self._exchange = client.script(_EXCHANGE)
        self._run = run

    def exchange(self, stage: int, own: bytes) -> list[bytes]:
        """Every node's, this one's included."""
        return list(self._exchange(stage, self._run, own))
