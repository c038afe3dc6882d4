"""Tells some providers who is calling.

fastproxy serve -c fastproxy.yaml --hooks examples/upstream_header.py

hooks:
  - {use: NameTheCaller, with: {providers: [gpu]}}
"""

from urllib.parse import quote

from fastproxy.hooks import Hook, Request, Upstream


class NameTheCaller(Hook):
    reads_body = False

    def __init__(self, providers: list[str], header: str = "x-caller") -> None:
        self.providers = providers
        self.header = header

    async def on_upstream(self, request: Request, upstream: Upstream) -> None:
        if upstream.provider in self.providers:
            # A header must be ASCII, and a name need not be.
            upstream.headers[self.header] = quote(request.end_user or request.principal or "anyone")
