"""Who may use the admin port."""

import hmac
from collections.abc import Container, Sequence

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fastproxy.config.loading import MAX_FILE_BYTES
from fastproxy.control.errors import error_response
from fastproxy.errors import Refusal


class RequireToken:
    """Middleware that checks the admin token, so that no new route is left open by mistake."""

    def __init__(self, app: ASGIApp, tokens: Sequence[str], open_paths: Container[str]) -> None:
        self._open_paths = open_paths
        self._app = app
        self._tokens = [token.encode() for token in tokens]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in self._open_paths:
            await self._app(scope, receive, send)
            return
        scheme, _, offered = Headers(scope=scope).get("authorization", "").partition(" ")
        candidate = offered.strip().encode("latin-1")
        if scheme.lower() == "bearer" and any(
            hmac.compare_digest(candidate, t) for t in self._tokens
        ):
            await self._app(scope, _bounded(receive), send)
            return
        message = (
            "the admin token is missing or wrong; it is FASTPROXY_ADMIN_TOKEN, or else the file "
            "admin-token in the data directory"
        )
        response = error_response(Refusal(401, "invalid_admin_token", message))
        response.headers["www-authenticate"] = "Bearer"
        await response(scope, receive, send)


def _bounded(receive: Receive) -> Receive:
    received = 0

    async def receive_within_limit() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > MAX_FILE_BYTES:
            raise HTTPException(413, f"the body is larger than {MAX_FILE_BYTES >> 20} MiB")
        return message

    return receive_within_limit
