"""`on_response`. The cache keeps an answer as the model gave it, so a hit comes this way too."""

from fastproxy.gateway.call import Call
from fastproxy.gateway.hooked import HookState
from fastproxy.hooks.calling import call_hook
from fastproxy.hooks.documents import AnswerDocument
from fastproxy.hooks.refuse import HookFailure, Refuse
from fastproxy.hooks.views import Response
from fastproxy.offload import LARGE_BYTES


async def on_response(call: Call, hooked: HookState) -> None:
    writer, is_cached = call.response, call.cache is not None
    is_stream = writer.send is not None or (call.streams and "event-stream" in writer.content_type)
    if is_stream or writer.error is not None:
        return
    model = call.cached_model.name if is_cached else call.peer.backend.model if call.peer else None
    # Taken away, so that a request which is cancelled here sends nothing unchecked.
    data, writer.last_bytes = writer.last_bytes, b""
    for handler in hooked.chain.on_response:
        request = await hooked.request_for(handler)
        document = AnswerDocument(data, writer.content_type, call.endpoint)
        is_readable = document.is_json or document.has_text
        if len(data) > LARGE_BYTES and handler.reads_body and is_readable:
            await document.read_ahead()
        try:
            response = Response(document, model, is_cached)
            await call_hook(handler.call, handler.seconds, request, response)
            if document.is_used and (edited := await document.edited()) is not None:
                if len(edited) > call.runtime.max_response_bytes:
                    raise HookFailure("left an answer that passes limits.max_response_bytes")
                call.downstream.count(max(len(edited) - len(data), 0))
                data = edited
        except (Refuse, HookFailure) as cause:
            hooked.stop(handler, cause)
    writer.last_bytes = data
