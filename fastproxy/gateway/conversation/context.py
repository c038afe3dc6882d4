"""Reading a request's conversation context."""

import re
from urllib.parse import parse_qsl, urlencode

from fastproxy.dialects.endpoints import RESPONSES, STORED_PREFIX
from fastproxy.dialects.request.body import wrong_type
from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call, ConversationContext
from fastproxy.gateway.conversation.responses import find_location
from fastproxy.gateway.conversation.signatures import find_origins
from fastproxy.gateway.conversation.store import SessionStore

_is_credential = re.compile(r"key|token|auth|secret").search
_PASSED_QUERY = ("beta", "include", "include[]")


async def read_context(call: Call, sessions: SessionStore) -> None:
    context = call.conversation = ConversationContext()
    endpoint, headers = call.endpoint, call.downstream.headers
    if prefix := endpoint.dialect.header_prefix:
        context.dialect_headers = [
            (name, value)
            for name, value in headers.items()
            if name.startswith(prefix) and not _is_credential(name)
        ]
    elif "anthropic-beta" in headers:  # For a request that is translated to Messages.
        context.dialect_headers = [h for h in headers.items() if h[0] == "anthropic-beta"]
    if query := call.downstream.query:
        context.query = urlencode([pair for pair in parse_qsl(query) if pair[0] in _PASSED_QUERY])
    await find_origins(call, context, sessions)
    if endpoint.method != "POST":
        if ("stream", "true") in parse_qsl(query):
            raise Refusal(400, "invalid_field", "a stored response can't be streamed again")
        response_id = call.downstream.path.removeprefix(STORED_PREFIX)
        await find_location(call, context, sessions, response_id, "id")
    elif endpoint is RESPONSES and (previous := call.body.get("previous_response_id")) is not None:
        if not isinstance(previous, str):
            raise wrong_type("previous_response_id", "a string")
        await find_location(call, context, sessions, previous, "previous_response_id")
