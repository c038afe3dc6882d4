"""Whole configurations: their history, publishing one, and going back to one."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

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
from fastproxy.services.admin.keys import configured_keys
from fastproxy.services.rollout import steps
from fastproxy.services.snapshot.providers import resolve_providers
from fastproxy.services.snapshot.secrets import SecretReader
from fastproxy.state.store import SNAPSHOTS_KEPT, Transaction

router = APIRouter(prefix="/admin/snapshots", tags=["snapshots"])


class Publishing(steps.Plan):
    dry_run: bool = Field(False, description="Only say what would change.")
    file: str | None = Field(None, description="Publish as a file of this name.")
    force: bool = Field(False, description="Let a file overwrite admin edits.")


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
    document: SentDocument, writer: CurrentWriter, options: Annotated[Publishing, Query()]
) -> dict[str, Any]:
    """Replaces the whole configuration, or begins a rollout. 200 if no new version was made."""
    if options.canary is None and (unused := writer.given.intersection(steps.Plan.model_fields)):
        raise Refusal(400, "invalid_field", f"{min(unused)}: needs `canary`", param=min(unused))

    def preview(txn: Transaction) -> tuple[publishing.Publication, Config, str | None]:
        writer.check_precondition(txn)
        config = writer.validate(txn, document)
        publication = (steps.check if options.canary else publishing.preview)(txn, config)
        return publication, config, publishing.why_a_file_may_not_replace(txn)

    def write(txn: Transaction) -> publishing.Publication:
        config, origin = writer.validate(txn, document), writer.origin(options.file)
        if options.canary:
            return steps.begin(txn, config, origin, options, options.force)
        return publishing.publish(txn, config, origin, options.force)

    if options.dry_run:
        publication, config, obstacle = await writer.control.read(preview)
        answer = await describe(publication, config)
        answer["needs_force"] = publication.is_new and obstacle is not None
    else:
        answer = await writer.commit(write, restores=options.force)
    if options.dry_run or not answer["is_new"]:
        writer.response.status_code = 200
    return answer


@router.post("/{version}/rollback", openapi_extra=allow("operator", "rollback"))
async def roll_back(
    version: int | Literal["previous"],
    writer: CurrentWriter,
    dry_run: Annotated[bool, Query(description="Only say what would change.")] = False,
) -> dict[str, Any]:
    """Makes an earlier configuration the newest version. Keys and drains stay as they are."""
    number = None if version == "previous" else version
    actor = current_actor()

    def allowed(publication: publishing.Publication) -> publishing.Publication:
        if actor.role != "admin" and any(c.path.startswith("oidc") for c in publication.changes):
            # An earlier version might make the operator's own group admins.
            raise Refusal(403, "forbidden", "only an admin may roll back a change to `oidc`")
        return publication

    def preview(txn: Transaction) -> tuple[publishing.Publication, Config]:
        writer.check_precondition(txn)
        publishing.refuse_during_rollout(txn)
        _, config = publishing.earlier_config(txn, number, refuse_unusable)
        return allowed(publishing.preview(txn, config)), config

    def write(txn: Transaction) -> publishing.Publication:
        return allowed(
            publishing.roll_back(txn, number, writer.author, refuse_unusable, actor.name)
        )

    if dry_run:
        publication, config = await writer.control.read(preview)
        answer = await describe(publication, config)
        answer["unreadable_secrets"] = await asyncio.to_thread(_unreadable_secrets, config)
    else:
        answer = await writer.commit(write)
    if actor.role != "admin":
        history.hide_webhook(answer)
    return answer


def _unreadable_secrets(config: Config) -> list[str]:
    reader = SecretReader()
    resolve_providers(config, reader)
    configured_keys(config, reader)
    return reader.problems
