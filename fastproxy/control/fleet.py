"""The fleet's state, and draining."""

from time import monotonic
from typing import Any

from fastapi import APIRouter

from fastproxy.config.problems import suggestion
from fastproxy.control.context import Control, CurrentControl
from fastproxy.errors import Refusal
from fastproxy.state.cells import EngineState
from fastproxy.state.datadir import read_json
from fastproxy.state.store import Transaction

router = APIRouter(prefix="/admin", tags=["fleet"])


@router.get("/fleet")
async def fleet(control: CurrentControl) -> dict[str, Any]:
    """Workers, and each provider's health and load."""
    board, compiled = control.board, control.current
    return {
        "workers": [
            {"pid": pid or None, "snapshot_version": version, "open_requests": open_requests}
            for pid, version, open_requests in zip(
                board.pids, board.versions, board.open_requests, strict=True
            )
        ],
        "providers": [
            _provider(control, name) for name in (compiled.config.providers if compiled else ())
        ],
        "queued": sum(board.waiting_requests),
        "unreadable_secrets": read_json(control.data_dir.unreadable_secrets) or [],
    }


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

    answer = _provider(control, name)
    await control.write(write)
    return _provider(control, name) if name in control.compiled.config.providers else answer


def _provider(control: Control, name: str) -> dict[str, Any]:
    compiled, now = control.compiled, monotonic()
    cells = compiled.view.providers[name]
    state = cells.engine_state()
    running, waiting, age, is_fresh = cells.reading(now) or (None, None, None, False)
    return {
        "name": name,
        "healthy": not cells.is_unhealthy(),
        "usable": name in compiled.addresses,
        "drained": name in control.drained,
        "ejected_seconds": round(cells.ejection_left(now), 3),
        "inflight": sum(cells.inflight),
        "load": cells.load(),
        "engine": {
            "state": "stale"
            if state is EngineState.ACTIVE and not is_fresh
            else state.name.lower(),
            "running": running,
            "waiting": waiting,
            "age_seconds": None if age is None else round(age, 3),
        },
    }
