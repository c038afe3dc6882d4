"""What the callers do."""

import asyncio
import contextlib
import gzip
from collections import Counter
from dataclasses import dataclass, field
from time import monotonic

import orjson

from bench.contenders import KEY
from bench.faults.wire import Connection, Http2Connection, Reply, request_bytes

GREEDY_KEY = f"{KEY}-greedy"
_PATH = "/v1/chat/completions"
_PATIENCE_SECONDS = 60
_RETRY_SECONDS = 1
_STREAMS_A_CONNECTION = 50


@dataclass
class Answers:
    statuses: Counter[int] = field(default_factory=Counter)
    """0 stands for a connection that ended without a whole answer."""
    seconds: list[float] = field(default_factory=list)


def _body(model: str, text: str = "Hi", **fields: object) -> bytes:
    return orjson.dumps({"model": model, "messages": [{"role": "user", "content": text}], **fields})


def small_request(model: str, key: str) -> bytes:
    return request_bytes(_PATH, key, _body(model))


def large_request(size: int, is_gzipped: bool) -> bytes:
    body = _body("slow", "word " * (size // 5))
    if not is_gzipped:
        return request_bytes(_PATH, GREEDY_KEY, body)
    request = request_bytes(_PATH, GREEDY_KEY, gzip.compress(body, 1))
    return request.replace(b"\r\n", b"\r\ncontent-encoding: gzip\r\n", 1)


async def keep_asking(port: int, request: bytes, until: float, pause: float, log: Answers) -> None:
    while monotonic() < until:
        began = monotonic()
        status = await _ask(port, request)
        log.statuses[status] += 1
        log.seconds.append(monotonic() - began)
        await asyncio.sleep(pause if status == 200 else _RETRY_SECONDS)


async def _ask(port: int, request: bytes) -> int:
    reply = Reply()
    with contextlib.closing(Connection()) as connection, contextlib.suppress(OSError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            with contextlib.suppress(ConnectionError):  # A refusal comes before the body's end.
                await connection.send(port, request)
            await connection.receive(reply)
    return reply.status if reply.is_complete else 0


async def stop_reading(port: int, count: int, until: float, over_http2: bool) -> None:
    """Asks for long streams, and reads nothing of them."""
    body = _body("long", stream=True)
    with contextlib.ExitStack() as connections:
        for _ in range(count // _STREAMS_A_CONNECTION if over_http2 else count):
            connection = Http2Connection() if over_http2 else Connection()
            connections.callback(connection.close)
            if isinstance(connection, Http2Connection):
                for _ in range(_STREAMS_A_CONNECTION):
                    await connection.request(port, _PATH, GREEDY_KEY, body, Reply())
            else:
                await connection.send(port, request_bytes(_PATH, GREEDY_KEY, body))
        await asyncio.sleep(until - monotonic())
