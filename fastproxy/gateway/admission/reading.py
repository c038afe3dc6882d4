"""Reading a request: its body, and the few headers that mean something to the gateway."""

import asyncio

from fastproxy.dialects.chat.events import TEXT_EVENTS
from fastproxy.dialects.request.body import Body
from fastproxy.dialects.request.formbody import FormBody
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.gateway.call import Call
from fastproxy.gateway.runtime import FORWARDED_HEADERS
from fastproxy.services.inference.facts import RequestFacts, apply_option_headers


async def read_request(call: Call, data: bytes) -> None:
    headers = call.downstream.headers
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
    if not call.is_ordinary:
        apply_option_headers(call.facts, call.runtime.config.projects)
        call.forwarded_headers = "".join(
            f"{name}: {value}\r\n" for name in FORWARDED_HEADERS if (value := headers.get(name))
        ).encode()


def _is_form(content_type: str) -> bool:
    return content_type.lower().startswith("multipart/form-data")
