"""Whether the standard OpenTelemetry variables ask for traces."""

import importlib.util
import os
from urllib.parse import urlsplit

from fastproxy.errors import OperatorError

_MODULES = ("opentelemetry.sdk.trace", "opentelemetry.exporter.otlp.proto.http")


def wants_traces() -> bool:
    """Whether traces are configured. Raises if they are, but can't be exported."""
    name, endpoint = _setting("ENDPOINT")
    is_off = _word("OTEL_SDK_DISABLED") == "true" or _word("OTEL_TRACES_EXPORTER") == "none"
    if is_off or not endpoint:
        return False
    if not all(map(_is_installed, _MODULES)):
        raise OperatorError(
            f"{name} is set, and traces need the `otel` extra: pip install '.[otel]', "
            "or set OTEL_SDK_DISABLED=true"
        )
    if not _is_http(endpoint):
        raise OperatorError(f"{name} must be an http:// or https:// address")
    name, protocol = _setting("PROTOCOL")
    if protocol not in ("", "http/protobuf"):
        raise OperatorError(f"{name} must be http/protobuf, which collectors take on port 4318")
    return True


def _setting(suffix: str) -> tuple[str, str]:
    name = f"OTEL_EXPORTER_OTLP_TRACES_{suffix}"
    if not os.environ.get(name):
        name = f"OTEL_EXPORTER_OTLP_{suffix}"
    return name, os.environ.get(name, "")


def _word(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:  # A parent package is missing.
        return False


def _is_http(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
