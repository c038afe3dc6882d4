"""Each node's usage totals in Redis: whole values under their names, in the order they changed."""

from collections.abc import Sequence

from fastproxy.state.cluster.client import PREFIX, RedisClient, reaching
from fastproxy.state.ledger.mirror import TotalUpdate

_UPLOAD = """
local feed, keep = ARGV[1], tonumber(ARGV[3])
if (redis.call('HGET', prefix .. 'feeds', feed) or '0') ~= ARGV[2] then return false end
local values, order = prefix .. 'totals:' .. feed, prefix .. 'changed:' .. feed
for at = 4, #ARGV, 3 do
    redis.call('HSET', values, ARGV[at], ARGV[at + 1])
    redis.call('ZADD', order, ARGV[at + 2], ARGV[at])
end
redis.call('HSET', prefix .. 'feeds', feed, ARGV[#ARGV])
local oldest = whole((now - keep) * 1000)
for _, old in ipairs(redis.call('ZRANGEBYSCORE', order, 0, oldest, 'LIMIT', 0, 1000)) do
    redis.call('HDEL', values, old)
    redis.call('ZREM', order, old)
end
redis.call('PEXPIRE', values, keep)
redis.call('PEXPIRE', order, keep)
return 1
"""
_DOWNLOAD = """
local updates = {}
local page = redis.call('ZRANGEBYSCORE', prefix .. 'changed:' .. ARGV[1], '(' .. ARGV[2], '+inf',
    'WITHSCORES', 'LIMIT', 0, ARGV[3])
for at = 1, #page, 2 do
    local value = redis.call('HGET', prefix .. 'totals:' .. ARGV[1], page[at])
    updates[#updates + 1] = {page[at], value, tonumber(page[at + 1])}
end
return updates
"""


class Feeds:
    def __init__(self, client: RedisClient) -> None:
        self._redis = client.redis
        self._upload = client.script(_UPLOAD)
        self._download = client.script(_DOWNLOAD)

    def positions(self, only: Sequence[str] | None = None) -> dict[str, int]:
        """The stamp of each feed's latest change."""
        with reaching():
            if only is None:
                found = self._redis.hgetall(f"{PREFIX}feeds")
                return {feed.decode(): int(stamp) for feed, stamp in found.items()}
            stamps = self._redis.hmget(f"{PREFIX}feeds", only)
        return {feed: int(stamp or 0) for feed, stamp in zip(only, stamps, strict=True)}

    def upload(self, feed: str, after: int, updates: Sequence[TotalUpdate], keep_days: int) -> bool:
        """Appends totals to a feed. False if it is not at `after`, which would leave a gap."""
        flat = (field for update in updates for field in update)
        return bool(self._upload(feed, after, keep_days * 86_400_000, *flat))

    def download(self, feed: str, after: int, count: int) -> list[TotalUpdate]:
        return [(name, value, stamp) for name, value, stamp in self._download(feed, after, count)]
