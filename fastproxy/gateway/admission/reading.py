"""Reading a request: its body, and the few headers that mean something to the gateway."""

import asyncio
import zlib

from fastproxy.dialects.chat.events import TEXT_EVENTS
from fastproxy.dialects.inflate import INFLATABLE, Inflater
from fastproxy.dialects.request.body import Body
from fastproxy.dialects.request.formbody import FormBody
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call
from fastproxy.gateway.runtime import FORWARDED_HEADERS
from fastproxy.gateway.server.downstream import cut_off, too_large
from fastproxy.services.inference.facts import RequestFacts, apply_option_headers


async def read_request(call: Call) -> None:
    headers = call.downstream.headers
    ordinary = call.is_ordinary = call.runtime.is_ordinary(headers.keys())
    limit = call.runtime.max_request_bytes
    data = await call.downstream.read(limit)
    if not ordinary and (encoding := headers.get("content-encoding", "identity")) != "identity":
        data = await asyncio.to_thread(_inflate, data, encoding.lower(), limit)

    endpoint = call.endpoint
    body: Body
    if endpoint.takes_forms and _is_form(content_type := headers.get("content-type", "")):
        body = await asyncio.to_thread(FormBody, data, content_type)
    else:
        body = JsonBody(data if endpoint.method == "POST" else b"{}")
    call.body = body
    call.facts = RequestFacts(call.caller, body, headers, endpoint.generates_text, call.payer)
    call.is_read = True
    if endpoint.gives_audio:
        call.streams = body.get("stream_format") == "sse"
    elif body.stream:
        call.streams = endpoint.grammar is not None
        if endpoint.grammar is TEXT_EVENTS and isinstance(body, JsonBody):
            call.hides_usage = body.ask_for_usage()
    if not ordinary:
        apply_option_headers(call.facts, call.runtime.config.projects)
        call.forwarded_headers = "".join(
            f"{name}: {value}\r\n" for name in FORWARDED_HEADERS if (value := headers.get(name))
        ).encode()


def _is_form(content_type: str) -> bool:
    return content_type.lower().startswith("multipart/form-data")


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
