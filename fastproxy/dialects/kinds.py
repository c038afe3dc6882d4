"""How each `kind` of provider is addressed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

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
    if query.get("api-version", "preview") in ("latest", "preview", "v1"):
        return f"{base}/v1"
    if model and not path.startswith("/responses"):
        return f"{base}/deployments/{quote(model, safe='')}"
    return base


def _vertex_root(base: str, query: Mapping[str, str], path: str, model: str) -> str:
    publisher = "/publishers/anthropic"
    return base.removesuffix("/models").removesuffix(publisher) + publisher


@dataclass(frozen=True)
class Api:
    """A kind of provider. The defaults describe an OpenAI-compatible engine."""

    key_header: str = "authorization"
    key_prefix: str = "Bearer "
    api_root: ApiRoot = _as_configured
    probe_headers: Mapping[str, str] = field(default_factory=dict)
    """The headers, besides the key, that are needed to list its models."""
    has_other_endpoints: bool = True
    """Whether it may serve completions, embeddings, images and audio."""
    is_vertex: bool = False
    """Whether its requests are changed as `vertex.py` says."""


_BY_KIND = {
    "openai": Api(),
    "azure": Api("api-key", "", _azure_root),
    "anthropic": Api(
        "x-api-key", "", probe_headers=MESSAGES_DIALECT.required_headers, has_other_endpoints=False
    ),
    "vertex-anthropic": Api(api_root=_vertex_root, has_other_endpoints=False, is_vertex=True),
}


def api_of(provider: Provider) -> Api:
    return _BY_KIND[provider.kind]
