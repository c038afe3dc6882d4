"""Receiving a request's body."""

import asyncio
import zlib

from fastproxy.dialects.inflate import INFLATABLE, Inflater
from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call
from fastproxy.gateway.server.downstream import cut_off, too_large


async def receive_body(call: Call) -> bytes:
    headers = call.downstream.headers
    ordinary = call.is_ordinary = call.runtime.is_ordinary(headers.keys())
    limit = call.runtime.max_request_bytes
    data = await call.downstream.read(limit)
    if not ordinary and (encoding := headers.get("content-encoding", "identity")) != "identity":
        data = await asyncio.to_thread(_inflate, data, encoding.lower(), limit)
    return data


def _inflate(data: bytes, encoding: str, limit: int) -> bytes:
    if encoding not in INFLATABLE:
        raise Refusal(415, "unsupported_encoding", "Content-Encoding must be gzip or deflate")
    inflater = Inflater()
    try:
        data = inflater.feed(data, limit)
    except zlib.error:
        raise Refusal(400, "invalid_encoding", f"the body is not valid {encoding}") from None
    if len(data) > limit:
        raise too_large(limit)
    if not inflater.complete:
        raise cut_off()
    return data
