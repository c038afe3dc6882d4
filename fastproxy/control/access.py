"""Finding out who is using the admin port, and auditing the writes that were refused."""

import hmac
from collections.abc import Container, Mapping
from contextlib import suppress
from urllib.parse import unquote

import orjson
from fastapi import Request
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fastproxy.config.loading import MAX_FILE_BYTES
from fastproxy.config.values import MAX_NAME_LENGTH
from fastproxy.control.context import Control
from fastproxy.control.errors import error_response
from fastproxy.control.roles import AdminRequest, deed_of, visit
from fastproxy.errors import Refusal
from fastproxy.services.admin.audit import without_secrets
from fastproxy.services.admin.tokens import SIGNED_ON, Actor, holder_of
from fastproxy.services.oidc.verifier import looks_like_a_jwt

_PROXY_HEADERS = ("x-forwarded-access-token", "x-auth-request-access-token")
_READS = ("GET", "HEAD", "OPTIONS")


class Access:
    """Middleware around every route, so that none is left open by mistake."""

    def __init__(
        self,
        app: ASGIApp,
        control: Control,
        tokens: Mapping[str, Actor],
        open_paths: Container[str],
    ) -> None:
        self._app = app
        self._control = control
        self._tokens = tokens
        self._open_paths = open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        author = without_secrets(unquote(headers.get("x-fastproxy-author", "")))[:MAX_NAME_LENGTH]
        visit.set(current := AdminRequest(None, None, author.strip() or None))
        if scope["path"] in self._open_paths:
            await self._app(scope, receive, send)
            return
        try:
            current.actor = await self._authenticate(headers, scope["method"])
        except Refusal as refusal:
            current.refusal = refusal
        if scope["method"] not in _READS:
            await self._serve_write(current, scope, receive, send)
        elif current.refusal is None:
            await self._app(scope, _bounded(receive), send)
        else:
            await error_response(current.refusal)(scope, receive, send)

    async def _authenticate(self, headers: Headers, method: str) -> Actor:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        for known, actor in self._tokens.items():
            if hmac.compare_digest(token.encode("latin-1"), known.encode()):
                return actor
        token = token or next(filter(None, map(headers.get, _PROXY_HEADERS)), "")
        if looks_like_a_jwt(token):
            await self._control.catch_up()
            if (verifier := self._control.verifier) is not None:
                identity = await verifier.verify_patiently(token, "invalid_admin_token")
                grant = identity.first_of(verifier.settings.admin_groups)
                if method not in _READS and _is_from_another_site(headers):
                    raise Refusal(
                        403, "forbidden", "a page of another site can't make changes here"
                    )
                return Actor(identity.user[:MAX_NAME_LENGTH], grant.role, grant.project, SIGNED_ON)
        elif token and (holder := await self._control.read(lambda txn: holder_of(txn, token))):
            return holder
        message = (
            "the admin token is missing or wrong; it is FASTPROXY_ADMIN_TOKEN, or else the file "
            "admin-token in the data directory"
        )
        raise Refusal(401, "invalid_admin_token", message)

    async def _serve_write(
        self, current: AdminRequest, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """A write's entry is in the log before its answer leaves."""
        held: list[Message] = []

        async def send_or_hold(message: Message) -> None:
            current.deed = current.deed or deed_of(Request(scope), current)
            if current.refusal is None and (current.deed is None or current.is_audited):
                await send(message)
            else:
                held.append(message)

        # Without an actor it is routed only to learn what was tried, so its body is not read.
        await self._app(scope, _bounded(receive) if current.actor else _no_body, send_or_hold)
        if current.deed is not None and held:
            refusal = current.refusal
            status, code = (
                (refusal.status, refusal.code) if refusal else (held[0]["status"], _code_in(held))
            )
            await self._control.audit.record(current.deed, status, code)
        if current.refusal is not None:
            await error_response(current.refusal)(scope, receive, send)
            return
        for message in held:
            await send(message)


def _is_from_another_site(headers: Headers) -> bool:
    """A sign-in proxy adds its token to whatever a browser sends, from whichever page."""
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    hosts = headers.get("host"), headers.get("x-forwarded-host")
    return "origin" in headers and headers["origin"].partition("://")[2] not in hosts


def _code_in(messages: list[Message]) -> str | None:
    with suppress(ValueError, LookupError, TypeError):
        return str(orjson.loads(messages[-1]["body"])["error"]["code"])
    return None


async def _no_body() -> Message:
    return {"type": "http.request", "body": b""}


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
