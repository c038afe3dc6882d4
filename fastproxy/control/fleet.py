"""The fleet's state, and draining."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query

from fastproxy.config.problems import suggestion
from fastproxy.control.context import Control, CurrentControl
from fastproxy.control.fleet_report import describe_fleet
from fastproxy.control.roles import allow
from fastproxy.control.unserved import effect_of_draining
from fastproxy.errors import Refusal
from fastproxy.routing.catalog import server_name
from fastproxy.state.store import Transaction

router = APIRouter(prefix="/admin", tags=["fleet"])

Endpoint = Annotated[
    str | None, Query(max_length=300, description="One discovered endpoint, as `host:port`.")
]


@router.get("/fleet", openapi_extra=allow("viewer"))
async def fleet(control: CurrentControl) -> dict[str, Any]:
    """Workers, and each provider's health and load. In a cluster, also `nodes`."""
    return await asyncio.to_thread(describe_fleet, control)


@router.get("/fleet/drain-effect", openapi_extra=allow("viewer"))
async def drain_effect(
    provider: str, control: CurrentControl, endpoint: Endpoint = None
) -> dict[str, Any]:
    """What draining a provider or endpoint would leave with no backend, or with no healthy one."""
    server = await _find_server(control, provider, endpoint)
    return await asyncio.to_thread(
        effect_of_draining, control.compiled, set(control.drained), server
    )


@router.post("/providers/{id:path}/drain", openapi_extra=allow("operator", "drain"))
async def drain(id: str, control: CurrentControl, endpoint: Endpoint = None) -> dict[str, Any]:
    """From the answer on, the provider or endpoint gets no new request. Its open ones finish."""
    return await _set_drained(control, id, endpoint, True)


@router.delete("/providers/{id:path}/drain", openapi_extra=allow("operator", "undrain"))
async def undrain(id: str, control: CurrentControl, endpoint: Endpoint = None) -> dict[str, Any]:
    """Puts a drained provider or endpoint back in service."""
    return await _set_drained(control, id, endpoint, False)


async def _find_server(control: Control, name: str, address: str | None) -> str:
    providers = [each for side in control.compiled.sides() for each in side.config.providers]
    server = server_name(name, address)
    if name not in providers:
        message = f"there is no provider `{name}`{suggestion(name, providers)}"
        raise Refusal(404, "not_found", message)
    if address is not None and server not in control.drained:
        known = [each["address"] for each in (await _state_of(control, name)).get("endpoints", ())]
        if address not in known:
            hint = suggestion(address, known) if known else "; it has discovered none"
            raise Refusal(404, "not_found", f"`{name}` has no endpoint `{address}`{hint}")
    return server


async def _set_drained(
    control: Control, name: str, address: str | None, drained: bool
) -> dict[str, Any]:
    server = await _find_server(control, name, address)

    def write(txn: Transaction) -> None:
        txn.set_drained(txn.drained() | {server} if drained else txn.drained() - {server})

    await control.write(write)
    state = await _state_of(control, name)
    if address is None:
        return state or {"name": name, "drained": drained, "inflight": 0}
    endpoints = (each for each in state.get("endpoints", ()) if each["address"] == address)
    return {"name": name} | next(endpoints, {"address": address, "drained": drained, "inflight": 0})


async def _state_of(control: Control, name: str) -> dict[str, Any]:
    return next((each for each in (await fleet(control))["providers"] if each["name"] == name), {})
