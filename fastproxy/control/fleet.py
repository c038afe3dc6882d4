"""The fleet's state, and draining."""

import asyncio
from typing import Any

from fastapi import APIRouter

from fastproxy.config.problems import suggestion
from fastproxy.control.context import Control, CurrentControl
from fastproxy.control.fleet_report import describe_fleet
from fastproxy.errors import Refusal
from fastproxy.state.store import Transaction

router = APIRouter(prefix="/admin", tags=["fleet"])


@router.get("/fleet")
async def fleet(control: CurrentControl) -> dict[str, Any]:
    """Workers, and each provider's health and load. In a cluster, also `nodes`."""
    return await asyncio.to_thread(describe_fleet, control)


@router.post("/providers/{id:path}/drain")
async def drain(id: str, control: CurrentControl) -> dict[str, Any]:
    """From the answer on, the provider gets no new request. Its open ones finish."""
    return await _set_drained(control, id, True)


@router.delete("/providers/{id:path}/drain")
async def undrain(id: str, control: CurrentControl) -> dict[str, Any]:
    """Puts a drained provider back in service."""
    return await _set_drained(control, id, False)


async def _set_drained(control: Control, name: str, drained: bool) -> dict[str, Any]:
    providers = control.compiled.config.providers
    if name not in providers:
        message = f"there is no provider `{name}`{suggestion(name, providers)}"
        raise Refusal(404, "not_found", message)

    def write(txn: Transaction) -> None:
        txn.set_drained(txn.drained() | {name} if drained else txn.drained() - {name})

    await control.write(write)
    states = (each for each in (await fleet(control))["providers"] if each["name"] == name)
    return next(states, {"name": name, "drained": drained, "inflight": 0})
