"""Sharing a limit out among the nodes. Each reports whole figures, so none counts twice."""

from collections.abc import Sequence
from typing import NamedTuple

from fastproxy.state.cluster.link import Link

_BUDGET_CLAIM_MS = 10_000
_RATE_CLAIM_MS = 61_000
_BUDGET_KEPT_MS = 33 * 86_400_000

# A hash for each limit. A node's field is what it claims, what it has used, and until when the
# claim counts. `lost` and `found` keep the spend of nodes that an emptied Redis has not heard from.
_CLAIM = f"""
local nodes, grants = tonumber(ARGV[1]), {{}}
for at = 3, #ARGV, 10 do
    local name, node, period = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
    local function field(number) return tonumber(ARGV[at + number]) end
    local limit, used, figure, needed, headroom = field(3), field(4), field(5), field(6), field(7)
    local reported, known = field(8), field(9)
    local key = prefix .. 'limit:' .. period .. ':' .. name
    local fields = redis.call('HGETALL', key)
    local reserved, elsewhere, lost, found, own_used = 0, 0, 0, 0, nil
    for i = 1, #fields, 2 do
        if fields[i] == 'lost' then lost = tonumber(fields[i + 1])
        elseif fields[i] == 'found' then found = tonumber(fields[i + 1])
        else
            local claim, theirs, ends = struct.unpack('ddd', fields[i + 1])
            if fields[i] == node then
                own_used = theirs
            elseif now < ends or period > 0 then
                reserved = reserved + (now < ends and claim or theirs)
                elsewhere = elsewhere + theirs
            else
                redis.call('HDEL', key, fields[i])
            end
        end
    end
    if period > 0 and not own_used and reported + known > 0 then
        lost, found = math.max(lost, reported + known), found + reported
        redis.call('HSET', key, 'lost', whole(lost), 'found', whole(found))
    end
    local unheard = math.max(lost - found, 0)
    reserved, elsewhere = reserved + unheard, elsewhere + unheard
    local free = limit - reserved
    local spare = math.min(headroom, math.floor(math.max(free - needed, 0) / (2 * nodes)))
    local grant = math.max(figure, math.min(needed + spare, free))
    local lasts = period > 0 and {_BUDGET_CLAIM_MS} or {_RATE_CLAIM_MS}
    redis.call('HSET', key, node, struct.pack('ddd', grant, used, now + lasts))
    redis.call('PEXPIRE', key, period > 0 and {_BUDGET_KEPT_MS} or lasts)
    local function percent(own) return math.floor((own + elsewhere) * 100 / math.max(limit, 1)) end
    if period > 0 and percent(used) > percent(own_used or 0) and percent(own_used or 0) < 100 then
        redis.call('ZADD', prefix .. 'news', now, name)
    end
    grants[#grants + 1] = {{grant, reserved, elsewhere}}
end
local since = ARGV[2] == '0' and now or ARGV[2]
local news = redis.call('ZRANGEBYSCORE', prefix .. 'news', since, '+inf')
return {{grants, news, now}}
"""


class Claim(NamedTuple):
    name: str
    node: str
    period: int
    """0 for a rate."""
    limit: int
    used: int
    figure: int
    """`used`, and what is held."""
    needed: int
    headroom: int
    """Wanted on top, if there is plenty."""
    reported: int
    known_elsewhere: int
    """These two are from its last claim."""


Grant = tuple[int, int, int]
"""The node's share, what the others have claimed, and what they have used."""


class Claims:
    def __init__(self, link: Link) -> None:
        self._claim = link.script(_CLAIM)
        self._news_since = 0

    def make(self, claims: Sequence[Claim], nodes: int) -> tuple[list[Grant], list[str]]:
        """Also the budgets of which another percent has been spent since the last call."""
        flat = (field for claim in claims for field in claim)
        grants, news, self._news_since = self._claim(nodes, self._news_since, *flat)
        return [(a, b, c) for a, b, c in grants], [name.decode() for name in news]
