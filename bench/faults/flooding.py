"""Callers that ask for far more than their share, beside one that must still be served."""

import asyncio
import secrets
from dataclasses import dataclass
from time import monotonic

from bench.faults.gateway import NARROW_MODEL, NARROW_SLOTS
from bench.faults.load import Exchange, Load, PlannedRequest

FLOOD_SECONDS = 5
# Served by arrival, the trickle would wait for fifteen answers.
_OPEN_REQUESTS = 15 * NARROW_SLOTS
_UPLOADS = 100
_UPLOAD_SECONDS = 1.5
_TRICKLE_PAUSE_SECONDS = 0.2


@dataclass(frozen=True)
class Flood:
    slowest: float
    """The longest that a request of the trickle took."""
    uploads_let_in: int
    """How many of the unfinished uploads were not refused."""


async def flood(load: Load) -> Flood:
    """One caller fills a provider's queue, and another opens uploads that it never finishes."""
    deadline = monotonic() + FLOOD_SECONDS

    async def keep_asking(principal: str, pause: float) -> list[Exchange]:
        exchanges = []
        while monotonic() < deadline:
            await asyncio.sleep(pause)
            ask = PlannedRequest(secrets.token_hex(8), model=NARROW_MODEL, principal=principal)
            exchanges.append(await load.ask(ask))
        return exchanges

    async def upload() -> Exchange:
        token, how = secrets.token_hex(8), "mid-request"
        ask = PlannedRequest(token, principal="uploading", leaves=how, leaves_after=_UPLOAD_SECONDS)
        return await load.ask(ask)

    trickle, uploads, _ = await asyncio.gather(
        keep_asking("busy", _TRICKLE_PAUSE_SECONDS),
        asyncio.gather(*(upload() for _ in range(_UPLOADS))),
        asyncio.gather(*(keep_asking("flooding", 0) for _ in range(_OPEN_REQUESTS))),
    )
    return Flood(
        max(each.ended - each.began for each in trickle),
        sum(each.status != 429 for each in uploads),
    )
