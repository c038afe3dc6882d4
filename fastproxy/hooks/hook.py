"""The class that a hook extends."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, get_args

from fastproxy.hooks.views import Answer, Request, Response, Upstream

Method = Literal["on_request", "on_upstream", "on_response", "on_finish"]
METHODS: tuple[Method, ...] = get_args(Method)


class Hook:
    """Code that runs within the gateway. Define only the methods that you need.

    Each worker makes one instance, with the configuration's `with` as keyword arguments, and calls
    it for many requests at once. The methods run on the event loop, so they must not block.
    """

    reads_body: ClassVar[bool] = True
    """False promises not to use `json`, `text` or `texts()`, which spares decoding large bodies."""

    async def on_request(self, request: Request) -> None:
        """Runs once, before routing. It may change the request, or raise `Refuse`."""

    async def on_upstream(self, request: Request, upstream: Upstream) -> None:
        """Runs before each attempt. It may set headers, or raise `Refuse`."""

    async def on_response(self, request: Request, response: Response) -> None:
        """Runs before a plain answer is sent, cached or not. It may change it, or raise `Refuse`.

        It does not run for a stream, or for an error.
        """

    async def on_finish(self, request: Request, row: Mapping[str, Any], answer: Answer) -> None:
        """Runs after the request has ended, however it did. `row` is its row in the ledger."""
