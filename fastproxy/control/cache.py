"""Emptying the cache."""

from fastapi import APIRouter

from fastproxy.control.context import CurrentControl

router = APIRouter(prefix="/admin", tags=["cache"])


@router.delete("/cache")
async def empty_cache(control: CurrentControl) -> dict[str, int]:
    """From the answer on, no worker serves anything that was stored before."""
    if control.config.needs_embedder:
        control.classifier.embedder.forget_all()
    return {"removed": await control.sweeper.empty()}
