"""Reading a request: its body, and the few headers that mean something to the gateway."""

from typing import Final

from fastproxy.dialects.chat.events import TEXT_EVENTS
from fastproxy.dialects.request.body import Body
from fastproxy.dialects.request.formbody import FormBody
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.kernel import read_tape
from fastproxy.gateway.call import Call
from fastproxy.gateway.runtime import FORWARDED_HEADERS
from fastproxy.offload import LARGE_BYTES, off_loop
from fastproxy.routing.eligibility import keep_local
from fastproxy.services.inference.facts import RequestFacts, apply_option_headers
from fastproxy.services.inference.large import LargeRequestFacts

_read_tape: Final = read_tape


def read_at_once(call: Call, data: bytes) -> bool:
    """Reads a JSON body that needs no thread, as nearly all do. False if it is another."""
    endpoint = call.endpoint
    if endpoint.takes_forms or endpoint.method != "POST":
        return False
    is_large = len(data) > LARGE_BYTES
    if is_large and call.runtime.table.content_policy.scanner is not None:
        return False
    tape = _read_tape(data)
    if is_large and tape is None:
        return False
    body = JsonBody(data, False, tape)
    _take(call, body, _facts(call, body))
    return True


async def read_request(call: Call, data: bytes, given_type: str = "") -> None:
    if not read_at_once(call, data):
        await read_in_a_thread(call, data, given_type)


async def read_in_a_thread(call: Call, data: bytes, given_type: str = "") -> None:
    """For what `read_at_once` leaves. A short body that turns out to be JSON needs no thread."""
    endpoint = call.endpoint
    content_type = given_type or call.downstream.headers.get("content-type", "")
    form_type = content_type if endpoint.takes_forms and _is_form(content_type) else None
    if endpoint.method != "POST":
        data = b"{}"
    if len(data) > LARGE_BYTES:
        body, facts = await off_loop(len(data), _read_large, call, data, form_type)
        _take(call, body, facts)
    else:
        body = await off_loop(len(data), FormBody, data, form_type) if form_type else JsonBody(data)
        _take(call, body, _facts(call, body))


def _facts(call: Call, body: Body) -> RequestFacts:
    headers, generates_text = call.downstream.headers, call.endpoint.generates_text
    return RequestFacts(call.caller, body, headers, generates_text, call.payer)


def _take(call: Call, body: Body, facts: RequestFacts) -> None:
    headers, endpoint = call.downstream.headers, call.endpoint
    call.facts = facts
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
