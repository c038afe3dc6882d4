"""Fetching the issuer's keys: now and then, and when a token names an unknown one."""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from fastproxy.config.teams import Oidc
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.services.oidc.verifier import MAX_KEYS, signing_keys, source_of
from fastproxy.state.datadir import read_json, write_json
from fastproxy.state.issuer import IssuerCells

if TYPE_CHECKING:
    import httpx

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_IDLE_SECONDS = 0.25
_REFRESH_SECONDS = 300.0
_LONGEST_PAUSE_SECONDS = 30.0
_TIMEOUT_SECONDS = 5.0
_MAX_BYTES = 2**20


class _NoKeys(Exception):
    """Its text completes "the issuer ..."."""


class KeyFetcher:
    """While the issuer is down, the keys that were last fetched stay in use."""

    def __init__(self, file: Path, cells: IssuerCells, settings: Callable[[], Oidc | None]) -> None:
        self._file = file
        self._cells = cells
        self._settings = settings
        self._discovered: dict[str, str] = {}
        self._limited_log = RateLimitedLog(log)
        self._task = asyncio.create_task(self._keep_fetching())

    async def _keep_fetching(self) -> None:
        fetched_for, due, pause = None, 0.0, 0.0
        while True:
            settings = self._settings()
            source = settings and (source_of(settings), settings.ca_file)
            if settings and (
                source != fetched_for or time.monotonic() > due or self._cells.take_request()
            ):
                self._cells.begin()
                fetched_for, has_changed = source, False
                try:
                    has_changed = await asyncio.to_thread(self._fetch, settings)
                    pause = 0.0
                except Exception as error:  # Whatever it is, the next fetch may go better.
                    cause = error if isinstance(error, _NoKeys) else f"can't be asked ({error!r})"
                    self._limited_log.write(f"the issuer {cause}, so its last keys stay in use")
                    self._discovered.clear()
                    pause = min(2 * pause or 1.0, _LONGEST_PAUSE_SECONDS)
                self._cells.end(has_changed)
                due = time.monotonic() + (pause or _REFRESH_SECONDS)
            await asyncio.sleep(_POLL_SECONDS if settings else _IDLE_SECONDS)

    def _fetch(self, settings: Oidc) -> bool:
        import httpx

        logging.getLogger("httpx").setLevel(logging.WARNING)
        trusted = ssl.create_default_context(cafile=settings.ca_file)
        with httpx.Client(verify=trusted, timeout=_TIMEOUT_SECONDS) as client:
            listed = _get(client, settings.jwks_url or self._discover(client, settings)).get("keys")
        if not (isinstance(listed, list) and signing_keys(listed)):
            raise _NoKeys("lists no public key for signatures")
        public = [key for key in listed[:MAX_KEYS] if signing_keys([key])]
        fetched = {"source": source_of(settings), "keys": public}
        with suppress(ValueError):
            if read_json(self._file) == fetched:
                return False
        write_json(self._file, fetched)
        return True

    def _discover(self, client: "httpx.Client", settings: Oidc) -> str:
        issuer = settings.issuer
        if issuer not in self._discovered:
            about = _get(client, f"{issuer.rstrip('/')}/.well-known/openid-configuration")
            if about.get("issuer") != issuer:
                raise _NoKeys(
                    f"calls itself {str(about.get('issuer'))[:200]!r}; write that as `oidc.issuer`"
                )
            url = str(about.get("jwks_uri"))
            if not url.startswith(("https://", issuer.partition("//")[0] + "//")):
                raise _NoKeys("gives no `jwks_uri` that is as secure as itself")
            self._discovered[issuer] = url
        return self._discovered[issuer]


def _get(client: "httpx.Client", url: str) -> dict[str, Any]:
    body, deadline = b"", time.monotonic() + _TIMEOUT_SECONDS
    with client.stream("GET", url) as answer:
        if answer.status_code != 200:
            raise _NoKeys(f"answers {answer.status_code} at {answer.url.path}")
        for piece in answer.iter_bytes():
            body += piece
            if len(body) > _MAX_BYTES or time.monotonic() > deadline:
                raise _NoKeys(f"gives too long an answer at {answer.url.path}")
    with suppress(ValueError):
        if isinstance(document := orjson.loads(body), dict):
            return document
    raise _NoKeys(f"gives no JSON object at {answer.url.path}")
