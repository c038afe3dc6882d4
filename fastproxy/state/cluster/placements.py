"""The Redis channel on which nodes hear of each other's placements. Nothing on it is stored."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import redis
import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from fastproxy.state.cluster.client import PREFIX, TIMEOUT_SECONDS

FORMAT = 1
_PAUSE_SECONDS = 1.0
_PING_SECONDS = 5.0
_FAILURES = (redis.RedisError, OSError)


class PlacementChannel:
    def __init__(self, url: str) -> None:
        self._redis: Any = redis.asyncio.Redis.from_url(
            url, retry=Retry(NoBackoff(), 0), protocol=2, socket_connect_timeout=TIMEOUT_SECONDS
        )
        # Channels are common to all of a server's databases, each of which may hold a cluster.
        database = self._redis.connection_pool.connection_kwargs.get("db", 0)
        self._name = f"{PREFIX}placements:{FORMAT}:{database}"

    async def publish(self, report: bytes) -> None:
        """A report that can't be sent is dropped, after a pause."""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await self._redis.publish(self._name, report)
        except _FAILURES:
            await asyncio.sleep(_PAUSE_SECONDS)

    async def listen(self, receive: Callable[[bytes], None]) -> None:
        """For ever, through outages."""
        while True:
            with suppress(*_FAILURES):
                async with self._redis.pubsub() as subscription:
                    await self._read(subscription, receive)
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _read(self, subscription: Any, receive: Callable[[bytes], None]) -> None:
        """Returns when a ping goes unanswered, as after a failover that closed no connection."""
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await subscription.subscribe(self._name)
        is_pinged = False
        while (message := await subscription.get_message(timeout=_PING_SECONDS)) or not is_pinged:
            is_pinged = not message
            if not message:
                await subscription.ping()
            elif message["type"] == "message":
                receive(message["data"])
