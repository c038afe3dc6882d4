"""Error bodies: writing the gateway's own, and reading an upstream's."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

from fastproxy.config.schema import Dialect
from fastproxy.dialects.sse import data_event, typed_event
from fastproxy.errors import Refusal

LONGEST_REST_SECONDS = 3600.0

_TYPES = {
    401: "authentication_error",
    402: "insufficient_quota",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}
_MESSAGES_TYPES = _TYPES | {
    402: "billing_error",
    413: "request_too_large",
    504: "timeout_error",
    529: "overloaded_error",
}
_STATUSES = {
    "context_length_exceeded": 400,
    "invalid_request_error": 400,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_SEQUENCE_NUMBER = re.compile(rb'"sequence_number"\s*:\s*(\d{1,9})')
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
    rb'\s*\{\s*"(?:error"\s*:\s*(?:\{\s*"|"[^"])|type"\s*:\s*"error")'
).match
"""Some providers answer 200 and put the failure in the body."""


def refusal_body(refusal: Refusal, dialect: Dialect = "chat") -> bytes:
    general = "invalid_request_error" if refusal.status < 500 else "api_error"
    types = _MESSAGES_TYPES if dialect == "messages" else _TYPES
    error = {
        "message": refusal.message,
        "type": types.get(refusal.status, general),
        "param": refusal.param,
        "code": refusal.code,
    }
    return orjson.dumps(({"type": "error"} if dialect == "messages" else {}) | {"error": error})


def translated_error(status: int, body: bytes, dialect: Dialect) -> bytes:
    """Clients know an overflow by its wording or its code, and then shorten the conversation."""
    error = nested_error(body)["error"]
    message = str(error.get("message") or f"the upstream answered {status}")
    code = str(error.get("code") or error.get("type") or "upstream_error")
    if says_prompt_too_long(body):
        code = "context_length_exceeded"
        if dialect == "messages":
            message = f"prompt is too long: {message}"
    return refusal_body(Refusal(status, code, message), dialect)


def error_event(body: bytes, dialect: Dialect, sent_last: bytes) -> bytes:
    """An error body as the event that ends a stream, in a form that the SDKs raise on."""
    nested = nested_error(body)
    if dialect == "chat":
        return data_event(orjson.dumps(nested))
    if dialect == "messages":
        return typed_event({"type": "error"} | nested)
    if (
        b'"type": "response.failed"' in body and b"\n" not in body
    ):  # An upstream's own, which clients know.
        return b"event: response.failed\n" + data_event(body)
    numbers = _SEQUENCE_NUMBER.findall(sent_last)
    flat = {name: nested["error"].get(name) for name in ("code", "message", "param")}
    flat["sequence_number"] = int(numbers[-1]) + 1 if numbers else 0
    return typed_event({"type": "error"} | flat | nested)


def nested_error(body: bytes) -> dict[str, Any]:
    """Any upstream's error body as `{"error": {...}}`, the only form SDKs raise on in a stream."""
    try:
        document = orjson.loads(body)
        orjson.dumps([document])  # It reads four times as deep as it writes.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        document = None
    if isinstance(document, list) and document:  # Gemini.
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
    """How long the upstream asks to be left alone; 0 if it does not say."""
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
    return min(seconds, LONGEST_REST_SECONDS) if seconds > 0 else 0.0
