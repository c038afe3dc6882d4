"""Letting pages from the configured origins call the gateway."""

from fastproxy.gateway.server.downstream import Headers, ResponseHeaders


def cors_headers(origins: frozenset[str], headers: Headers) -> ResponseHeaders:
    origin = headers.get("origin", "")
    if not origin or not ("*" in origins or origin.lower() in origins):
        return [("vary", "origin")]
    return [
        ("vary", "origin"),
        ("access-control-allow-origin", origin),
        ("access-control-expose-headers", "*"),
    ]


def preflight_headers(headers: Headers) -> ResponseHeaders:
    return [
        ("access-control-allow-methods", "GET, POST, DELETE"),
        # `*` would not cover Authorization.
        ("access-control-allow-headers", headers.get("access-control-request-headers", "*")),
        ("access-control-max-age", "600"),
    ]
