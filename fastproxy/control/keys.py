"""Minting, listing and revoking client keys."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from fastproxy.config.values import Name, Text
from fastproxy.control.context import CurrentControl
from fastproxy.control.roles import allow, current_actor
from fastproxy.services.admin import keys

router = APIRouter(prefix="/admin/keys", tags=["keys"])


class NewKey(BaseModel):
    model_config = ConfigDict(extra="forbid")

    principal: Name
    name: Name | None = None
    expires: Text | None = Field(None, description="An RFC 3339 time, or a span such as 90d.")


@router.post("", status_code=201, openapi_extra=allow("admin", "keys.create", team_admins=True))
async def create_key(wanted: NewKey, control: CurrentControl, response: Response) -> dict[str, Any]:
    """The key is shown this once, and only its hash is stored."""
    expires = keys.parse_expiry(wanted.expires, time.time())
    response.headers["cache-control"] = "no-store"
    project = current_actor().project
    return await control.write(
        lambda txn: keys.create_key(txn, wanted.principal, expires, wanted.name, project)
    )


@router.get("", openapi_extra=allow("admin", team_admins=True))
async def list_keys(
    control: CurrentControl, principal: Annotated[str | None, Query()] = None
) -> dict[str, Any]:
    """Oldest first, revoked ones included."""
    project = current_actor().project
    return {"keys": await control.read(lambda txn: keys.list_keys(txn, principal, project))}


@router.delete("/{id}", openapi_extra=allow("admin", "keys.revoke", team_admins=True))
async def revoke_key(id: str, control: CurrentControl) -> dict[str, Any]:
    """From the answer on, every worker refuses the key."""
    project = current_actor().project
    return await control.write(lambda txn: keys.revoke_key(txn, id, project))
