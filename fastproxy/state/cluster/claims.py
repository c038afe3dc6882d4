"""Sharing a limit out among the nodes. Each reports whole figures, so none counts twice."""

from collections.abc import Sequence
from typing import NamedTuple

from fastproxy.state.cluster.client import RedisClient

FADING_STEP_SECONDS = 3
_BUDGET_CLAIM_MS = 10_000
_RATE_CLAIM_MS = 61_000
_SCARCE_MS = 1500

# A hash for each limit. A node's field is what it claims, what it has used, until when the claim
# counts, and `fading`. `unheard` is spend that Redis has lost and its node has not reported again.
# Until `scarce`, a request is waiting for what others hold, so nobody is given any to spare.
_CLAIM = f"""
local nodes, grants = tonumber(ARGV[1]), {{}}
for at = 3, #ARGV, 13 do
    local name, node, fading = ARGV[at], ARGV[at + 1], ARGV[at + 2]
    local function field(number) return tonumber(ARGV[at + number]) end
    local period, kept_days, limit, used, figure = field(3), field(4), field(5), field(6), field(7)
    local least, needed, headroom = field(8), field(9), field(10)
    local reported, known = field(11), field(12)
    local key = prefix .. 'limit:' .. period .. ':' .. name
    local fields = redis.call('HGETALL', key)
    local reserved, elsewhere, unheard, scarce, own_used = 0, 0, 0, 0, nil
    for i = 1, #fields, 2 do
        local value = fields[i + 1]
        if fields[i] == 'unheard' then unheard = tonumber(value)
        elseif fields[i] == 'scarce' then scarce = tonumber(value)
        else
            local claim, theirs, ends = struct.unpack('ddd', value)
            if fields[i] == node then
                own_used = theirs
            elseif period > 0 then
                reserved = reserved + (now < ends and claim or theirs)
                elsewhere = elsewhere + theirs
            elseif now < ends then
                local steps = (now - ends + {_RATE_CLAIM_MS}) / {FADING_STEP_SECONDS * 1000}
                local share = steps >= 1 and value:byte(24 + math.floor(steps)) or 255
                local remaining = math.ceil(theirs * share / 255)
                reserved, elsewhere = reserved + claim - theirs + remaining, elsewhere + remaining
            else
                redis.call('HDEL', key, fields[i])
            end
        end
    end
    if period > 0 then
        local before = unheard
        unheard = math.max(unheard - math.max(reported - (own_used or 0), 0), known - elsewhere, 0)
        if unheard ~= before then redis.call('HSET', key, 'unheard', whole(unheard)) end
    end
    reserved, elsewhere = reserved + unheard, elsewhere + unheard
    local free, grant = limit - reserved, figure
    if least <= free then
        local spare = now < scarce and 0 or math.floor(math.max(free - needed, 0) / (2 * nodes))
        grant = math.min(needed + math.min(headroom, spare), free)
    elseif least > figure and least + elsewhere <= limit then
        redis.call('HSET', key, 'scarce', whole(now + {_SCARCE_MS}))
    end
    if grant > 0 then
        local ends = now + (period > 0 and {_BUDGET_CLAIM_MS} or {_RATE_CLAIM_MS})
        redis.call('HSET', key, node, struct.pack('ddd', grant, used, ends) .. fading)
    elseif own_used then
        redis.call('HDEL', key, node)
    end
    redis.call('PEXPIRE', key, period > 0 and whole(kept_days * 86400000) or {_RATE_CLAIM_MS})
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
    """A node's report on one limit, and its request for a lease on it."""

    name: str
    node: str
    fading: bytes
    """The 255ths of a rate's count that are left after each step, should the node fall silent."""
    period: int
    """A budget's day or month, and 0 for a rate."""
    kept_days: int
    limit: int
    used: int
    figure: int
    """`used`, plus what open requests hold."""
    least: int
    """The figure that lets one waiting request in. Less would only keep it from other nodes."""
    needed: int
    headroom: int
    """The extra amount wanted, if the limit has plenty left."""
    reported: int
    known_elsewhere: int
    """`reported` and `known_elsewhere` are from the node's last claim."""


Grant = tuple[int, int, int]
"""The node's share, what the others have claimed, and what they have used."""


class Claims:
    def __init__(self, client: RedisClient) -> None:
        self._claim = client.script(_CLAIM)
        self._news_since = 0

    def make(self, claims: Sequence[Claim], nodes: int) -> tuple[list[Grant], list[str]]:
        """The grants, and the budgets of which another percent was spent since the last call."""
        flat = (field for claim in claims for field in claim)
        grants, news, self._news_since = self._claim(nodes, self._news_since, *flat)
        return [(a, b, c) for a, b, c in grants], [name.decode() for name in news]
