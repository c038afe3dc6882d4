"""Looking for alerts, and sending each one once."""

import asyncio
import html
import logging
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import orjson

from fastproxy.config.schema import Alerts
from fastproxy.control.alerts.conditions import Alert
from fastproxy.errors import OperatorError
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.services.snapshot.secrets import SecretReader
from fastproxy.services.times import timestamp
from fastproxy.state.datadir import read_json, write_json

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
_TIMEOUT_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 30.0
_GIVE_UP_SECONDS = 86_400
_REMEMBER_SECONDS = 35 * 86_400


class Claims(Protocol):
    def claim(self, name: str) -> bool | None: ...
    def note_sent(self, name: str) -> None: ...


@dataclass
class _Pending:
    alert: Alert
    since: float


class AlertSender:
    """Sends in order. After a failure all wait, for ever longer, so a webhook is never flooded."""

    def __init__(
        self,
        record: Path,
        settings: Callable[[], Alerts | None],
        look: Callable[[Alerts], list[Alert]],
        claims: Claims | None,
    ) -> None:
        self._record = record
        self._settings = settings
        self._look = look
        self._claims = claims
        self._sent: dict[str, float] = {}
        with suppress(OSError, ValueError, TypeError):  # At worst an alert comes twice.
            self._sent = dict(read_json(record) or {})
        self._pending: dict[str, _Pending] = {}
        self._pause = self._send_at = 0.0
        self._limited_log = RateLimitedLog(log)
        self._task = asyncio.create_task(self._keep_looking())

    def raise_alert(self, alert: Alert) -> None:
        if alert.name not in self._sent and alert.name not in self._pending and self._settings():
            log.warning("alert: %s", alert.text)
            self._pending[alert.name] = _Pending(alert, time.time())

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if (settings := self._settings()) is None:
                continue
            try:
                for alert in await asyncio.to_thread(self._look, settings):
                    self.raise_alert(alert)
                if self._pending and time.monotonic() >= self._send_at:
                    await asyncio.to_thread(self._send_all, settings)
            except Exception:
                log.exception("looking for alerts failed")

    def _send_all(self, settings: Alerts) -> None:
        for name, pending in list(self._pending.items()):
            claims = None if pending.alert.is_of_this_node else self._claims
            try:
                is_ours: bool | None = time.time() < pending.since + _GIVE_UP_SECONDS or None
                if is_ours and claims is not None:
                    is_ours = claims.claim(name)
            except OperatorError:
                continue  # Without Redis, another node might be sending it too.
            if is_ours is False:
                continue
            if is_ours and (trouble := _post(settings, pending)):
                self._limited_log.write(f"an alert waits, since its webhook {trouble}")
                self._pause = min(2 * self._pause or _LOOK_SECONDS, _LONGEST_PAUSE_SECONDS)
                self._send_at = time.monotonic() + self._pause
                return
            self._pause = 0.0
            self._note_sent(name)
            if is_ours and claims is not None:
                with suppress(OperatorError):
                    claims.note_sent(name)

    def _note_sent(self, name: str) -> None:
        now = time.time()
        kept = {each: at for each, at in self._sent.items() if at > now - _REMEMBER_SECONDS}
        self._sent = kept | {name: now}
        del self._pending[name]
        with suppress(OSError):  # A full disk is one of the things to be told of.
            write_json(self._record, self._sent)


def _post(settings: Alerts, pending: _Pending) -> str | None:
    """What went wrong, in words that leave out the address, which is a secret."""
    import httpx  # Slow to load, and seldom needed.

    if settings.webhook is None:
        return None
    secrets = SecretReader()
    if (url := secrets.read(settings.webhook, "alerts.webhook")) is None:
        return f"is not known ({secrets.problems[0]})"
    alert = pending.alert
    body = alert.figures | {
        "kind": alert.kind,
        "text": html.escape(alert.text, quote=False),  # Slack reads <, > and & as markup.
        "id": alert.name,
        "time": timestamp(int(pending.since)),
        "host": socket.gethostname(),
    }
    logging.getLogger("httpx").setLevel(logging.WARNING)  # It would log the address.
    try:
        with httpx.stream(
            "POST",
            url,
            content=orjson.dumps(body),
            headers={"content-type": "application/json"},
            timeout=_TIMEOUT_SECONDS,
        ) as answer:
            return None if answer.is_success else f"answered {answer.status_code}"
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        return f"failed with {type(error).__name__}"
