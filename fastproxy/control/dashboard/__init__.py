"""The dashboard's files. They hold no data, so they are served without the token."""

import hashlib
from pathlib import Path

from fastapi import APIRouter, Request, Response

from fastproxy.control.roles import OPEN

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "cache-control": "no-cache",
    "content-security-policy": _POLICY,
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}

FILES = {"/": _STATIC / "index.html"} | {
    f"/static/{file.relative_to(_STATIC)}": file
    for file in _STATIC.rglob("*")
    if file.suffix in _MEDIA_TYPES and file.name != "index.html"
}

router = APIRouter(include_in_schema=False)


def _add_file(path: str, file: Path) -> None:
    # Read now, so that an upgrade on disk can't pair new scripts with the running API.
    content = file.read_bytes()
    headers = _HEADERS | {"etag": f'"{hashlib.sha256(content).hexdigest()[:16]}"'}

    @router.api_route(path, methods=["GET", "HEAD"], openapi_extra=OPEN)
    async def send_file(request: Request) -> Response:
        if request.headers.get("if-none-match") == headers["etag"]:
            return Response(status_code=304, headers=headers)
        return Response(content, headers=headers, media_type=_MEDIA_TYPES[file.suffix])


for _path, _file in FILES.items():
    _add_file(_path, _file)
