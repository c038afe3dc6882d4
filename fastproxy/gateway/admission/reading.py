"""Reading a request: its body, and the few headers that mean something to the gateway."""

from fastproxy.dialects.chat.events import TEXT_EVENTS
from fastproxy.dialects.request.body import Body
from fastproxy.dialects.request.formbody import FormBody
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.gateway.call import Call
from fastproxy.gateway.runtime import FORWARDED_HEADERS
from fastproxy.offload import LARGE_BYTES, off_loop
from fastproxy.routing.eligibility import keep_local
from fastproxy.services.inference.facts import RequestFacts, apply_option_headers
from fastproxy.services.inference.large import LargeRequestFacts


async def read_request(call: Call, data: bytes, given_type: str = "") -> None:
    headers = call.downstream.headers
    endpoint = call.endpoint
    body: Body
    content_type = (given_type or headers.get("content-type", "")) if endpoint.takes_forms else ""
    is_form = endpoint.takes_forms and _is_form(content_type)
    if endpoint.method != "POST":
        data = b"{}"
    if len(data) > LARGE_BYTES:
        form_type = content_type if is_form else None
        body, call.facts = await off_loop(len(data), _read_large, call, data, form_type)
    else:
        body = (
            await off_loop(len(data), FormBody, data, content_type) if is_form else JsonBody(data)
        )
        call.facts = RequestFacts(call.caller, body, headers, endpoint.generates_text, call.payer)
    call.body = body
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


async def read_again(call: Call, data: bytes, form_type: str) -> None:
    """Reads a body that the gateway has rewritten. What was learnt from elsewhere stays."""
    before = call.facts
    await read_request(call, data, form_type)
    facts = call.facts
    facts.end_user, facts.no_cache = before.end_user, before.no_cache
    # A hook's choice of model outranks the caller's pin.
    facts.pin = before.pin if facts.model == before.model else None
    if call.conversation is not None and call.conversation.was_private:
        keep_local(facts, call.runtime.table.content_policy)


def _read_large(call: Call, data: bytes, form_type: str | None) -> tuple[Body, RequestFacts]:
    body = JsonBody(data) if form_type is None else FormBody(data, form_type)
    headers, generates_text = call.downstream.headers, call.endpoint.generates_text
    facts = LargeRequestFacts(call.caller, body, headers, generates_text, call.payer)
    facts.work_out(call.runtime.table)
    return body, facts


def _is_form(content_type: str) -> bool:
    return content_type.lower().startswith("multipart/form-data")
