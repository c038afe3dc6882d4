"""Calls that the gateway makes for itself, to a classifier or an embedding model."""

from collections.abc import Container
from typing import Any

import orjson

from fastproxy.dialects.answer.outline import is_too_big_to_decode
from fastproxy.routing.catalog import Backend
from fastproxy.routing.fleet import HEALTHY
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.upstream.errors import UpstreamError
from fastproxy.upstream.pool import RenewedPools


class Subrequests:
    """The gateway's own upstream calls. They leave no ledger row, and never queue."""

    def __init__(self) -> None:
        self._pools = RenewedPools()

    async def post(
        self,
        compiled: CompiledSnapshot,
        model: str,
        path: str,
        request: dict[str, Any],
        providers: Container[str] | None,
    ) -> Any:
        """The JSON answer of the idlest backend that gives one. The caller sets the time limit.

        Only `providers` may see the request; None allows any.
        """
        view = compiled.view
        backends = [
            backend
            for backend in compiled.table.entries[model].models[0].backends
            if (providers is None or backend.provider in providers)
            and view.health(backend) == HEALTHY
            and _has_room(compiled, backend)
        ]
        failure = UpstreamError("has no backend that may take this call now")
        for backend in sorted(backends, key=view.load):
            try:
                return await self._post(compiled, backend, path, request)
            except UpstreamError as error:
                failure = error
        raise failure

    async def _post(
        self, compiled: CompiledSnapshot, backend: Backend, path: str, request: dict[str, Any]
    ) -> Any:
        config, address = compiled.config, compiled.addresses[backend.provider]
        pool = self._pools.get(address.route_to(backend.endpoint_address))
        model = config.models[backend.model]
        stripped = {*address.provider.strip_params, *model.strip_params}
        fields = {name: value for name, value in request.items() if name not in stripped}
        body = orjson.dumps(fields | model.set_params | {"model": backend.upstream_model})
        headers = address.headers_with(address.keys[0][0]) | {
            "content-type": "application/json",
            "content-length": str(len(body)),
        }
        head = pool.head("POST", address.target(path, backend.upstream_model), headers) + b"\r\n"
        connect_ms = config.timeouts.overridden_by(address.provider.timeouts).connect_ms
        status, _, answer = await pool.fetch(
            await address.signed(head, body),
            body,
            config.limits.max_response_bytes,
            connect_ms / 1000,
        )
        if status >= 300:
            raise UpstreamError(f"answered {status}")
        if is_too_big_to_decode(answer):
            raise UpstreamError("gave an answer that is too large to read")
        try:
            return orjson.loads(answer)
        except orjson.JSONDecodeError:
            raise UpstreamError("did not answer with JSON") from None


def _has_room(compiled: CompiledSnapshot, backend: Backend) -> bool:
    cap = compiled.config.providers[backend.provider].max_inflight
    return cap is None or sum(compiled.view.servers[backend.server].inflight) < cap
