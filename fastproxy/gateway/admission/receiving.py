"""Receiving a request's body, as far as the worker has room for it."""

import asyncio
import zlib
from io import BytesIO
from typing import Final

from fastproxy.dialects.inflate import INFLATABLE, Inflater
from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call
from fastproxy.gateway.server.downstream import Downstream, cut_off, too_large

_INFLATED_AT_A_TIME: Final = 2**20


async def receive_body(call: Call) -> bytes:
    headers = call.downstream.headers
    ordinary = call.is_ordinary = call.runtime.is_ordinary(headers.keys())
    limit = call.runtime.max_request_bytes
    data = await call.downstream.read(limit)
    if not ordinary and (encoding := headers.get("content-encoding", "identity")) != "identity":
        return await _inflate(call.downstream, data, encoding.lower(), limit)
    return data


async def _inflate(downstream: Downstream, data: bytes, encoding: str, limit: int) -> bytes:
    if encoding not in INFLATABLE:
        raise Refusal(415, "unsupported_encoding", "Content-Encoding must be gzip or deflate")
    inflater, inflated = Inflater(), BytesIO()
    try:
        piece = await asyncio.to_thread(inflater.feed, data, _INFLATED_AT_A_TIME)
        while True:
            if inflated.tell() + len(piece) > limit:
                raise too_large(limit)
            downstream.reserve(len(piece))
            inflated.write(piece)
            if len(piece) <= _INFLATED_AT_A_TIME:
                break
            piece = b""  # It would be held twice while the request waits for a thread.
            piece = await asyncio.to_thread(inflater.more, _INFLATED_AT_A_TIME)
    except zlib.error:
        raise Refusal(400, "invalid_encoding", f"the body is not valid {encoding}") from None
    if not inflater.complete:
        raise cut_off()
    downstream.release(len(data))
    return inflated.getvalue()
