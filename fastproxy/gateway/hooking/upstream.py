"""`on_upstream`, which may add headers to an attempt."""

from fastproxy.gateway.hooked import HookState
from fastproxy.hooks.calling import call_hook
from fastproxy.hooks.headers import OF_THE_GATEWAY, checked_headers, with_headers
from fastproxy.hooks.refuse import HookFailure, Refuse
from fastproxy.hooks.views import Upstream
from fastproxy.routing.catalog import Backend


async def on_upstream(hooked: HookState, backend: Backend, head: bytes) -> bytes:
    """Takes and gives an attempt's whole head, before it is signed."""
    headers: dict[str, str] = {}
    for handler in hooked.chain.on_upstream:
        request = await hooked.request_for(handler)
        upstream = Upstream(backend.model, backend.provider, dict(headers))
        try:
            await call_hook(handler.call, handler.seconds, request, upstream)
            headers = checked_headers(upstream.headers, OF_THE_GATEWAY)
        except (Refuse, HookFailure) as cause:
            hooked.stop(handler, cause)
    return with_headers(head, headers) if headers else head
