"""The routes of both ports, with what they take and the fields of what they answer."""

from tests.harness.client import chat_body

from .reports import field_paths
from .sample import ADA
from .schemas import fields

_OUTSIDE_THE_SCHEMA = ("/", "/openapi.json")
_ANSWERS = ("/admin/fleet", "/admin/keys", "/admin/snapshots")


def admin(gateway):
    api = gateway.admin.get("/openapi.json").json()
    for path, operations in api.get("paths", {}).items():
        for method, operation in operations.items():
            yield from _operation(f"admin {method.upper()} {path}", operation, api)
        # Rows are listed apart.
        if path in _ANSWERS or (path.startswith("/api/stats/") and not path.endswith("/requests")):
            yield from _answer(f"admin GET {path}", gateway.admin.get(path))
    for path in _OUTSIDE_THE_SCHEMA:
        if gateway.admin.get(path).is_success:
            yield f"admin GET {path}"
    for path, body in (
        ("/admin/keys", {"principal": "ada"}),
        ("/admin/routing/dry-run", {"model": "ruled"}),
    ):
        yield from _answer(f"admin POST {path}", gateway.admin.post(path, json=body))


def _operation(route, operation, api):
    yield route
    for each in operation.get("parameters", ()):
        if each["in"] != "path":
            lines = fields(f"{route} {each['in']} {each['name']}", each["schema"], api)
            # Every parameter is text, and none can be sent as null.
            yield from (line for line in lines if not line.endswith((" string", " null")))
            if each.get("required"):
                yield f"{route} requires {each['in']} {each['name']}"
    body = operation.get("requestBody", {})
    if body.get("required"):
        yield f"{route} requires a body"
    for media, content in body.get("content", {}).items():
        yield f"{route} accepts {media}"
        # Whatever lies deeper is configuration, which is listed apart.
        yield from fields(f"{route} body", content["schema"], api, depth=1)


def client(gateway, mock, paths):
    with gateway.client(headers=ADA) as http:
        for path in paths:
            for method in ("GET", "HEAD", "POST", "PUT", "DELETE"):
                if _is_route(http.request(method, path.replace("{id}", "chat"))):
                    yield f"client {method} {path}"
        yield from _answer("client GET /v1/models", http.get("/v1/models"))
        yield from _answer("client error", http.get("/v1/models/unknown"))
        for path, name, body in (
            ("/v1/messages", "beta", chat_body("native", max_tokens=9)),
            ("/v1/responses", "include", {"model": "native", "input": "Hello"}),
        ):
            http.post(path, params={name: "probe"}, json=body)
            if name in mock.calls[-1].query:
                yield f"client POST {path} query {name}"


def _is_route(response):
    is_about_a_response = response.status_code == 404 and "response_not_found" in response.text
    return response.status_code not in (404, 405) or is_about_a_response


def _answer(route, response):
    # What lies within a change is the sample's own configuration.
    paths = (path for path in field_paths(response.json()) if ".after." not in path)
    return (f"{route} answers {path}" for path in paths)
