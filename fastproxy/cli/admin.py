"""Calling a running gateway's admin port."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson

from fastproxy.cli.options import data_dir_at
from fastproxy.errors import OperatorError
from fastproxy.services.admin.publishing import local_user
from fastproxy.state.datadir import read_json


class Admin:
    """A client of the admin API. Failures are raised as `OperatorError`."""

    def __init__(self, data_dir: Path | None, url: str | None) -> None:
        import httpx  # Imported late, so that commands that need no gateway start quickly.

        if url:
            token = os.environ.get("FASTPROXY_ADMIN_TOKEN", "").strip()
            if not token or not token.isascii():
                raise OperatorError("--url needs the admin token in FASTPROXY_ADMIN_TOKEN")
            self._url = url.rstrip("/")
            # Loading the system's roots takes 40 ms, and plain HTTP has no use for them.
            is_plain = url.lower().startswith("http://")
            verify: ssl.SSLContext | bool = False if is_plain else ssl.create_default_context()
        else:
            folder = data_dir_at(data_dir)
            gateway = read_json(folder.gateway) if folder.is_served() else None
            if gateway is None:
                raise OperatorError(
                    f"no gateway is running in {folder.path}; check --data-dir, or use --url"
                )
            # TLS is not verified: the port is local, and its certificate is for the public name.
            self._url, token, verify = gateway["admin_url"], gateway["local_token"], False
        self._http = httpx.Client(
            headers={"authorization": f"Bearer {token}", "x-fastproxy-author": quote(local_user())},
            verify=verify,
            trust_env=bool(url),
            timeout=60,
        )

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> dict[str, Any]:
        with self._explained():
            response = self._http.request(method, self._url + path, json=body, params=query)
            answer = dict(response.json())
            if response.is_success:
                return answer
            raise OperatorError(answer["error"]["message"])

    def lines(self, path: str, body: Any) -> Iterator[dict[str, Any]]:
        """Posts `body` and yields each JSON line of the answer. A refusal has `error`."""
        headers = {"accept": "application/x-ndjson"}
        with (
            self._explained(),
            self._http.stream("POST", self._url + path, json=body, headers=headers) as response,
        ):
            yield from (dict(orjson.loads(line)) for line in response.iter_lines())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        import httpx

        try:
            yield
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise OperatorError(f"can't reach {self._url}: {error}") from None
        except (ValueError, KeyError, TypeError):
            raise OperatorError(
                f"{self._url} does not answer as fastproxy's admin port does"
            ) from None


def segment(name: str) -> str:
    return quote(name, safe="")
