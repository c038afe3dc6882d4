"""What differs from one kind of provider to another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from fastproxy.config.schema import Provider
from fastproxy.dialects.messages.dialect import MESSAGES_DIALECT

ApiRoot = Callable[[str, Mapping[str, str], str, str], str]
"""Gives the path before an endpoint's, from the base path, query, endpoint path and model."""


def _as_configured(base: str, query: Mapping[str, str], path: str, model: str) -> str:
    return base


def _azure_root(base: str, query: Mapping[str, str], path: str, model: str) -> str:
    if base.endswith("/v1"):
        return base
    base = base.removesuffix("/openai") + "/openai"
    if query.get("api-version", "preview") in ("preview", "v1"):
        return f"{base}/v1"
    if model and not path.startswith("/responses"):
        return f"{base}/deployments/{quote(model, safe='')}"
    return base


@dataclass(frozen=True)
class Vendor:
    """A kind of provider. The defaults describe an OpenAI-compatible engine."""

    key_header: str = "authorization"
    key_prefix: str = "Bearer "
    api_root: ApiRoot = _as_configured
    probe_headers: Mapping[str, str] = field(default_factory=dict)
    """The headers, besides the key, that are needed to list its models."""
    has_other_endpoints: bool = True
    """Whether it may serve completions, embeddings, images and audio."""
    refuses_extensions: bool = False
    """Whether it refuses the fields that engines have added to chat completions."""
    checks_signatures: bool = False
    """Whether it refuses earlier reasoning that has no signature."""


_BY_KIND = {
    "openai": Vendor(),
    "azure": Vendor("api-key", "", _azure_root, refuses_extensions=True, checks_signatures=True),
    "anthropic": Vendor(
        "x-api-key",
        "",
        probe_headers=MESSAGES_DIALECT.required_headers,
        has_other_endpoints=False,
        checks_signatures=True,
    ),
}
_BY_DOMAIN = {".openai.com": Vendor(refuses_extensions=True, checks_signatures=True)}
"""Providers of the kind `openai` that are known by their address."""


def vendor_of(provider: Provider) -> Vendor:
    host = urlsplit(provider.base_url).netloc
    known = (vendor for domain, vendor in _BY_DOMAIN.items() if host.endswith(domain))
    return next(known, _BY_KIND["openai"]) if provider.kind == "openai" else _BY_KIND[provider.kind]
