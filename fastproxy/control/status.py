"""Whether the gateway is serving. It is cheap enough to be asked every second."""

from time import monotonic
from typing import Any

from fastapi import APIRouter

from fastproxy.control.context import CurrentControl
from fastproxy.control.roles import allow, current_actor
from fastproxy.state.counters import SHED, UNAUTHENTICATED

router = APIRouter(prefix="/admin", tags=["fleet"])

_STALLED_AFTER_SECONDS = 3


@router.get("/status", openapi_extra=allow("viewer", team_admins=True))
async def status(control: CurrentControl) -> dict[str, Any]:
    """This node's. A team admin is told only whether it serves and keeps its ledger."""
    board, now = control.board, monotonic()
    serving = {
        "draining": board.draining,
        "workers": board.workers,
        "stalled_workers": sum(now - at > _STALLED_AFTER_SECONDS for at in board.ticked_at),
        "ledger_lag_seconds": round(now - control.flusher.caught_up_at, 1),
    }
    if current_actor().project is not None:
        return serving
    with control.store.reading() as txn:
        version, rollout = txn.version(), txn.rollout()
    return serving | {
        "version": version,
        "rollout": {"version": rollout.version, "percent": rollout.percent}
        if rollout and rollout.state == "running"
        else None,
        "unauthenticated": sum(cells[UNAUTHENTICATED] for cells in board.worker_counters),
        "shed": sum(cells[SHED] for cells in board.worker_counters),
        "rows_lost": control.flusher.rows_lost,
    }
