"""A provider with its secrets read: all that is needed to address it."""

import ssl
from dataclasses import dataclass, replace
from urllib.parse import urlencode, urlsplit

from fastproxy import __version__
from fastproxy.config.schema import Config, Provider
from fastproxy.config.values import checked_url
from fastproxy.dialects.kinds import Api, api_of
from fastproxy.services.credentials.signers import Signer, signer_for
from fastproxy.services.snapshot.secrets import SecretReader
from fastproxy.upstream.pool import Route, tls_context


@dataclass(frozen=True, repr=False)
class Address:
    provider: Provider
    api: Api
    route: Route
    headers: dict[str, str]
    query: dict[str, str]
    keys: list[tuple[str, float]]
    """With their weights. A provider that takes no key has the empty one."""
    configured_secrets: list[str]
    signer: Signer | None
    """Set if it has `auth`. Every request's finished head then goes through it."""

    @property
    def secrets(self) -> list[str]:
        renewed = self.signer.credentials.secrets if self.signer else ()
        return [*self.configured_secrets, *renewed]

    async def signed(self, head: bytes, body: bytes = b"") -> bytes:
        return await self.signer.sign(head, body) if self.signer else head

    def target(self, path: str, upstream_model: str = "") -> str:
        """The path and query at which the provider serves an endpoint."""
        base = urlsplit(self.provider.base_url).path
        root = self.api.api_root(base, self.query, path, upstream_model)
        return root + path + (f"?{urlencode(self.query)}" if self.query else "")

    def route_to(self, endpoint_address: str | None) -> Route:
        if endpoint_address is None:
            return self.route
        return replace(self.route, endpoint_address=endpoint_address)

    def beside_api(self, path: str) -> str:
        """Engines serve /metrics and /health next to /v1, not below it."""
        return urlsplit(self.provider.base_url).path.removesuffix("/v1") + path

    def headers_with(self, key: str) -> dict[str, str]:
        headers = {
            "host": urlsplit(self.route.origin).netloc,
            "user-agent": f"fastproxy/{__version__}",
            "accept-encoding": "identity",
        }
        if key:
            headers[self.api.key_header] = self.api.key_prefix + key
        return headers | self.headers


def resolve_providers(config: Config, reader: SecretReader) -> dict[str, Address]:
    """The providers that can be called. What keeps the others out is in `reader.problems`."""
    addresses = {
        name: _resolve(provider, f"providers.{name}", reader)
        for name, provider in config.providers.items()
        if provider.enabled
    }
    return {name: address for name, address in addresses.items() if address}


def _resolve(provider: Provider, owner: str, reader: SecretReader) -> Address | None:
    # One unreadable key leaves the others in use; anything else that is missing does not.
    keys = [
        (key, weight)
        for source, weight in provider.weighted_keys
        if (key := reader.read(source, owner))
    ]
    problems_before = len(reader.problems)
    headers = {
        name.lower(): reader.read(value, f"{owner}.headers.{name}") or ""
        for name, value in provider.headers.items()
    }
    query = {
        name: reader.read(value, f"{owner}.query.{name}") or ""
        for name, value in provider.query.items()
    }
    route = _route(provider, owner, reader)
    if len(reader.problems) > problems_before or (provider.weighted_keys and not keys):
        return None
    secrets = [key for key, _ in keys]
    secrets += [headers[n.lower()] for n, v in provider.headers.items() if not isinstance(v, str)]
    secrets += [query[n] for n, v in provider.query.items() if not isinstance(v, str)]
    api, signer = api_of(provider), signer_for(provider)
    return Address(provider, api, route, headers, query, keys or [("", 1)], secrets, signer)


def _route(provider: Provider, owner: str, reader: SecretReader) -> Route:
    proxy = certificates = None
    if provider.proxy and (proxy := reader.read(provider.proxy, f"{owner}.proxy")):
        try:
            checked_url(proxy, ("http",))
        except ValueError:
            reader.problems.append(f"{owner}.proxy: must be an address that starts with http://")
    if provider.ca_file:
        text = reader.read_file(provider.ca_file, f"{owner}.ca_file")
        if text is not None:
            # Bundles name their issuers in comments, which `ssl` only takes as ASCII.
            certificates = text.encode("ascii", "ignore").decode() + "\n"
            try:
                tls_context(certificates)
            except ssl.SSLError:
                reader.problems.append(f"{owner}.ca_file: holds no PEM certificate")
    url = urlsplit(provider.base_url)
    return Route(f"{url.scheme}://{url.netloc}", certificates, proxy)
