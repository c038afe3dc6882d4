"""The admin port's application."""

import asyncio
from collections.abc import Sequence
from functools import partial

from fastapi import Depends, FastAPI

from fastproxy import __version__
from fastproxy.control import (
    cache,
    classes,
    dashboard,
    dryrun,
    entries,
    fleet,
    keys,
    metrics,
    replay,
    rollout,
    snapshots,
    stats,
    status,
)
from fastproxy.control import tokens as token_routes
from fastproxy.control.access import Access
from fastproxy.control.context import Control
from fastproxy.control.errors import explain_errors
from fastproxy.control.judge import keep_judging
from fastproxy.control.openapi import describe_api
from fastproxy.control.roles import authorize
from fastproxy.services.admin.tokens import LOCAL, MAIN
from fastproxy.services.cluster.node import NodeSettings
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir


async def make_app(
    data_dir: DataDir,
    board: Board,
    tokens: Sequence[str],
    access_log: bool,
    node_settings: NodeSettings | None,
) -> FastAPI:
    # FastAPI's documentation pages load their scripts from a CDN.
    app = FastAPI(
        title="fastproxy admin",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        dependencies=[Depends(authorize)],
    )
    app.state.control = Control(data_dir, board, access_log, node_settings)
    await app.state.control.start()
    app.state.judging = asyncio.create_task(keep_judging(app.state.control))
    built_in = dict(zip(tokens, (MAIN, LOCAL), strict=True))
    app.add_middleware(
        Access,
        control=app.state.control,
        tokens=built_in,
        open_paths={"/metrics", *dashboard.FILES},
    )
    explain_errors(app)
    # An entry's name may hold slashes, so the routes below such names go before the entries' own.
    for module in (fleet, status, dryrun, replay, classes, entries):
        app.include_router(module.router)
    for module in (snapshots, rollout, keys, token_routes, cache, stats, metrics, dashboard):
        app.include_router(module.router)
    app.openapi = partial(describe_api, app)  # type: ignore[method-assign]
    return app
