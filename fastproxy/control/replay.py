"""A candidate configuration against recorded requests."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Header, Response
from fastapi.responses import StreamingResponse

from fastproxy.config.loading import parse_bytes
from fastproxy.config.problems import suggestion
from fastproxy.config.validation import validate
from fastproxy.control.context import Control, CurrentControl
from fastproxy.control.roles import allow
from fastproxy.control.writes import SentDocument, body_schema, schema_named
from fastproxy.errors import OperatorError, Refusal
from fastproxy.services.replay.run import Replay
from fastproxy.services.times import parse_range

router = APIRouter(prefix="/admin/routing", tags=["routing"])

NDJSON = "application/x-ndjson"
_FIELDS = {
    "config": {"anyOf": [schema_named("Config"), {"type": "string"}]},
    "from": {"type": "string", "default": "24h"},
    "to": {"type": "string"},
}
_BODY = {"type": "object", "properties": _FIELDS, "additionalProperties": False}


@router.post("/replay", openapi_extra=body_schema(_BODY) | allow("admin"))
async def replay(
    question: SentDocument, control: CurrentControl, accept: Annotated[str, Header()] = ""
) -> Response:
    """What `config` would have done differently from the live configuration.

    With `Accept: application/x-ndjson`, lines of progress come before the report's.
    """
    await control.flusher.catch_up()
    prepared = await asyncio.to_thread(_prepare, question, control)
    if NDJSON in accept:
        return StreamingResponse(_with_progress(prepared), media_type=NDJSON)
    async for _ in _run(prepared):
        pass
    return Response(orjson.dumps(prepared.report()), media_type="application/json")


def _prepare(question: Any, control: Control) -> Replay:
    if not isinstance(question, dict):
        raise Refusal(400, "invalid_field", "body: must be a mapping with `config`")
    for name in question.keys() - _FIELDS.keys():
        message = f"{name}: unknown key{suggestion(name, _FIELDS)}"
        raise Refusal(400, "invalid_field", message, param=name)
    live = control.compiled
    stored = live.config.document()
    document = question.get("config", stored)
    if isinstance(document, str):
        document = parse_bytes(document.encode())
    candidate = validate(document, control.data_dir.path, stored)
    bounds = (str(question.get(name) or default) for name, default in (("from", "24h"), ("to", "")))
    start, end = parse_range(next(bounds), next(bounds), control.calendar.zone, time.time())
    windows = {
        (backend.provider, backend.upstream_model): window
        for backend, cells in zip(live.table.backends, live.view.backends, strict=True)
        if (window := cells.window())
    }
    return Replay(control.data_dir.ledger, control.store, candidate, start, end, windows)


async def _run(replay: Replay) -> AsyncIterator[None]:
    """Replays a page at a time, so that the replay stops when its client disconnects."""
    while await asyncio.to_thread(replay.advance):
        yield


async def _with_progress(replay: Replay) -> AsyncIterator[bytes]:
    try:
        async for _ in _run(replay):
            yield orjson.dumps({"done": replay.done, "total": replay.total}) + b"\n"
        yield orjson.dumps({"report": replay.report()}) + b"\n"
    except OperatorError as error:
        yield orjson.dumps({"error": {"message": str(error)}}) + b"\n"
