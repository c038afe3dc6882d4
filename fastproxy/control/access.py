"""Who may use the admin port."""

import hmac
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from fastproxy.control.errors import error_response
from fastproxy.errors import Refusal

_OPEN_PATHS = {"/metrics"}


class RequireToken:
    """Stands before every route, so that a new one can't be left open by mistake."""

    def __init__(self, app: ASGIApp, tokens: Sequence[str]) -> None:
        self._app = app
        self._tokens = [token.encode() for token in tokens]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in _OPEN_PATHS:
            await self._app(scope, receive, send)
            return
        scheme, _, offered = Headers(scope=scope).get("authorization", "").partition(" ")
        candidate = offered.strip().encode("latin-1")
        if scheme.lower() == "bearer" and any(
            hmac.compare_digest(candidate, t) for t in self._tokens
        ):
            await self._app(scope, receive, send)
            return
        message = (
            "the admin token is missing or wrong; it is FASTPROXY_ADMIN_TOKEN, or else the file "
            "admin-token in the data directory"
        )
        response = error_response(Refusal(401, "invalid_admin_token", message))
        response.headers["www-authenticate"] = "Bearer"
        await response(scope, receive, send)
