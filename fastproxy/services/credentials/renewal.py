"""Keeping one cloud's credentials fresh, in a thread of their own."""

import asyncio
import logging
import re
import threading
import time
import weakref
from concurrent.futures import Future
from importlib import import_module
from math import inf

from fastproxy.config.auth import CLOUDS
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.services.credentials.token import NotFound, Token
from fastproxy.upstream.errors import NoCredentials

log = logging.getLogger(__name__)

LONGEST_WAIT_SECONDS = 10.0
"""From the start of a renewal, so that one that hangs does not delay every request."""
_SHORTEST_PAUSE_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 15.0
_REREAD_SECONDS = 60.0
_PAUSE_AFTER_REFUSAL_SECONDS = 5.0
_SECRETS_KEPT = 24

# A library's errors and log lines may quote a secret, so only such a code is ever repeated.
_ERROR_CODE = re.compile(
    r"\b(AADSTS\d{4,9}|invalid_(grant|client|scope)|AccessDenied|ExpiredToken)"
)
_LIBRARY_LOGGERS = ("azure", "botocore", "google.auth", "google.oauth2", "msal")


class Credentials:
    """A process's credentials for one cloud. They are renewed until nothing refers to them."""

    def __init__(self, cloud: str, scope: str) -> None:
        self._cloud, self._scope = cloud, scope
        self.secrets: tuple[str, ...] = ()
        """Of recent tokens too, which an answer to a long request may quote."""
        self._held: tuple[Token | None, float] = None, 0.0
        """With the monotonic time at which it expires."""
        self._problem = ""
        """Why the last renewal failed, if it did."""
        self._retry_seconds = 0.0
        self._renewal = _new_renewal()
        self._has_started = threading.Lock()
        self._was_refused = threading.Event()
        self._log = RateLimitedLog(log)

    def start(self) -> None:
        if self._has_started.acquire(blocking=False):
            self._renewal = _new_renewal()
            arguments = weakref.ref(self), self._was_refused
            threading.Thread(target=_keep_renewing, args=arguments, daemon=True).start()

    async def token(self) -> Token:
        """Waits only if there is no valid token, and no renewal has failed yet."""
        self.start()
        renewal, deadline = self._renewal
        if self._valid_token() is None and not self._problem and time.monotonic() < deadline:
            await asyncio.wait([asyncio.wrap_future(renewal)], timeout=deadline - time.monotonic())
        return self.token_now()

    def token_now(self) -> Token:
        if (token := self._valid_token()) is None:
            late = f"none came within {LONGEST_WAIT_SECONDS:.0f} s"
            name = CLOUDS[self._cloud].name
            raise NoCredentials(f"has no {name} credentials: {self._problem or late}")
        return token

    def note_refusal(self) -> None:
        """A token can be revoked, or a file replaced, before its time."""
        self._was_refused.set()

    def renew(self) -> float:
        """Blocks. Returns the seconds until the next renewal."""
        if self._renewal[0].done():
            self._renewal = _new_renewal()
        try:
            token = _fetch(self._cloud, self._scope)
        except Exception as error:
            self._note_failure(error)
        else:
            secrets = [*self.secrets, *(s for each in token.secrets for s in _spellings(each))]
            self.secrets = tuple(dict.fromkeys(reversed(secrets)))[:_SECRETS_KEPT][::-1]
            self._held = token, time.monotonic() + token.expires_at - time.time()
            self._problem, self._retry_seconds = "", 0.0
        self._renewal[0].set_result(None)
        left = self._held[1] - time.monotonic()
        pause = left / 2 if left > 0 else inf
        if self._problem:
            pause = min(pause, self._retry_seconds)
        return _REREAD_SECONDS if pause == inf else max(pause, _SHORTEST_PAUSE_SECONDS)

    def _valid_token(self) -> Token | None:
        token, expires_at = self._held
        return token if time.monotonic() < expires_at else None

    def _note_failure(self, error: Exception) -> None:
        cloud = CLOUDS[self._cloud]
        if isinstance(error, NotFound):
            self._problem = f"none were found; {error}"
        elif isinstance(error, ImportError) and not cloud.is_installed:
            self._problem = f"the `{self._cloud}` extra is missing; {cloud.how_to_install}"
        else:
            code = _ERROR_CODE.search(str(error))
            detail = f" ({code[0]})" if code else ""
            self._problem = f"{cloud.library} failed with {type(error).__name__}{detail}"
        longer = max(2 * self._retry_seconds, _SHORTEST_PAUSE_SECONDS)
        self._retry_seconds = min(longer, _LONGEST_RETRY_SECONDS)
        if self._valid_token() is None:
            self._log.write(f"there are no {cloud.name} credentials", self._problem)
        else:
            message = f"can't renew the {cloud.name} credentials, which are kept until they expire"
            self._log.write(message, self._problem)


class UnusableToken(Exception):
    """The library's token has expired by this machine's clock, or can't go in a header."""


_in_use = weakref.WeakValueDictionary[tuple[str, str], Credentials]()


def credentials_for(cloud: str, scope: str = "") -> Credentials:
    """Providers share them, and so does the next snapshot."""
    return _in_use.setdefault((cloud, scope), Credentials(cloud, scope))


def _new_renewal() -> tuple[Future[None], float]:
    """Its end, and until when requests wait for that."""
    return Future(), time.monotonic() + LONGEST_WAIT_SECONDS


def _keep_renewing(reference: "weakref.ref[Credentials]", was_refused: threading.Event) -> None:
    while (credentials := reference()) is not None:
        was_refused.clear()
        pause = credentials.renew()
        del credentials
        time.sleep(min(pause, _PAUSE_AFTER_REFUSAL_SECONDS))
        was_refused.wait(min(pause - _PAUSE_AFTER_REFUSAL_SECONDS, threading.TIMEOUT_MAX))


def _fetch(cloud: str, scope: str) -> Token:
    """Each module starts its library afresh, whose own cache would hand back the old token."""
    for name in _LIBRARY_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    token: Token = import_module(f"{__package__}.{cloud}").fetch(scope)
    text = "".join([*token.secrets, *token.headers.values()])
    if token.expires_at <= time.time() or not (text.isascii() and text.isprintable()):
        raise UnusableToken
    return token


def _spellings(secret: str) -> tuple[str, str]:
    """AWS's are base64, and some servers escape a slash in JSON."""
    return secret, secret.replace("/", "\\/")
