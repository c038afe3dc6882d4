"""`serve --backend URL`: serving whatever some engines list."""

import logging
import ssl
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from fastproxy.config.problems import InvalidConfig
from fastproxy.config.schema import Config
from fastproxy.config.validation import validate
from fastproxy.errors import OperatorError
from fastproxy.state import heartbeat
from fastproxy.state.datadir import DataDir
from fastproxy.supervisor.children import Child
from fastproxy.supervisor.sources import StoredSnapshot, publish_generated

log = logging.getLogger(__name__)

_RELIST_SECONDS = 5


class ListedBackends(StoredSnapshot):
    """A configuration made from the engines' model lists, which are read again regularly.

    An engine that is down keeps the models it last listed; one that starts late is picked up.
    """

    is_throwaway = True

    def __init__(self, urls: Sequence[str]) -> None:
        self._providers: dict[str, dict[str, Any]] = {}
        for url in urls:
            try:
                address = urlsplit(url if "://" in url else f"http://{url}")
                address = address._replace(path=address.path.rstrip("/") or "/v1")
                provider = {"base_url": address.geturl(), "local": True}
                validate({"providers": {"backend": provider}}, Path())
            except InvalidConfig as invalid:
                raise OperatorError(f"--backend {invalid.problems[0].message}") from None
            except ValueError as error:
                raise OperatorError(f"--backend is not an address: {error}") from None
            self._providers[address.netloc + address.path.removesuffix("/v1")] = provider
        self._listed: dict[str, list[str]] = {}
        self._tls = ssl.create_default_context()

    def prepare(self, data_dir: DataDir) -> None:
        for name, cause in self._relist().items():
            log.warning("%s lists no models (%s); it will be asked again", name, cause)
        publish_generated(data_dir, self._config(), "backend")

    def children(self, data_dir: DataDir, url: str) -> Sequence[Child]:
        return [Child("lister", lambda: self._keep_listing(data_dir))]

    def greeting(self, url: str) -> str:
        return f"Models: {', '.join(self._config().models) or 'none yet'}"

    def _keep_listing(self, data_dir: DataDir) -> None:
        while True:
            for _ in range(round(_RELIST_SECONDS / heartbeat.BEAT_SECONDS)):
                heartbeat.beat()
                time.sleep(heartbeat.BEAT_SECONDS)
            with heartbeat.excused():  # It waits for engines, and for the store's lock.
                self._publish_changes(data_dir)

    def _publish_changes(self, data_dir: DataDir) -> None:
        before = dict(self._listed)
        self._relist()
        if self._listed != before:
            try:
                publish_generated(data_dir, self._config(), "backend")
            except OperatorError as error:
                log.warning("%s", error)

    def _relist(self) -> dict[str, str]:
        """Reads each engine's model list. Returns the cause of each failure, by provider."""
        failures = {}
        with httpx.Client(timeout=3, trust_env=False, verify=self._tls) as client:
            for name, provider in self._providers.items():
                heartbeat.beat()
                try:
                    listing = client.get(f"{provider['base_url']}/models").raise_for_status().json()
                    self._listed[name] = sorted({str(card["id"]) for card in listing["data"]})
                except httpx.HTTPStatusError as error:
                    failures[name] = f"it answered {error.response.status_code}"
                except httpx.HTTPError as error:
                    failures[name] = str(error) or "it timed out"
                except (ValueError, KeyError, TypeError):
                    failures[name] = "its answer is not a list of models"
        return failures

    def _config(self) -> Config:
        models: dict[str, dict[str, list[str]]] = {}
        for provider, names in self._listed.items():
            for name in names:
                models.setdefault(name, {"backends": []})["backends"].append(provider)
        document = {"anonymous": True, "providers": self._providers, "models": models}
        try:
            return validate(document, Path())
        except InvalidConfig as invalid:
            for problem in invalid.problems:
                log.warning("not served: %s", problem.describe())
                models.pop(str(problem.location[1]), None)
            return validate(document, Path())
