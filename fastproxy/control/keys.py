"""Minting, listing and revoking client keys."""

import asyncio
import time
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from fastproxy.config.values import Name, Text
from fastproxy.control.context import CurrentControl
from fastproxy.control.roles import allow, current_actor
from fastproxy.services.admin import keys
from fastproxy.state.store import Transaction

router = APIRouter(prefix="/admin/keys", tags=["keys"])

_REPEATABLE_SECONDS = 600
IdempotencyKey = Annotated[
    str | None, Header(max_length=200, description="A repeat with the same one mints no other key.")
]


class NewKey(BaseModel):
    model_config = ConfigDict(extra="forbid")

    principal: Name
    name: Name | None = None
    expires: Text | None = Field(None, description="An RFC 3339 time, or a span such as 90d.")


@router.post("", status_code=201, openapi_extra=allow("admin", "keys.create", team_admins=True))
async def create_key(
    wanted: NewKey,
    control: CurrentControl,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> dict[str, Any]:
    """The key is shown this once, and only its hash is stored."""
    expires = keys.parse_expiry(wanted.expires, time.time())
    response.headers["cache-control"] = "no-store"
    actor, remembered, loop = current_actor(), control.repeatable_keys, asyncio.get_running_loop()

    def create(txn: Transaction, key_id: str | None = None) -> dict[str, Any]:
        return keys.create_key(txn, wanted.principal, expires, wanted.name, actor.project, key_id)

    def forget_later(key_id: str) -> None:
        loop.call_later(_REPEATABLE_SECONDS, lambda: remembered.pop(key_id, None))

    def create_once(txn: Transaction) -> dict[str, Any]:
        # The id follows from the request, so any node knows a repeat, also after a restart.
        key_id = f"key_{keys.digest_of(ascii((actor, idempotency_key, wanted))).hex()[:16]}"
        if earlier := keys.created_before(txn, key_id, remembered.get(key_id), actor.project):
            return earlier
        created = create(txn, key_id)
        remembered[key_id] = created["key"]
        loop.call_soon_threadsafe(forget_later, key_id)
        return created

    return await control.write(create_once if idempotency_key else create)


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
