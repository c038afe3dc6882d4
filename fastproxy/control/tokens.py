"""Admin tokens, who is signed in, and the audit log."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from fastproxy.config.teams import AdminRole
from fastproxy.config.values import Name, Text
from fastproxy.control.context import CurrentControl
from fastproxy.control.roles import allow, current_actor
from fastproxy.services.admin import audit, tokens
from fastproxy.services.admin.keys import parse_expiry, principals_within

router = APIRouter(prefix="/admin", tags=["access"])


class NewToken(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Name
    role: AdminRole
    project: Name | None = Field(None, description="For a team admin.")
    expires: Text | None = Field(None, description="An RFC 3339 time, or a span such as 90d.")


@router.get("/me", openapi_extra=allow("viewer", team_admins=True))
async def me(control: CurrentControl) -> dict[str, Any]:
    """Whose token this is. For a team admin, also the project's principals."""
    actor = current_actor()
    about: dict[str, Any] = {
        "name": actor.name,
        "role": actor.role,
        "project": actor.project,
        "token_id": actor.id,
    }
    about["is_cluster"] = control.member is not None
    if actor.project is None:
        return about
    principals = await control.read(lambda txn: principals_within(txn, actor.project))
    return about | {"principals": sorted(principals)}


@router.post("/tokens", status_code=201, openapi_extra=allow("admin", "tokens.create"))
async def create_token(
    wanted: NewToken, control: CurrentControl, response: Response
) -> dict[str, Any]:
    """The token is shown this once, and only its hash is stored."""
    expires = parse_expiry(wanted.expires, time.time())
    response.headers["cache-control"] = "no-store"
    return await control.write(
        lambda txn: tokens.create_token(txn, wanted.name, wanted.role, wanted.project, expires)
    )


@router.get("/tokens", openapi_extra=allow("admin"))
async def list_tokens(control: CurrentControl) -> dict[str, Any]:
    """Oldest first, revoked ones included."""
    return {"tokens": await control.read(tokens.list_tokens)}


@router.delete("/tokens/{id}", openapi_extra=allow("admin", "tokens.revoke"))
async def revoke_token(id: str, control: CurrentControl) -> dict[str, Any]:
    """From the answer on, the token is refused."""
    return await control.write(lambda txn: tokens.revoke_token(txn, id))


@router.get("/audit", openapi_extra=allow("admin"))
async def list_audit_entries(
    control: CurrentControl,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
    before: Annotated[int | None, Query(ge=1, le=2**62, description="Only lower ids.")] = None,
) -> dict[str, Any]:
    """Every admin write and refused write, newest first."""
    return await control.read(lambda txn: audit.list_entries(txn, limit, before))
