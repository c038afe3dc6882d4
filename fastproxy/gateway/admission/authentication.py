"""Finding the caller from the API key in a request's headers."""

import time
from dataclasses import replace
from typing import Final

from fastproxy.errors import Refusal
from fastproxy.gateway.runtime import Runtime
from fastproxy.gateway.server.downstream import Headers
from fastproxy.routing.callers import Caller
from fastproxy.services.admin.keys import digest_of
from fastproxy.state.store import Store

_REMEMBERED_KEYS: Final = 20_000


class Authenticator:
    """Checks API keys. It caches those it accepts, so it is replaced whenever the store changes."""

    def __init__(self, runtime: Runtime, store: Store) -> None:
        self._runtime = runtime
        self._anonymous = runtime.table.anonymous
        self._store = store
        self._accepted: dict[str, Caller] = {}

    def authenticate(self, headers: Headers) -> Caller:
        return (
            self._anonymous
            or self._accepted.get(headers.get("authorization"))
            or self._look_up(headers)
        )

    def recognize(self, headers: Headers) -> Caller | None:
        """The caller, if its key has been accepted before. It reads no store."""
        key = headers.get("x-api-key") or headers.get("api-key")
        return self._accepted.get(headers.get("authorization")) or self._accepted.get(
            f"Bearer {key}"
        )

    def _look_up(self, headers: Headers) -> Caller:
        # Some clients send a placeholder in one header and the real key in another.
        offered = [headers.get("authorization")]
        offered += [
            f"Bearer {key}" for name in ("x-api-key", "api-key") if (key := headers.get(name))
        ]
        if not any(offered):
            message = "an API key is required, as `Authorization: Bearer KEY`"
            raise Refusal(401, "missing_api_key", message)
        for credential in filter(None, offered):
            if caller := self._accepted.get(credential) or self._verify(credential):
                return caller
        raise Refusal(401, "invalid_api_key", "the API key is wrong, expired or revoked")

    def _verify(self, credential: str) -> Caller | None:
        scheme, _, key = credential.partition(" ")
        if scheme.lower() != "bearer":
            return None
        digest = digest_of(key.strip())
        callers = self._runtime.table.callers
        principal = self._runtime.configured_keys.get(digest)
        if principal is None:
            with self._store.reading() as txn:
                record = txn.key(digest)
            if record is None or record.revoked or record.principal not in callers:
                return None
            caller = replace(callers[record.principal], key_id=record.id)
            # A key that expires is not cached, so the clock is read every time.
            if record.expires is not None:
                return caller if time.time() < record.expires else None
        else:
            caller = callers[principal]
        if len(credential) < 512:
            if len(self._accepted) >= _REMEMBERED_KEYS:
                self._accepted.clear()
            self._accepted[credential] = caller
        return caller
