"""The connection to Redis, and the names of what is kept there."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from fastproxy.errors import OperatorError

FORMAT = 1
PREFIX = "fastproxy:"
TIMEOUT_SECONDS = 2.0

LUA_PRELUDE = f"""
local prefix = '{PREFIX}'
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local function whole(number) return string.format('%.0f', number) end
"""
"""Scripts go by Redis's clock, so that the nodes' own need not agree."""


class Unreachable(OperatorError):
    """Its text holds nothing of the address, which may have a password in it."""


class Link:
    def __init__(self, url: str) -> None:
        try:
            self.redis: Any = redis.Redis.from_url(
                url,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
                protocol=2,
            )
        except ValueError:
            raise OperatorError("--cluster must be a redis:// or rediss:// address") from None

    def script(self, source: str) -> "Script":
        return Script(self.redis.register_script(LUA_PRELUDE + source))

    def close(self) -> None:
        self.redis.close()


class Script:
    def __init__(self, registered: Any) -> None:
        self._registered = registered

    def __call__(self, *arguments: str | bytes | int) -> Any:
        with reaching():
            return self._registered(args=arguments)


@contextmanager
def reaching() -> Iterator[None]:
    try:
        yield
    except redis.AuthenticationError:
        raise Unreachable("Redis refuses the user name or password") from None
    except redis.ResponseError as error:
        raise Unreachable(f"Redis refuses: {str(error)[:200]}") from None
    except (redis.RedisError, OSError) as error:
        cause = getattr(error.__context__, "strerror", None) or type(error).__name__
        raise Unreachable(f"Redis can't be reached ({cause})") from None
