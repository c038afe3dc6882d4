"""The admin port's application."""

from collections.abc import Sequence

from fastapi import FastAPI

from fastproxy import __version__
from fastproxy.control import dryrun, fleet, metrics, selection, stats
from fastproxy.control.access import RequireToken
from fastproxy.control.context import Control
from fastproxy.control.errors import explain_errors
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir


async def make_app(
    data_dir: DataDir, board: Board, tokens: Sequence[str], access_log: bool
) -> FastAPI:
    # FastAPI's documentation pages load their scripts from a CDN.
    app = FastAPI(title="fastproxy admin", version=__version__, docs_url=None, redoc_url=None)
    app.state.control = Control(data_dir, board, access_log)
    await app.state.control.start()
    app.add_middleware(RequireToken, tokens=tokens)
    explain_errors(app)
    for module in (fleet, dryrun, selection, stats, metrics):
        app.include_router(module.router)
    return app
