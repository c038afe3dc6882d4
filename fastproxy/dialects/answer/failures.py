"""Reading an upstream's error: its cause, and the cooldown that it asks for."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

LONGEST_COOLDOWN_SECONDS = 3600.0
_LONGEST_DECODED_ERROR = 2**20
"""Of a longer error, the start is passed on as text."""

_STATUSES = {
    "context_length_exceeded": 400,
    "invalid_request_error": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_UNKNOWN_MODEL = re.compile(
    rb"model_not_found|DeploymentNotFound|(unknown|no such) model"
    rb'|not_found_error"\s*,\s*"message"\s*:\s*"model:'
    rb"|\bmodels?\b.{0,300}?(not found|not exist)",
    re.I,
)
_PROMPT_TOO_LONG = re.compile(
    rb"context_length_exceeded|exceed_context_size|maximum context length|prompt is too long"
    rb"|exceeds? the (available |model's )?context"
    rb"|longer than the (maximum model|model's context) length"
    rb"|`inputs`.{0,60}must (be <=|have less than)",
    re.I,
)

opens_with_error = re.compile(
    rb'\s*\{\s*"(?:error"\s*:\s*(?:\{\s*"|"[^"])|type"\s*:\s*"error")'.replace(b"*", b"{0,999}+")
).match
"""Matches a body that is an error. Some providers send those with status 200."""


def nested_error(body: bytes) -> dict[str, Any]:
    """Any upstream's error body as `{"error": {...}}`, the only form SDKs raise on in a stream."""
    try:
        document = orjson.loads(body) if len(body) <= _LONGEST_DECODED_ERROR else None
        orjson.dumps([document])  # orjson parses four times as deep as it can serialise.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        document = None
    if isinstance(document, list) and document:  # Gemini wraps its error in a list.
        document = document[0]
    if isinstance(document, dict) and isinstance(document.get("response"), dict):
        document = {"error": document["response"].get("error") or "the response failed"}
    error = (document.get("error") or document) if isinstance(document, dict) else None
    if not error or not isinstance(error, dict):
        message = error if isinstance(error, str) else body[:2000].decode(errors="replace")
        error = {"message": message or "the upstream failed", "type": "api_error"}
    return {"error": error}


def status_of(error: Mapping[str, Any]) -> int:
    """The status that an error sent under a 200 should have had."""
    code = str(error["error"].get("code"))
    if re.fullmatch(r"[45][0-9][0-9]", code):
        return int(code)
    return _STATUSES.get(code) or _STATUSES.get(str(error["error"].get("type")), 502)


def names_unknown_model(body: bytes) -> bool:
    """Whether a 404 is about the model, and not about the path."""
    return _UNKNOWN_MODEL.search(body, 0, 4096) is not None


def says_prompt_too_long(body: bytes) -> bool:
    return _PROMPT_TOO_LONG.search(body, 0, 4096) is not None


def retry_after_seconds(headers: Mapping[bytes, bytes]) -> float:
    """The upstream's Retry-After in seconds; 0 if it sends none."""
    text = headers.get(b"retry-after", b"").decode("latin-1")
    try:
        if milliseconds := headers.get(b"retry-after-ms"):
            seconds = float(milliseconds) / 1000
        elif "," in text:
            seconds = parsedate_to_datetime(text).timestamp() - time.time()
        else:
            seconds = float(text)
    except (ValueError, OverflowError):
        return 0.0
    return min(seconds, LONGEST_COOLDOWN_SECONDS) if seconds > 0 else 0.0
