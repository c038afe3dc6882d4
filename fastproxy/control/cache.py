"""Emptying the cache."""

from fastapi import APIRouter

from fastproxy.control.context import CurrentControl
from fastproxy.control.roles import allow

router = APIRouter(prefix="/admin", tags=["cache"])


@router.delete("/cache", openapi_extra=allow("operator", "cache.empty"))
async def empty_cache(control: CurrentControl) -> dict[str, int]:
    """From the answer on, no worker serves anything that was stored before."""
    if control.config.needs_embedder:
        control.classifier.embedder.forget_all()
    return {"removed": await control.sweeper.empty()}
