"""Looking up a provider's endpoints, in DNS or in a file. Each is a `host:port`."""

import asyncio
import re
import socket
from urllib.parse import urlsplit

from fastproxy.config.schema import Provider
from fastproxy.config.values import checked_url
from fastproxy.upstream.resolver import look_up

MAX_FILE_BYTES = 2**20
_TIMEOUT_SECONDS = 5
_LINE = re.compile(r"(\[[\da-f:.]{2,45}\]|[\w.-]{1,253})(?::(\d{1,5}))?", re.ASCII)


class LookupFailed(Exception):
    """Its text says why, for the log and the admin API."""


async def find_endpoints(provider: Provider, limit: int) -> list[str]:
    """Sorted, and never empty."""
    assert provider.discover is not None
    url, file = urlsplit(provider.base_url), provider.discover.file
    port = url.port or (443 if url.scheme == "https" else 80)
    source = file or url.hostname or ""
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            if file is None:
                found = await _resolve(source, port)
            else:
                found = parse_endpoints(await asyncio.to_thread(_read, file), port)
    except TimeoutError:
        raise LookupFailed(f"{source}: no answer within {_TIMEOUT_SECONDS} s") from None
    except OSError as error:
        raise LookupFailed(f"{source}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise LookupFailed(f"{source}: is not UTF-8 text") from None
    except LookupFailed as error:
        raise LookupFailed(f"{source}: {error}") from None
    if not found:
        raise LookupFailed(f"{source}: lists no endpoint")
    if len(found) > limit:
        raise LookupFailed(f"{source}: lists {len(found):,} endpoints; the limit is {limit:,}")
    return sorted(found)


def parse_endpoints(text: str, default_port: int) -> set[str]:
    """A bad line is never quoted: the file may turn out to be another one, with a secret in it."""
    found = set()
    for number, line in enumerate(text.splitlines(), 1):
        if written := line.partition("#")[0].strip().lower():
            try:
                parts = _LINE.fullmatch(written)
                if parts is None or not (port := int(parts[2] or default_port)):
                    raise ValueError
                checked_url(f"http://{written}", ("http",))
            except ValueError:
                raise LookupFailed(f"line {number} is not a host:port") from None
            found.add(f"{parts[1]}:{port}")
    return found


def _read(path: str) -> str:
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise LookupFailed(f"is larger than {MAX_FILE_BYTES:,} bytes")
    return data.decode("utf-8-sig")


async def _resolve(host: str, port: int) -> set[str]:
    """IPv6 only if there is no IPv4, or an engine that has both would count twice."""
    found = await look_up(host, port)
    ipv4 = {f"{each[4][0]}:{port}" for each in found if each[0] == socket.AF_INET}
    return ipv4 or {f"[{each[4][0]}]:{port}" for each in found}
