"""What a conversation needs on whichever node its next turn arrives. Workers use this directly.

Only requests with a session, signed thinking or a stored response come here. While Redis is down
or slow, they get what their own node remembers.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import redis
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from fastproxy.state.cluster.client import PREFIX, is_from_replica
from fastproxy.state.leases import Membership

_WAIT_SECONDS = 0.25
_PAUSE_SECONDS = 1.0
_CONNECTIONS = 16


class RedisSessionStore:
    def __init__(self, url: str, membership: Membership, wait: float = _WAIT_SECONDS) -> None:
        pool = redis.asyncio.BlockingConnectionPool.from_url(
            url, max_connections=_CONNECTIONS, retry=Retry(NoBackoff(), 1), protocol=2
        )
        self._redis: Any = redis.asyncio.Redis(connection_pool=pool)
        self._membership = membership
        self._wait = wait
        self._paused_until = 0.0

    async def get(self, names: Sequence[str]) -> list[bytes | None]:
        keys = [PREFIX + name for name in names]
        answers = await self._run(lambda batch: batch.mget(keys))
        return answers[0] if answers else [None] * len(names)

    async def put(self, values: Mapping[str, bytes], seconds: float) -> None:
        lasts = max(int(seconds * 1000), 1)
        await self._run(
            lambda batch: [batch.set(PREFIX + n, v, px=lasts) for n, v in values.items()]
        )

    async def delete(self, name: str) -> None:
        await self._run(lambda batch: batch.delete(PREFIX + name))

    async def evaluate(self, script: str, arguments: Sequence[object]) -> Any:
        """A Lua script's answer, or None if Redis gave none."""
        answers = await self._run(lambda batch: batch.eval(script, 0, *arguments))
        return answers[0] if answers else None

    async def _run(self, fill: Callable[[Any], object]) -> list[Any]:
        if monotonic() < self._paused_until or not self._membership.is_reachable():
            return []
        try:
            async with asyncio.timeout(self._wait), self._redis.pipeline(False) as batch:
                fill(batch)
                return list(await batch.execute())
        except (redis.RedisError, OSError) as error:
            self._paused_until = monotonic() + _PAUSE_SECONDS
            if is_from_replica(error):
                with suppress(redis.RedisError, OSError):
                    await self._redis.connection_pool.disconnect(inuse_connections=False)
            return []
