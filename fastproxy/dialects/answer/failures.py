"""Reading an upstream's error in any vendor's layout, and the headers that came with it."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from itertools import islice
from typing import Any

import orjson

LONGEST_COOLDOWN_SECONDS = 3600.0
_LONGEST_DECODED_ERROR = 2**20
"""Of a longer error, the start is passed on as text."""
_LONGEST_REASON = 4096
_LONGEST_CODE = 100
_MOST_ITEMS = 16
_DEEPEST = 6

_REASON_FIELDS = (
    *("response", "error", "message", "Message", "msg", "detail", "errors", "error_description"),
    *("metadata", "raw", "innererror", "inner_error", "details"),
)
_CODE_FIELDS = ("code", "type", "status", "error_type", "error_code", "reason", "__type")
_STATUSES = {
    "context_length_exceeded": 400,
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
}
_is_quota_header = re.compile(rb"(x-|anthropic-(\w+-)?)?ratelimit[a-z0-9-]{0,60}").fullmatch
_is_plain_value = re.compile(rb"[ -~]{1,200}").fullmatch
_MOST_QUOTA_HEADERS = 32

opens_with_error = re.compile(
    rb'\s*\{\s*"(?:error"\s*:\s*(?:\{\s*"|"[^"])|(?:type|object)"\s*:\s*"error")'.replace(
        b"*", b"{0,999}+"
    )
).match
"""Matches a body that is an error. Some providers send those with status 200."""


@dataclass(frozen=True)
class ErrorText:
    """What an error says, the outermost first. It leaves out what a validator quotes as `input`."""

    reasons: list[str]
    codes: list[str]

    @property
    def message(self) -> str:
        return "; ".join(self.reasons)


def read_error(body: bytes) -> ErrorText:
    document = _decoded(body)
    said = dict.fromkeys(islice(_said_in(document, _DEEPEST), 4 * _MOST_ITEMS))
    reasons = [text[:_LONGEST_REASON] for is_code, text in said if not is_code]
    codes = [text[:_LONGEST_CODE] for is_code, text in said if is_code]
    if not reasons and (start := body[:2000].decode(errors="replace")).strip():
        reasons = [start]
    return ErrorText(reasons[:_MOST_ITEMS], codes)


def _said_in(value: Any, depth: int) -> Iterator[tuple[bool, str]]:
    """Each code or reason, after whether it is a code."""
    if isinstance(value, str):
        # A router puts its provider's whole error in a string.
        inner = _decoded(value.encode()) if depth and value.startswith(("{", "[")) else None
        if said := list(islice(_said_in(inner, depth - 1), _MOST_ITEMS)):
            yield from said
        elif value:
            yield False, value
    elif isinstance(value, list) and depth:
        for item in value[:_MOST_ITEMS]:
            yield from _said_in(item, depth - 1)
    elif isinstance(value, dict) and depth:
        if isinstance(place := value.get("loc"), list) and "msg" in value:  # Pydantic's.
            yield False, f"{'.'.join(map(str, place[:_MOST_ITEMS]))}: {value['msg']}"
            return
        for name in _CODE_FIELDS:
            if isinstance(code := value.get(name), str):
                yield True, code
        if isinstance(code := value.get("code"), str) and isinstance(value.get("param"), str):
            yield True, f"{code}: {value['param']}"
        for name in _REASON_FIELDS:
            # A Response's own `metadata` is its client's.
            inner = value.get(name)
            is_response = name == "response" and isinstance(inner, dict)
            yield from _said_in(value[name].get("error") if is_response else inner, depth - 1)


def _decoded(body: bytes) -> Any:
    try:
        document = orjson.loads(body) if len(body) <= _LONGEST_DECODED_ERROR else None
        orjson.dumps([document])  # orjson parses four times as deep as it can serialise.
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return None
    return document


def nested_error(body: bytes) -> dict[str, Any]:
    """Any upstream's error body as `{"error": {...}}`, the only form SDKs raise on in a stream."""
    document = _decoded(body)
    if isinstance(document, list) and document:  # Gemini wraps its error in a list.
        document = document[0]
    if isinstance(document, dict) and isinstance(document.get("response"), dict):
        failed = {"message": "the response failed", "type": "api_error"}
        document = {"error": document["response"].get("error") or failed}
    error = (document.get("error") or document) if isinstance(document, dict) else None
    if not error or not isinstance(error, dict):
        error = {"message": None, "type": "api_error"}
    if not (isinstance(error.get("message"), str) and error["message"]):
        error["message"] = read_error(body).message or "the upstream failed"
    return {"error": error}


def status_of(error: Mapping[str, Any]) -> int:
    """The status that an error's code or type stands for; 502 if neither tells."""
    fields = error["error"]
    code = str(fields.get("code") or fields.get("http_status_code"))
    if re.fullmatch(r"[45][0-9][0-9]", code):
        return int(code)
    return _STATUSES.get(code) or _STATUSES.get(str(fields.get("type")), 502)


def retry_after_seconds(headers: Mapping[bytes, bytes]) -> float:
    """The upstream's Retry-After in seconds; 0 if it sends none."""
    seconds = _seconds(headers.get(b"retry-after-ms", b"")) / 1000
    seconds = seconds or _seconds(headers.get(b"retry-after", b""))
    return min(seconds, LONGEST_COOLDOWN_SECONDS)


def _seconds(value: bytes) -> float:
    """A number, or the time until a date in any of the three forms of RFC 9110, section 5.6.7."""
    text = value.decode("latin-1")
    try:
        if ":" in text:
            date = parsedate_to_datetime(text)
            seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
        else:
            seconds = float(text or 0)
    except (ValueError, OverflowError):
        return 0.0
    return seconds if seconds > 0 else 0.0


def quota_headers(headers: Mapping[bytes, bytes]) -> list[tuple[str, str]]:
    found = (
        (name.decode(), value.decode())
        for name, value in headers.items()
        if _is_quota_header(name) and _is_plain_value(value)
    )
    return list(islice(found, _MOST_QUOTA_HEADERS))
