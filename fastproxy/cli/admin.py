"""Calling a running gateway's admin port."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import orjson

from fastproxy.errors import OperatorError
from fastproxy.services.publishing import local_user
from fastproxy.state.datadir import DataDir, default_path, read_json


class Admin:
    def __init__(self, data_dir: Path | None, url: str | None) -> None:
        import httpx  # Late, since the commands that need no gateway should start quickly.

        if url:
            token = os.environ.get("FASTPROXY_ADMIN_TOKEN", "").strip()
            if not token or not token.isascii():
                raise OperatorError("--url needs the admin token in FASTPROXY_ADMIN_TOKEN")
            verify: ssl.SSLContext | bool = ssl.create_default_context()
        else:
            folder = DataDir(data_dir or default_path())
            gateway = read_json(folder.gateway) if folder.is_served() else None
            if gateway is None:
                raise OperatorError(
                    f"no gateway is running in {folder.path}; check --data-dir, or use --url"
                )
            # This host's own port, whose certificate is made out to its public name.
            url, token, verify = gateway["admin_url"], gateway["local_token"], False
        self._url = str(url).rstrip("/")
        self._http = httpx.Client(
            headers={"authorization": f"Bearer {token}", "x-fastproxy-author": quote(local_user())},
            verify=verify,
            trust_env=bool(verify),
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
        """An answer that comes a line of JSON at a time. A refusal is one line with `error`."""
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
