"""Which nodes are up, and what each says of itself."""

from typing import Any

import orjson

from fastproxy.state.cluster.client import RedisClient

_GONE_AFTER_MS = 5000

_ANNOUNCE = f"""
redis.call('ZADD', prefix .. 'alive', now, ARGV[1])
redis.call('HSET', prefix .. 'nodes', ARGV[1], ARGV[2])
redis.call('HSET', prefix .. 'serving', ARGV[1], ARGV[3])
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', prefix .. 'alive', 0, now - {_GONE_AFTER_MS})) do
    redis.call('ZREM', prefix .. 'alive', gone)
    redis.call('HDEL', prefix .. 'nodes', gone)
    redis.call('HDEL', prefix .. 'serving', gone)
end
return redis.call('ZCARD', prefix .. 'alive')
"""
_LIST = f"""
local found, since = {{}}, now - {_GONE_AFTER_MS}
for _, node in ipairs(redis.call('ZRANGEBYSCORE', prefix .. 'alive', since, '+inf')) do
    found[#found + 1] = {{node, redis.call('HGET', prefix .. ARGV[1], node)}}
end
return found
"""
_LEAVE = """
redis.call('ZREM', prefix .. 'alive', ARGV[1])
redis.call('HDEL', prefix .. 'nodes', ARGV[1])
redis.call('HDEL', prefix .. 'serving', ARGV[1])
"""


class Roster:
    def __init__(self, client: RedisClient, node: str) -> None:
        self._node = node
        self._announce = client.script(_ANNOUNCE)
        self._list = client.script(_LIST)
        self._leave = client.script(_LEAVE)

    def announce(self, summary: dict[str, Any], serving: tuple[int, int]) -> int:
        """`serving` is the epoch and revision that all its workers have. Returns the node count."""
        return int(self._announce(self._node, orjson.dumps(summary), orjson.dumps(serving)))

    def others(self) -> dict[str, dict[str, Any]]:
        return self._of_others("nodes")

    def behind(self, serving: tuple[int, int]) -> list[str]:
        return [node for node, at in self._of_others("serving").items() if tuple(at) < serving]

    def leave(self) -> None:
        self._leave(self._node)

    def _of_others(self, table: str) -> dict[str, Any]:
        found = {node.decode(): orjson.loads(value) for node, value in self._list(table)}
        found.pop(self._node, None)
        return found
