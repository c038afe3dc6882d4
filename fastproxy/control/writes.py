"""What every change to the configuration goes through, from its body to its answer."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Depends, Header, Request, Response

from fastproxy.config.advice import find_warnings
from fastproxy.config.loading import parse_bytes
from fastproxy.config.schema import Config, Document
from fastproxy.config.validation import validate
from fastproxy.config.values import MAX_NAME_LENGTH
from fastproxy.control.context import CurrentControl
from fastproxy.control.roles import current_actor, visit
from fastproxy.errors import Refusal
from fastproxy.hooks.building import refuse_unusable
from fastproxy.services.admin.publishing import Origin, Publication, publish
from fastproxy.state.datadir import read_json
from fastproxy.state.store import Transaction


async def read_document(request: Request) -> Any:
    """The request's body as JSON or YAML, parsed as a file would be."""
    if not (body := await request.body()):
        raise Refusal(400, "invalid_field", "body: is required", param="body")
    return await asyncio.to_thread(parse_bytes, body)


def body_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """The OpenAPI description of a body, for a route that reads the body itself."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def schema_named(name: str) -> dict[str, Any]:
    return {"$ref": f"#/components/schemas/{name}"}


def etag(version: int) -> str:
    return f'"{version}"'


class Writer:
    """One admin request's change to the configuration, with its author and `If-Match`."""

    def __init__(
        self,
        control: CurrentControl,
        request: Request,
        response: Response,
        if_match: Annotated[str | None, Header(description="The ETag of an earlier read.")] = None,
        x_fastproxy_author: Annotated[str, Header(description="For the history.")] = "admin",
    ) -> None:
        self.control = control
        self.response = response
        self._token = current_actor().name
        self.author = visit.get().author or self._token
        if current_actor().id is not None and self.author != self._token:
            self.author = f"{self._token} ({self.author})"
        self._note = _one_line(f"{request.method} {request.scope['path'].removeprefix('/admin')}")
        self._if_match = if_match
        self.given = set(request.query_params)

    def origin(self, file: str | None = None) -> Origin:
        if file is None:
            return Origin("admin", self.author, self._note, self._token)
        return Origin("file", self.author, _one_line(file), self._token)

    def validate(self, txn: Transaction, document: Any) -> Config:
        current = txn.snapshot()
        stored = current.document if current else None
        config = validate(document, self.control.data_dir.path, stored)
        refuse_unusable(config, stored)
        return config

    async def edit(self, change: Callable[[Document], object]) -> dict[str, Any]:
        def write(txn: Transaction) -> Publication:
            current = txn.snapshot()
            document = current.document if current else {}
            change(document)
            return publish(txn, self.validate(txn, document), self.origin())

        return await self.commit(write)

    async def commit(
        self, write: Callable[[Transaction], Publication], restores: bool = False
    ) -> dict[str, Any]:
        """Reads, changes and stores in one transaction, and answers once every worker has it."""
        control = self.control

        def in_transaction(txn: Transaction) -> Publication:
            self.check_precondition(txn)
            return write(txn)

        publication = await control.write(in_transaction, restores)
        self.response.headers["etag"] = etag(publication.version)
        newest = control.current.sides()[-1].config if control.current else control.config
        return await describe(publication, newest) | {
            "unreadable_secrets": read_json(control.data_dir.unreadable_secrets) or []
        }

    def check_precondition(self, txn: Transaction) -> None:
        if self._if_match is None:
            return
        offered = {tag.strip().removeprefix("W/").strip('"') for tag in self._if_match.split(",")}
        if offered.isdisjoint(("*", str(txn.version()))):
            message = f"If-Match does not name the current version, {txn.version()}; read it again"
            raise Refusal(412, "version_mismatch", message)


CurrentWriter = Annotated[Writer, Depends()]
SentDocument = Annotated[Any, Depends(read_document)]


async def describe(publication: Publication, config: Config) -> dict[str, Any]:
    warnings = await asyncio.to_thread(find_warnings, config)
    return asdict(publication) | {"warnings": [warning.describe() for warning in warnings]}


def _one_line(text: str) -> str:
    return "".join(filter(str.isprintable, text[:MAX_NAME_LENGTH])).strip()
