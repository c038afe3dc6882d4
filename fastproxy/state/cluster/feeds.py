"""Each node's usage totals in Redis: whole values under their names, in the order they changed."""

from collections.abc import Sequence

from fastproxy.state.cluster.client import PREFIX, RedisClient, reaching
from fastproxy.state.ledger.mirror import TotalUpdate

# A release that knows no callers' feeds would take them for hours, so they are listed apart.
_INDEXES = (f"{PREFIX}feeds", f"{PREFIX}caller-feeds")
_UPLOAD = """
local feed, keep, index = ARGV[1], tonumber(ARGV[3]), ARGV[4]
if (redis.call('HGET', index, feed) or '0') ~= ARGV[2] then return false end
local values, order = prefix .. 'totals:' .. feed, prefix .. 'changed:' .. feed
for at = 5, #ARGV, 3 do
    redis.call('HSET', values, ARGV[at], ARGV[at + 1])
    redis.call('ZADD', order, ARGV[at + 2], ARGV[at])
end
redis.call('HSET', index, feed, ARGV[#ARGV])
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
                found = (pair for index in _INDEXES for pair in self._redis.hgetall(index).items())
                return {feed.decode(): int(stamp) for feed, stamp in found}
            pipeline = self._redis.pipeline(transaction=False)
            for feed in only:
                pipeline.hget(_index_of(feed), feed)
            stamps = pipeline.execute()
        return {feed: int(stamp or 0) for feed, stamp in zip(only, stamps, strict=True)}

    def upload(self, feed: str, after: int, updates: Sequence[TotalUpdate], keep_days: int) -> bool:
        """Appends totals to a feed. False if it is not at `after`, which would leave a gap."""
        flat = (field for update in updates for field in update)
        return bool(self._upload(feed, after, keep_days * 86_400_000, _index_of(feed), *flat))

    def download(self, feed: str, after: int, count: int) -> list[TotalUpdate]:
        return [(name, value, stamp) for name, value, stamp in self._download(feed, after, count)]


def _index_of(feed: str) -> str:
    return _INDEXES[feed.endswith(" callers")]
