"""Starting the control process, and the tokens that open it."""

import gc
import os
import socket
from collections.abc import Sequence
from functools import partial

from fastproxy.errors import OperatorError
from fastproxy.gateway.server.granian import Tls, serve_asgi
from fastproxy.services.admin.tokens import new_token
from fastproxy.services.cluster.node import NodeSettings
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir, write_privately


def admin_token(data_dir: DataDir) -> str:
    token = os.environ.get("FASTPROXY_ADMIN_TOKEN", "").strip()
    if not token and data_dir.admin_token.exists():
        token = data_dir.admin_token.read_text(encoding="utf-8-sig", errors="replace").strip()
    if not token:
        token = new_token()
        write_privately(data_dir.admin_token, f"{token}\n".encode())
    if not (token.isascii() and token.isprintable()):
        raise OperatorError("the admin token must be one line of ASCII")
    return token


def run_control(
    data_dir: DataDir,
    board: Board,
    listener: socket.socket,
    tls: Tls | None,
    tokens: Sequence[str],
    access_log: bool,
    node_settings: NodeSettings | None,
) -> None:
    # Imported after the fork, so that workers carry no FastAPI.
    from fastproxy.control.app import make_app

    # Publishes leave reference cycles, which took 5 MB at a threshold of 50,000. Rows leave none.
    gc.set_threshold(5_000, 20, 100)
    app = serve_asgi(
        partial(make_app, data_dir, board, tokens, access_log, node_settings),
        listener,
        tls,
    )
    app.state.control.finish()
