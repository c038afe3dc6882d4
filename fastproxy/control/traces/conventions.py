"""A row in the words of OpenTelemetry's conventions for generative AI."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from fastproxy.config.schema import Provider
from fastproxy.services.usage.reports import usd
from fastproxy.state.row import Row

_OPERATIONS = {
    "/chat/completions": "chat",
    "/messages": "chat",
    "/responses": "chat",
    "/responses/{id}": "responses.stored",
    "/completions": "text_completion",
}
_PROVIDER_NAMES = {"azure": "azure.ai.openai", "vertex-anthropic": "gcp.vertex_ai"}
_OWN_FIELDS = """
    endpoint principal project provider route tag task_type result status cache attempts
"""


def span_name(row: Row) -> str:
    return f"{_operation(row)} {row.requested_model or ''}".rstrip()


def span_attributes(row: Row, providers: Mapping[str, Provider]) -> dict[str, Any]:
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": _operation(row),
        "gen_ai.provider.name": "fastproxy",
        "gen_ai.conversation.id": row.session,
        "gen_ai.request.model": row.requested_model,
        "gen_ai.request.max_tokens": row.max_tokens,
        "gen_ai.request.stream": row.stream or None,
        "gen_ai.response.model": row.model,
        "gen_ai.response.finish_reasons": [row.stop_reason] if row.stop_reason else None,
        "gen_ai.response.time_to_first_chunk": row.ttft_ms and row.ttft_ms / 1000,
        "error.type": row.error,
        "fastproxy.request_id": row.id,
        "fastproxy.cost_usd": usd(row.cost),
        **{f"fastproxy.{name}": getattr(row, name) for name in _OWN_FIELDS.split()},
    }
    if row.prompt_tokens or row.completion_tokens:
        attributes |= {
            "gen_ai.usage.input_tokens": row.prompt_tokens,
            "gen_ai.usage.output_tokens": row.completion_tokens,
            "gen_ai.usage.cache_read.input_tokens": row.cached_tokens or None,
            "gen_ai.usage.cache_creation.input_tokens": row.cache_write_tokens or None,
            "fastproxy.usage_estimated": row.usage_estimated or None,
        }
    if provider := providers.get(row.provider or ""):
        address = urlsplit(provider.base_url)
        attributes |= {
            "gen_ai.provider.name": _PROVIDER_NAMES.get(provider.kind, provider.kind),
            "server.address": address.hostname,
            "server.port": address.port or (443 if address.scheme == "https" else 80),
        }
    return {name: value for name, value in attributes.items() if value is not None}


def _operation(row: Row) -> str:
    return _OPERATIONS.get(row.endpoint) or row.endpoint[1:].replace("/", ".")
