"""Google's Application Default Credentials."""

from datetime import UTC
from functools import partial
from math import inf
from typing import Any

import google.auth
from google.auth.exceptions import DefaultCredentialsError
from google.auth.transport.requests import Request

from fastproxy.services.credentials.token import NotFound, Token

_TIMEOUT_SECONDS = 20


def fetch(scope: str) -> Token:
    credentials: Any
    try:
        credentials, _ = google.auth.default([scope])
    except DefaultCredentialsError:
        raise NotFound(
            "set GOOGLE_APPLICATION_CREDENTIALS to a valid file, or run under a service account"
        ) from None
    credentials.refresh(partial(Request(), timeout=_TIMEOUT_SECONDS))
    headers: dict[str, str] = {}
    credentials.apply(headers)  # Besides the token, it may name the project that pays.
    expiry = credentials.expiry
    expires_at = expiry.replace(tzinfo=UTC).timestamp() if expiry else inf
    return Token(expires_at, (headers["authorization"].removeprefix("Bearer "),), headers)
