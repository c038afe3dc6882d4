"""The connection to Redis, and the names of what is kept there."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from fastproxy.errors import OperatorError

FORMAT = 1
PREFIX = "fastproxy:"
TIMEOUT_SECONDS = 2.0
_WRONG_ADDRESS = (
    "--cluster must be like redis://:PASSWORD@HOST:PORT/NUMBER or rediss://..., "
    "with the password percent-encoded"
)

LUA_PRELUDE = f"""
local prefix = '{PREFIX}'
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local function whole(number) return string.format('%.0f', number) end
"""
"""The start of every script. It reads Redis's clock, so the nodes' clocks need not agree."""


class Unreachable(OperatorError):
    """Redis can't be used. The message omits the address, which may hold a password."""


class RedisClient:
    def __init__(self, url: str) -> None:
        try:
            self.redis: Any = redis.Redis.from_url(
                url,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                retry=Retry(NoBackoff(), 0),
                protocol=2,
            )
            pool, parts = self.redis.connection_pool, urlsplit(url)
            # Checks the options without connecting.
            pool.connection_class(**pool.connection_kwargs)
        except ValueError:
            raise OperatorError(_WRONG_ADDRESS) from None
        except (TypeError, redis.RedisError):
            raise OperatorError("--cluster has an option that is not known") from None
        # The client would take these for database 0, or a part of the password for the host.
        if parts.scheme != "unix" and (parts.fragment or not re.fullmatch(r"/?\d*", parts.path)):
            raise OperatorError(_WRONG_ADDRESS)

    def script(self, source: str) -> "Script":
        return Script(self.redis.register_script(LUA_PRELUDE + source))

    def close(self) -> None:
        self.redis.close()


class Script:
    def __init__(self, registered: Any) -> None:
        self._registered = registered

    def __call__(self, *arguments: str | bytes | int) -> Any:
        with reaching():
            try:
                return self._registered(args=arguments)
            except redis.ResponseError as error:
                if is_from_replica(error):
                    pool = self._registered.registered_client.connection_pool
                    pool.disconnect(inuse_connections=False)
                raise


def is_from_replica(error: Exception) -> bool:
    """Whether a failover left this connection on a replica. Only reconnecting finds the primary."""
    return isinstance(error, redis.ReadOnlyError) or "READONLY" in str(error)


@contextmanager
def reaching() -> Iterator[None]:
    try:
        yield
    except redis.AuthenticationError:
        raise Unreachable("Redis refuses the user name or password") from None
    except redis.ResponseError as error:
        # The arguments of AUTH include the password.
        reason = str(error).partition(", with args")[0]
        raise Unreachable(f"Redis refuses: {reason[:200]}") from None
    except (redis.RedisError, OSError) as error:
        cause = getattr(error.__context__, "strerror", None) or type(error).__name__
        raise Unreachable(f"Redis can't be reached ({cause})") from None
