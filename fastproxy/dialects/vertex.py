"""How Claude on Vertex AI differs from Anthropic's own API, as in the SDK's `AnthropicVertex`."""

from dataclasses import replace
from urllib.parse import quote

from fastproxy.dialects.endpoints import COUNT_TOKENS, Endpoint
from fastproxy.dialects.request.body import Edits

_FIRST_VERSION = "2023-06-01"
_FIRST_VERSION_ON_VERTEX = "vertex-2023-10-16"
"""Later versions have the same name in both places."""


def vertex_path(endpoint: Endpoint, model: str, streams: bool) -> str:
    if endpoint is COUNT_TOKENS:
        return "/models/count-tokens:rawPredict"
    return f"/models/{quote(model, safe='@')}:{'streamRawPredict' if streams else 'rawPredict'}"


def vertex_edits(edits: Edits, endpoint: Endpoint, headers: dict[str, str]) -> Edits:
    """The version moves from the headers to the body, and the model from the body to the path."""
    version = headers.get("anthropic-version", _FIRST_VERSION)
    added = {"anthropic_version": version.replace(_FIRST_VERSION, _FIRST_VERSION_ON_VERTEX)}
    removed = {*added} if endpoint is COUNT_TOKENS else {*added, "model"}
    return replace(edits, removed=edits.removed | removed, added=added | edits.added)
