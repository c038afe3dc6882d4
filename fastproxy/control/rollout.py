"""A rollout's state, and ending one by hand."""

from typing import Any, Literal

from fastapi import APIRouter

from fastproxy.control.context import CurrentControl
from fastproxy.control.judge import look_at
from fastproxy.control.roles import allow, current_actor
from fastproxy.control.writes import CurrentWriter, Writer
from fastproxy.services.admin import history
from fastproxy.services.rollout import steps
from fastproxy.state.store import Transaction

router = APIRouter(prefix="/admin/rollout", tags=["rollout"])


@router.get("", openapi_extra=allow("viewer"))
async def get_rollout(control: CurrentControl) -> dict[str, Any]:
    """The latest rollout. While it runs, both sides' figures are those of its current step."""
    answer = steps.describe(rollout := control.rollout)
    if rollout is None or rollout.state != "running":
        return answer
    judgement, figures = await look_at(control, rollout)
    return answer | figures | {"reason": judgement.reason}


@router.get("/candidate", openapi_extra=allow("viewer"))
async def get_candidate(control: CurrentControl) -> dict[str, Any]:
    """The snapshot that is being rolled out, with its `config` and `changes`; or null."""
    candidate = await control.read(history.show_candidate)
    if candidate is not None and current_actor().role != "admin":
        history.hide_webhook(candidate)
    return {"candidate": candidate}


@router.post("/promote", openapi_extra=allow("operator", "rollout.promote"))
async def promote(writer: CurrentWriter) -> dict[str, Any]:
    """Gives the candidate all traffic."""
    return await _end(writer, "promoted")


@router.post("/abort", openapi_extra=allow("operator", "rollout.abort"))
async def abort(writer: CurrentWriter) -> dict[str, Any]:
    """Withdraws the candidate."""
    return await _end(writer, "rolled_back")


async def _end(writer: Writer, state: Literal["promoted", "rolled_back"]) -> dict[str, Any]:
    control, rollout = writer.control, writer.control.rollout
    figures = (
        (await look_at(control, rollout))[1] if rollout and rollout.state == "running" else None
    )
    reason = f"{'decided' if state == 'promoted' else 'aborted'} by {writer.author}"

    def write(txn: Transaction) -> dict[str, Any]:
        writer.check_precondition(txn)
        return steps.end(txn, state, reason, figures, writer.author)

    return await control.write(write)
