"""The embedder from start to end. The supervisor imports this, so it must stay light."""

import os
import select
import socket

import uvloop

from fastproxy.state import heartbeat
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir, socket_address

_LIBRARY_SETTINGS = {
    # The other cores are left to the workers.
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def embedder_listener(data_dir: DataDir) -> socket.socket:
    data_dir.embedder.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with socket_address(data_dir.embedder) as address:
        listener.bind(address)
    listener.listen(socket.SOMAXCONN)
    return listener


def run_embedder(data_dir: DataDir, board: Board, listener: socket.socket) -> None:
    board.task_classifier_ready[0] = 0  # The embedder before this one may have set it.
    first_connection = select.poll()
    first_connection.register(listener, select.POLLIN)
    while not first_connection.poll(heartbeat.BEAT_SECONDS * 1000):
        heartbeat.beat()

    os.environ.update(_LIBRARY_SETTINGS | os.environ)
    uvloop.run(_serve(data_dir, board, listener))


async def _serve(data_dir: DataDir, board: Board, listener: socket.socket) -> None:
    with heartbeat.excused():
        # Imported late, so that an unused embedder costs nothing.
        from fastproxy.embedder.server import Server

        server = Server(data_dir, board)
    heartbeat.keep_beating()
    await server.serve(listener)
