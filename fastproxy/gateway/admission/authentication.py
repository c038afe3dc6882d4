"""Finding the caller from the API key or the signed token in a request's headers."""

import time
from dataclasses import replace
from typing import Final

from fastproxy.errors import Refusal
from fastproxy.gateway.runtime import Runtime
from fastproxy.gateway.server.downstream import Headers
from fastproxy.routing.callers import Caller
from fastproxy.services.admin.keys import digest_of
from fastproxy.services.budgets.end_users import shortened
from fastproxy.services.oidc.verifier import UnknownKey, Verifier, looks_like_a_jwt
from fastproxy.state.store import Store

_REMEMBERED_KEYS: Final = 20_000
_INVALID: Final = "invalid_api_key"


class Authenticator:
    """Checks API keys. It caches those it accepts, so it is replaced whenever the store changes."""

    def __init__(self, runtime: Runtime, store: Store) -> None:
        self._runtime = runtime
        self._anonymous = runtime.table.anonymous
        self._store = store
        self._verifier = runtime.verifier
        self._issuer_generation = 0
        self._accepted: dict[str, Caller] = {}

    def authenticate(self, headers: Headers) -> Caller:
        """After `UnknownKey`, call `authenticate_patiently`."""
        caller = self._anonymous or self._accepted.get(headers.get("authorization"))
        if caller is None or (caller.expires and not self._still_holds(caller)):
            return self._look_up(headers)
        return caller

    async def authenticate_patiently(self, headers: Headers) -> Caller:
        """It may wait for the issuer's keys."""
        try:
            return self.authenticate(headers)
        except UnknownKey:
            verifier = self._verifier
        assert verifier is not None
        await verifier.refresh()
        try:
            return self.authenticate(headers)
        except UnknownKey:
            raise verifier.refusal_of_unknown_key(_INVALID) from None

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
            caller = self._accepted.get(credential)
            if caller is not None and (not caller.expires or self._still_holds(caller)):
                return caller
            scheme, _, key = credential.partition(" ")
            if scheme.lower() == "bearer" and (caller := self._verify(key.strip())):
                # Padding would let one key fill the memory.
                if len(credential) <= len(key.strip()) + 64:
                    if len(self._accepted) >= _REMEMBERED_KEYS:
                        self._accepted.clear()
                    self._accepted[credential] = caller
                return caller
        raise Refusal(401, _INVALID, "the API key is wrong, expired or revoked")

    def _still_holds(self, caller: Caller) -> bool:
        """A token is checked again when the issuer's keys change, in case its key is gone."""
        verifier = self._verifier
        if verifier is not None and verifier.cells.generation != self._issuer_generation:
            self._issuer_generation = verifier.cells.generation
            self._accepted.clear()
            return False
        return time.time() < caller.expires

    def _verify(self, key: str) -> Caller | None:
        digest, callers = digest_of(key), self._runtime.table.callers
        if (principal := self._runtime.configured_keys.get(digest)) is not None:
            return callers[principal]
        if self._verifier is not None and looks_like_a_jwt(key):
            return self._sign_on(key, self._verifier)
        with self._store.reading() as txn:
            record = txn.key(digest)
        if record is None or record.revoked or record.principal not in callers:
            return None
        if record.expires is not None and time.time() >= record.expires:
            return None
        return replace(callers[record.principal], key_id=record.id, expires=record.expires or 0.0)

    def _sign_on(self, token: str, verifier: Verifier) -> Caller:
        identity = verifier.verify(token, _INVALID)
        caller = self._runtime.table.callers[identity.first_of(verifier.settings.groups)]
        return replace(caller, expires=identity.expires, end_user=shortened(identity.user))
