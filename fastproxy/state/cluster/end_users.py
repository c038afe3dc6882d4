"""What end users have used on each node, in Redis. Nodes report whole figures, never changes."""

from collections.abc import Sequence
from typing import NamedTuple

from fastproxy.state.cluster.client import RedisClient
from fastproxy.state.end_users import MAX_END_USERS

PAGE = 500

# A hash for each end user, with a field for each node. `changed` has them in the order of change.
_EXCHANGE = f"""
local node, day, month = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local changed, format = prefix .. 'end-users:changed', 'ddddddddd'
local stamp = tonumber(redis.call('ZRANGE', changed, -1, -1, 'WITHSCORES')[2] or 0)
stamp = math.max(stamp, now * 1000)
for at = 5, #ARGV, 7 do
    local function field(number) return tonumber(ARGV[at + number]) end
    local key, kept_until = prefix .. 'end-user:' .. ARGV[at], field(3)
    redis.call('HSET', key, node, struct.pack(format, day, month, field(1), field(2), kept_until,
        field(4), field(5), field(6), now + 61000))
    local days = field(2) > 0 and math.max(kept_until - day + 2, 2) or 0
    local keep = days * 86400000 + 61000
    if redis.call('PTTL', key) < keep then redis.call('PEXPIRE', key, whole(keep)) end
    stamp = stamp + 1
    redis.call('ZADD', changed, whole(stamp), ARGV[at])
end
if #ARGV > 4 then
    redis.call('ZREMRANGEBYRANK', changed, 0, -{MAX_END_USERS})
    redis.call('PEXPIRE', changed, whole(33 * 86400000))
end
local page = redis.call('ZRANGEBYSCORE', changed, '(' .. ARGV[4], '+inf',
    'WITHSCORES', 'LIMIT', 0, {2 * PAGE})
local others = {{}}
for at = 1, #page, 2 do
    local fields = redis.call('HGETALL', prefix .. 'end-user:' .. page[at])
    if #fields == 0 then redis.call('ZREM', changed, page[at]) end
    local sum, is_elsewhere = {{page[at], 0, 0, 0, 0, 0, 0, 0}}, false
    for i = 1, #fields, 2 do
        if fields[i] ~= node then
            is_elsewhere = true
            local its_day, its_month, today, this_month, kept_until, requests, tokens, held, ends =
                struct.unpack(format, fields[i + 1])
            if its_day == day then sum[2] = sum[2] + today end
            if its_month == month then sum[3] = sum[3] + this_month end
            sum[4] = math.max(sum[4], kept_until)
            if now < ends then
                sum[5], sum[6], sum[7] = sum[5] + requests, sum[6] + tokens, sum[7] + held
                sum[8] = math.max(sum[8], ends - now)
            end
        end
    end
    if is_elsewhere then others[#others + 1] = sum end
end
return {{others, page[#page] or ARGV[4], #page == {4 * PAGE} and 1 or 0}}
"""


class Use(NamedTuple):
    """One end user's figures: on this node, or summed over the others."""

    key: int
    today: int
    this_month: int
    kept_until: int
    requests: int
    tokens: int
    held: int


class SharedUse:
    def __init__(self, client: RedisClient, node: str) -> None:
        self._exchange = client.script(_EXCHANGE)
        self._node = node
        self._position = b"0"

    def start_over(self) -> None:
        self._position = b"0"

    def exchange(
        self, own: Sequence[Use], periods: tuple[int, int]
    ) -> tuple[list[tuple[Use, int]], bool]:
        """The others' news, with the seconds for which its counts hold; and if there is more."""
        flat = (field for use in own for field in use)
        others, self._position, has_more = self._exchange(
            self._node, *periods, self._position, *flat
        )
        return [(Use(int(key), *figures), ms // 1000) for key, *figures, ms in others], bool(
            has_more
        )
