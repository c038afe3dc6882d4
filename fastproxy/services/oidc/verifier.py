"""Checking a JWT against the issuer's keys, which control keeps in a file."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fastproxy.config.teams import Oidc
from fastproxy.errors import Refusal
from fastproxy.state.datadir import read_json
from fastproxy.state.issuer import IssuerCells

Granted = TypeVar("Granted")

MAX_TOKEN_LENGTH = 16_384
MAX_KEYS = 100
_MOST_KEYS_TRIED = 4
_WAIT_SECONDS = 3.0
_POLL_SECONDS = 0.02
_CLOCK_SKEW_SECONDS = 60
# By the key's type, so that no token can choose a symmetric algorithm, or none.
_ALGORITHMS = {
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    "EC": ["ES256", "ES384", "ES512"],
    "OKP": ["EdDSA"],
}


@dataclass(frozen=True)
class Identity:
    user: str
    groups: frozenset[str]
    expires: float

    def first_of(self, by_group: Mapping[str, Granted]) -> Granted:
        for group, granted in by_group.items():
            if group in self.groups:
                return granted
        raise Refusal(
            403, "no_matching_group", "the token is valid, but none of its groups is let in"
        )


@dataclass(frozen=True)
class SigningKey:
    id: str | None
    key: Any
    algorithms: list[str]


class UnknownKey(Exception):
    """The token may be signed with a key that has not been fetched yet."""


def looks_like_a_jwt(token: str) -> bool:
    return token.startswith("ey") and token.count(".") == 2


def signing_keys(listed: list[Any]) -> list[SigningKey]:
    """Those of a JWKS's keys that can check a signature."""
    import jwt

    keys = []
    for fields in listed[:MAX_KEYS]:
        with suppress(jwt.PyJWTError, LookupError, TypeError, ValueError):
            algorithms = [a for a in _ALGORITHMS[fields["kty"]] if fields.get("alg", a) == a]
            if algorithms and fields.get("use", "sig") == "sig" and "d" not in fields:
                keys.append(SigningKey(fields.get("kid"), jwt.PyJWK(fields).key, algorithms))
    return keys


def source_of(settings: Oidc) -> list[str | None]:
    """What the file's keys were fetched for. Another issuer's must never be used."""
    return [settings.issuer, settings.jwks_url]


class Verifier:
    """Making one loads a library and reads a file, so do that in a thread."""

    def __init__(self, settings: Oidc, file: Path, cells: IssuerCells) -> None:
        self.settings = settings
        self.cells = cells
        self.generation = -1
        """Of the keys that it holds."""
        self._file = file
        self._keys: list[SigningKey] = []
        self._is_installed = True
        try:
            import cryptography  # noqa: F401

            self._load()
        except ImportError:
            self._is_installed = False

    async def verify_patiently(self, token: str, code: str) -> Identity:
        with suppress(UnknownKey):
            return self.verify(token, code)
        await self.refresh()
        try:
            return self.verify(token, code)
        except UnknownKey:
            raise self.refusal_of_unknown_key(code) from None

    def verify(self, token: str, code: str) -> Identity:
        """`code` is for the 401. It raises `UnknownKey` if `refresh` might help."""
        if not self._is_installed:
            raise Refusal(503, "unavailable", "signing in needs the gateway's `oidc` extra")
        import jwt

        try:
            if len(token) > MAX_TOKEN_LENGTH:
                raise jwt.DecodeError
            claims = self._claims(token, jwt.get_unverified_header(token))
            # The allowance for skew is for `nbf` alone.
            if (
                not isinstance(claims["exp"], int | float)
                or not time.time() < claims["exp"] < 2**53
            ):
                raise jwt.ExpiredSignatureError
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            raise Refusal(401, code, f"the token {_fault_in_words(error)}") from None
        user, groups = (
            _claim(claims, name) for name in (self.settings.user_claim, self.settings.groups_claim)
        )
        if type(user) not in (str, int) or not (name := str(user).strip()):
            raise Refusal(401, code, f"the token has no `{self.settings.user_claim}` claim")
        listed = groups if isinstance(groups, list) else [groups]
        name = name.encode(errors="replace").decode()
        return Identity(
            name, frozenset(g for g in listed if isinstance(g, str)), float(claims["exp"])
        )

    async def refresh(self) -> None:
        """Waits briefly for a fetch, unless too many have been asked for lately."""
        if (fetch := self.cells.ask()) is not None:
            deadline = time.monotonic() + _WAIT_SECONDS
            while not self.cells.has_ended(fetch) and time.monotonic() < deadline:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)

    def refusal_of_unknown_key(self, code: str) -> Refusal:
        if not self._keys:
            message = "the issuer's keys have not been fetched yet; see the gateway's log"
            return Refusal(503, "unavailable", message, retry_after=5)
        return Refusal(401, code, "the token is not signed with a key of the issuer's")

    def _follow_file(self) -> None:
        if self.generation != self.cells.generation:
            self._load()  # A few kilobytes, and only when the issuer has changed its keys.

    def _load(self) -> None:
        generation = self.cells.generation
        stored: Any = None
        with suppress(ValueError):
            stored = read_json(self._file)
        is_ours = isinstance(stored, dict) and stored.get("source") == source_of(self.settings)
        self._keys = signing_keys(stored["keys"] if is_ours else [])
        self.generation = generation

    def _claims(self, token: str, header: dict[str, Any]) -> dict[str, Any]:
        import jwt

        algorithm, key_id = header.get("alg"), header.get("kid")
        if not any(algorithm in family for family in _ALGORITHMS.values()):
            raise jwt.InvalidAlgorithmError
        self._follow_file()
        fitting = [k for k in self._keys if key_id in (None, k.id) and algorithm in k.algorithms]
        for key in fitting[:_MOST_KEYS_TRIED]:
            with suppress(jwt.InvalidSignatureError):
                return jwt.decode(
                    token,
                    key.key,
                    key.algorithms,
                    {"require": ["exp", "iss", "aud"], "verify_iat": False},
                    audience=self.settings.audience,
                    issuer=self.settings.issuer,
                    leeway=_CLOCK_SKEW_SECONDS,
                )
        raise UnknownKey  # Some issuers give a new key no id, or the old one's.


def _claim(claims: dict[str, Any], name: str) -> Any:
    """By its whole name, or else by a path such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    value: Any = claims
    for step in name.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _fault_in_words(error: Exception) -> str:
    import jwt

    if isinstance(error, jwt.MissingRequiredClaimError):
        return f"has no `{error.claim}` claim"
    words = {
        jwt.ExpiredSignatureError: "has expired",
        jwt.ImmatureSignatureError: "is not valid yet",
        jwt.InvalidAudienceError: "is for another audience",
        jwt.InvalidIssuerError: "is from another issuer",
        jwt.InvalidAlgorithmError: "is not signed with an asymmetric algorithm",
    }
    return next((text for kind, text in words.items() if isinstance(error, kind)), "is malformed")
