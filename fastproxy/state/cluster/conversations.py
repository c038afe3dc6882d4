"""The cluster's copy of the conversations that the bridge keeps. See `state/conversations.py`."""

from collections.abc import Sequence

from fastproxy.config.schema import Responses
from fastproxy.state.cluster.client import LUA_PRELUDE
from fastproxy.state.cluster.sessions import RedisSessionStore
from fastproxy.state.conversations import ENTRY_BYTES, SWEPT_AT_ONCE, Entry, TooMuch
from fastproxy.state.leases import Membership

FORMAT = 1
_WAIT_SECONDS = 2.0
"""Longer than a session's, since a conversation may be megabytes."""

# An entry is a hash of its value, its parent and its number of children.
_PRELUDE = f"""{LUA_PRELUDE}
local base = prefix .. 'conversations:{FORMAT}:'
local dates, bytes = base .. 'dates', base .. 'bytes'

local function has(name) return redis.call('EXISTS', base .. name) == 1 end

local function add(name, parent, value, is_dated)
  redis.call('HSET', base .. name, 'value', value, 'parent', parent)
  redis.call('INCRBY', bytes, #value + {ENTRY_BYTES})
  if parent ~= '' then redis.call('HINCRBY', base .. parent, 'children', 1) end
  if is_dated then redis.call('ZADD', dates, whole(now), name) end
end

local function remove(name)
  redis.call('ZREM', dates, name)
  while has(name) do
    local parent = redis.call('HGET', base .. name, 'parent')
    redis.call('DECRBY', bytes, redis.call('HSTRLEN', base .. name, 'value') + {ENTRY_BYTES})
    redis.call('DEL', base .. name)
    if not has(parent) or redis.call('HINCRBY', base .. parent, 'children', -1) > 0 then return end
    name = parent
  end
end

local function trim(oldest, max_bytes)
  for _ = 1, {SWEPT_AT_ONCE} do
    local first = redis.call('ZRANGE', dates, 0, 0, 'WITHSCORES')
    if #first == 0 then return false end
    local fits = tonumber(redis.call('GET', bytes) or 0) <= max_bytes
    if fits and tonumber(first[2]) > oldest then return false end
    remove(first[1])
  end
  return true
end
"""
_READ = """
local oldest, room, found = now - ARGV[1] * 1000, tonumber(ARGV[2]), {}
for at = 4, #ARGV do
  local name, values = ARGV[at], {}
  local is_wanted = tonumber(redis.call('ZSCORE', dates, name) or 0) > oldest
  while is_wanted do
    local entry = redis.call('HMGET', base .. name, 'value', 'parent')
    if not entry[1] then values = {} break end
    room = room - #entry[1]
    if room < 0 then return -1 end
    values[#values + 1], name = entry[1], entry[2]
    is_wanted = ARGV[3] == '1' and name ~= ''
  end
  found[#found + 1] = values
end
return found
"""
_COUNT = "for at = #ARGV, 1, -1 do if has(ARGV[at]) then return at end end return 0"
_ADD = """
local first = #ARGV + 1
for at = 2, #ARGV, 4 do if ARGV[at + 3] == '1' then remove(ARGV[at]) end end
while first > 2 and not has(ARGV[first - 4]) do first = first - 4 end
if ARGV[first + 1] ~= '' and not has(ARGV[first + 1]) then return 0 end
for at = first, #ARGV, 4 do add(ARGV[at], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3] == '1') end
while trim(0, tonumber(ARGV[1])) do end
return 1
"""
_BLANK = "for _, name in ipairs(ARGV) do remove(name) add(name, '', '', true) end return 1"
_SWEEP = """
if trim(now - ARGV[1] * 1000, tonumber(ARGV[2])) then return -1 end
return redis.call('ZCARD', dates)
"""


class SharedEntries:
    """The cluster's `EntryStore`. While Redis is down it holds nothing and takes nothing."""

    def __init__(self, url: str, membership: Membership) -> None:
        self._redis = RedisSessionStore(url, membership, _WAIT_SECONDS)

    async def read(
        self, names: Sequence[str], with_parents: bool, room: int, settings: Responses
    ) -> list[list[bytes]]:
        arguments = settings.ttl_seconds, room, int(with_parents), *names
        found = await self._redis.evaluate(_PRELUDE + _READ, arguments)
        if found == -1:
            raise TooMuch
        return found or [[] for _ in names]

    async def count_through_last(self, names: Sequence[str]) -> int:
        return await self._redis.evaluate(_PRELUDE + _COUNT, names) or 0

    async def add(self, entries: Sequence[Entry], settings: Responses) -> bool:
        fields = [field for each in entries for field in (*each[:3], int(each.is_dated))]
        added: int | None = await self._redis.evaluate(
            _PRELUDE + _ADD, [settings.max_bytes, *fields]
        )
        return added != 0

    async def blank(self, names: Sequence[str]) -> bool:
        """Leaves empty values, which outrank each node's own copy. False if Redis is down."""
        return await self._redis.evaluate(_PRELUDE + _BLANK, names) is not None

    async def sweep(self, settings: Responses) -> bool:
        left, arguments = -1, (settings.ttl_seconds, settings.max_bytes)
        while left == -1:
            left = await self._redis.evaluate(_PRELUDE + _SWEEP, arguments)
        return left != 0
