"""Whole configurations: their history, publishing one, and going back to one."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from fastproxy.config.schema import Config
from fastproxy.control.context import CurrentControl
from fastproxy.control.roles import allow, current_actor
from fastproxy.control.writes import (
    CurrentWriter,
    SentDocument,
    body_schema,
    describe,
    etag,
    schema_named,
)
from fastproxy.errors import Refusal
from fastproxy.hooks.building import refuse_unusable
from fastproxy.services.admin import history, publishing
from fastproxy.state.store import SNAPSHOTS_KEPT, Transaction

router = APIRouter(prefix="/admin/snapshots", tags=["snapshots"])


@router.get("", openapi_extra=allow("viewer"))
async def list_snapshots(
    control: CurrentControl,
    response: Response,
    limit: Annotated[int, Query(ge=1, le=SNAPSHOTS_KEPT)] = 50,
    before: Annotated[int | None, Query(ge=1, description="Only earlier versions.")] = None,
) -> dict[str, Any]:
    """Newest first, each with its author, time and difference from the one before."""
    answer = await control.read(lambda txn: history.list_snapshots(txn, limit, before))
    response.headers["etag"] = etag(answer["current"])
    for each in answer["snapshots"] if current_actor().role != "admin" else ():
        history.hide_webhook(each)
    return answer


@router.get("/{version}", openapi_extra=allow("viewer"))
async def get_snapshot(
    version: int | Literal["current"], control: CurrentControl, response: Response
) -> dict[str, Any]:
    """One version, with its whole `config`."""
    number = None if version == "current" else version
    answer = await control.read(lambda txn: history.show_snapshot(txn, number))
    response.headers["etag"] = etag(answer["version"])
    if current_actor().role != "admin":
        history.hide_webhook(answer)
    return answer


@router.post(
    "",
    status_code=201,
    openapi_extra=body_schema(schema_named("Config")) | allow("admin", "publish"),
)
async def publish(
    document: SentDocument,
    writer: CurrentWriter,
    dry_run: Annotated[bool, Query(description="Only say what would change.")] = False,
    file: Annotated[str | None, Query(description="Publish as a file of this name.")] = None,
    force: Annotated[bool, Query(description="Let a file overwrite admin edits.")] = False,
) -> dict[str, Any]:
    """Replaces the whole configuration. 200 if no new version was made."""

    def preview(txn: Transaction) -> tuple[publishing.Publication, Config, str | None]:
        writer.check_precondition(txn)
        config = writer.validate(txn, document)
        return publishing.preview(txn, config), config, publishing.why_a_file_may_not_replace(txn)

    def write(txn: Transaction) -> publishing.Publication:
        return publishing.publish(txn, writer.validate(txn, document), writer.origin(file), force)

    if dry_run:
        publication, config, obstacle = await writer.control.read(preview)
        answer = await describe(publication, config)
        answer["needs_force"] = publication.is_new and obstacle is not None
    else:
        answer = await writer.commit(write, restores=force)
    if dry_run or not answer["is_new"]:
        writer.response.status_code = 200
    return answer


@router.post("/{version}/rollback", openapi_extra=allow("operator", "rollback"))
async def roll_back(version: int | Literal["previous"], writer: CurrentWriter) -> dict[str, Any]:
    """Makes an earlier configuration the newest version. Keys and drains stay as they are."""
    number = None if version == "previous" else version
    actor = current_actor()

    def write(txn: Transaction) -> publishing.Publication:
        publication = publishing.roll_back(txn, number, writer.author, refuse_unusable, actor.name)
        if actor.role != "admin" and any(c.path.startswith("oidc") for c in publication.changes):
            # An earlier version might make the operator's own group admins.
            raise Refusal(403, "forbidden", "only an admin may roll back a change to `oidc`")
        return publication

    answer = await writer.commit(write)
    if actor.role != "admin":
        history.hide_webhook(answer)
    return answer
