"""`on_request`, after which the request is read again if a hook has changed it."""

from fastproxy.dialects.endpoints import RESPONSES
from fastproxy.dialects.request.formbody import FormBody
from fastproxy.dialects.request.formfields import fields_as_json, with_fields
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.errors import Refusal
from fastproxy.gateway.admission.reading import read_again
from fastproxy.gateway.call import Call
from fastproxy.gateway.conversation.context import expand_ahead
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.hooked import HookState
from fastproxy.hooks.calling import call_hook
from fastproxy.hooks.chains import Chains
from fastproxy.hooks.documents import Document
from fastproxy.hooks.refuse import HookFailure, Refuse
from fastproxy.hooks.views import Request, RequestInfo
from fastproxy.offload import LARGE_BYTES, off_loop


async def on_request(call: Call, chains: Chains, sessions: SessionStore) -> None:
    """Sets `call.hooked` if any hook covers the request."""
    facts, runtime = call.facts, call.runtime
    chain = chains.by_project.get(facts.project, chains.for_others)
    if chain is None:
        return
    if call.endpoint is RESPONSES and runtime.config.responses.store:
        await expand_ahead(call, sessions)  # Hooks see all that will be sent.
    body = call.body
    data = (
        body.data if isinstance(body, JsonBody) else await off_loop(body.size, fields_as_json, body)
    )
    asked = RequestInfo(
        call.id,
        call.endpoint.path,
        call.caller.name,
        facts.project,
        call.payer.project is not None,
        facts.end_user,
        body.model,
        call.streams,
        facts.headers,
        {},
    )
    hooked = call.hooked = HookState(chain, asked, data, runtime.worker_counts)
    if chain.unavailable is not None:
        hooked.note(chain.unavailable, "on_request", "unavailable")
        message = f"the hook `{chain.unavailable}` is not available; see the gateway's log"
        raise Refusal(503, "hook_unavailable", message)
    for handler in chain.on_request:
        document = Document(hooked.data)
        if len(hooked.data) > LARGE_BYTES and handler.reads_body:
            await document.read_ahead()
        try:
            await call_hook(handler.call, handler.seconds, Request(asked, document))
            if document.is_used and (edited := await document.edited()) is not None:
                await _take_up(call, edited)
                hooked.data, asked.model = edited, call.body.model
        except (Refuse, HookFailure) as cause:
            hooked.stop(handler, cause)


async def _take_up(call: Call, data: bytes) -> None:
    """Makes `data` the request, or raises and leaves the request as it was."""
    if call.endpoint.method != "POST":
        raise HookFailure("changed the body of a request that has none")
    body, facts, streams, hides_usage = call.body, call.facts, call.streams, call.hides_usage
    form_type = ""
    if isinstance(body, FormBody):
        data = await off_loop(body.size + len(data), with_fields, body, data)
        form_type = body.content_type.decode()
    # Limits are not the hook's failure, or a caller could pad a request to have it skipped.
    if len(data) > (limit := call.runtime.max_request_bytes):
        message = f"as a hook left it, the body is larger than {limit} bytes"
        raise Refusal(413, "request_too_large", message)
    call.downstream.reserve(max(len(data) - body.size, 0))
    try:
        await read_again(call, data, form_type)
    except Refusal as refusal:
        if refusal.status != 400:
            raise
        # The message may quote the body, and so may `param`, unless the gateway chose it.
        field = f" {refusal.param}" if refusal.code == "invalid_field" and refusal.param else ""
        fault = f"left an invalid request ({refusal.code}{field})"
    else:
        if (call.streams, call.body.stream) == (streams, body.stream):
            return
        fault = "changed whether the request streams, which its caller could not follow"
    call.body, call.facts, call.streams, call.hides_usage = body, facts, streams, hides_usage
    raise HookFailure(fault)
