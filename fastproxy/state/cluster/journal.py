"""The store's contents in Redis, with the order in which they were written."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass

from fastproxy.errors import NewerFormat
from fastproxy.state.cluster.client import FORMAT, RedisClient
from fastproxy.state.store import Records

_PAGE = 200
_DISPUTE_MS = 5000

# Each record has the revision at which it was last written, so a node reads only what it lacks.
_READ = f"""
local head = redis.call('HMGET', prefix .. 'head',
    'format', 'lineage', 'epoch', 'revision', 'commit')
if not head[1] then return false end
local page = {{}}
if tonumber(head[4]) > tonumber(ARGV[2]) then
    page = redis.call('ZRANGEBYSCORE', prefix .. 'order', '(' .. ARGV[2], '+inf',
        'WITHSCORES', 'LIMIT', 0, {_PAGE})
end
local values = {{}}
for at = 1, #page, 2 do values[#values + 1] = redis.call('HGET', prefix .. 'store', page[at]) end
local follows = redis.call('SISMEMBER', prefix .. 'commits', ARGV[1])
return {{head, follows, redis.call('GET', prefix .. 'disputed') == head[3], page, values}}
"""
_DISPUTE = f"redis.call('SET', prefix .. 'disputed', ARGV[1], 'PX', {_DISPUTE_MS})"
_COMMIT = f"""
if (redis.call('HGET', prefix .. 'head', 'commit') or '') ~= ARGV[1] then return false end
local revision = tonumber(ARGV[5])
if revision == 0 then
    redis.call('DEL', prefix .. 'store', prefix .. 'order', prefix .. 'commits')
end
for at = 6, #ARGV, 2 do
    revision = revision + 1
    redis.call('HSET', prefix .. 'store', ARGV[at], ARGV[at + 1])
    redis.call('ZADD', prefix .. 'order', revision, ARGV[at])
end
redis.call('SADD', prefix .. 'commits', ARGV[2])
redis.call('HSET', prefix .. 'head', 'format', {FORMAT}, 'commit', ARGV[2], 'lineage', ARGV[3],
    'epoch', ARGV[4], 'revision', revision)
return revision
"""


@dataclass(frozen=True)
class Position:
    """A point in the history of the cluster's store."""

    lineage: str = ""
    """The cluster's id, made when it is first seeded."""
    epoch: int = 0
    """Increases when an operator restores the cluster."""
    revision: int = 0
    commit: str = ""


@dataclass(frozen=True)
class JournalRead:
    """The result of one read of the journal."""

    head: Position
    follows: bool
    """Whether Redis's history holds the commit that was asked about."""
    is_disputed: bool
    """Whether a node that is up has had more than Redis holds."""
    records: Records


class Journal:
    def __init__(self, client: RedisClient) -> None:
        self._read = client.script(_READ)
        self._commit = client.script(_COMMIT)
        self._dispute = client.script(_DISPUTE)

    def read_after(self, position: Position) -> JournalRead | None:
        """The records after `position`, if Redis's history holds it. None if Redis is empty."""
        records: Records = {}
        commit, revision = position.commit, position.revision
        while True:
            answer = self._read(commit, revision)
            if answer is None:
                return None
            (found, lineage, epoch, newest, last), follows, disputed, page, values = answer
            if int(found) > FORMAT:
                raise NewerFormat("the cluster", int(found), FORMAT)
            head = Position(lineage.decode(), int(epoch), int(newest), last.decode())
            if commit and not follows:
                return JournalRead(head, False, bool(disputed), {})
            for name, value in zip(page[::2], values, strict=True):
                table, _, key = name.partition(b" ")
                records[table.decode(), key] = value
            if len(values) < _PAGE:
                return JournalRead(head, True, bool(disputed), records)
            commit, revision = head.commit, int(page[-1])

    def dispute(self, head: Position) -> None:
        """Flags that Redis has lost writes. The flag lasts a few seconds, or until a restore."""
        self._dispute(head.epoch)

    def commit(
        self, replaces: str, base: Position, records: Mapping[tuple[str, bytes], bytes]
    ) -> Position | None:
        """Writes records, or returns None if the head has moved. Revision 0 replaces all."""
        name = secrets.token_hex(8)
        pairs = [(b"%b %b" % (t.encode(), key), value) for (t, key), value in records.items()]
        flat = (part for pair in pairs for part in pair)
        revision = self._commit(replaces, name, base.lineage, base.epoch, base.revision, *flat)
        return None if revision is None else Position(base.lineage, base.epoch, revision, name)
