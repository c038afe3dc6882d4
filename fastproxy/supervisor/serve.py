"""One gateway, from its first check to its last child."""

import logging
import os
import signal
import socket
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol, runtime_checkable

from fastproxy.config.schema import Config
from fastproxy.embedder.process import embedder_listener, run_embedder
from fastproxy.errors import OperatorError
from fastproxy.gateway.process import run_worker
from fastproxy.gateway.server.granian import Tls
from fastproxy.scraper.monitor import Intervals
from fastproxy.scraper.process import run_scraper
from fastproxy.services.admin.tokens import new_token
from fastproxy.services.cluster.node import NodeSettings, restore_cluster_state
from fastproxy.services.telemetry.tracing import wants_traces
from fastproxy.state import cache
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir, default_path, write_json
from fastproxy.state.ledger.writer import take_in_spool
from fastproxy.state.spool import segments
from fastproxy.supervisor.admin import admin_token, run_control
from fastproxy.supervisor.children import Child
from fastproxy.supervisor.cluster import ClusterNode, leave_cluster
from fastproxy.supervisor.holders import StoppedHolders
from fastproxy.supervisor.host import listen, raise_open_file_limit, url_of
from fastproxy.supervisor.sources import StoredSnapshot
from fastproxy.supervisor.spend import restore_spend
from fastproxy.supervisor.watch import Supervisor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    data_dir: Path | None
    workers: int
    host: str
    port: int
    admin_host: str
    admin_port: int
    intervals: Intervals
    tls: Tls | None
    access_log: bool
    drain_delay: float
    drain_seconds: float


@runtime_checkable
class OffersSignIn(Protocol):
    def sign_in_line(self, admin_url: str, token: str) -> str: ...


def serve(settings: Settings, source: StoredSnapshot) -> None:
    wants_traces()  # Control exports the traces, but a wrong setting should stop the start.
    raise_open_file_limit()
    Config.model_rebuild()  # Once here, and not once in every child.
    with ExitStack() as stack:
        path = settings.data_dir
        if path is None and source.is_throwaway:
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fastproxy-")))
        data_dir = DataDir(path or default_path())
        try:
            stack.enter_context(data_dir.owned())
            listeners = listen(settings.host, settings.port, settings.workers)
            [admin_listener] = listen(settings.admin_host, settings.admin_port)
            embedder_socket = embedder_listener(data_dir)
            holders = StoppedHolders(data_dir.path)
            holders.wait_until_gone()
            if not isinstance(source, ClusterNode):
                leave_cluster(data_dir)
            source.prepare(data_dir)
            token = admin_token(data_dir)
            board = Board.create(data_dir.board, settings.workers)
            restore_spend(data_dir, board)
            if source.node_settings is not None:
                restore_cluster_state(data_dir, board)
            board.cache_generation[0] = cache.reopen(data_dir.cache)
        except OSError as error:
            raise OperatorError(f"can't use {data_dir.path} for data: {error.strerror}") from None

        url = url_of(listeners[0], settings.tls)
        admin_url = url_of(admin_listener, settings.tls)
        # Commands on this host use a token that lasts for this run, so they need no variable.
        local_token = new_token()
        control = partial(
            run_control,
            data_dir,
            board,
            admin_listener,
            settings.tls,
            [token, local_token],
            settings.access_log,
            source.node_settings,
        )
        scraper = partial(run_scraper, data_dir, board, settings.intervals, source.node_settings)
        embedder = partial(run_embedder, data_dir, board, embedder_socket)
        supervisor = Supervisor(
            [
                *_workers(data_dir, board, listeners, settings.tls, source.node_settings),
                *source.children(data_dir, url),
                Child("scraper", scraper),
                Child("control", control, [admin_listener]),
                Child("embedder", embedder, [embedder_socket]),
            ],
            partial(source.reload, data_dir),
            holders,
        )
        stack.callback(supervisor.kill_all)
        supervisor.start(
            is_ready=lambda: all(board.generations) and not board.membership.is_joining[0]
        )

        if not supervisor.stop_requests:
            lines = [
                f"fastproxy is ready at {url}/v1",
                f"Admin: {admin_url}",
                f"Data: {data_dir.path}",
                source.greeting(url),
            ]
            if isinstance(source, OffersSignIn):
                lines.append(source.sign_in_line(admin_url, local_token))
            print("\n".join(filter(None, lines)), flush=True)
        supervisor.on_restart = partial(
            _describe, supervisor, data_dir, url=url, admin_url=admin_url, local_token=local_token
        )
        supervisor.on_restart()
        supervisor.run()

        board.start_draining()
        log.info("draining")
        supervisor.drain(settings.drain_delay, settings.drain_seconds)
        cache.mark_clean(data_dir.cache, board.cache_generation[0])
        if segments(data_dir.spool) and supervisor.stop_requests < 2:
            _take_in_last_rows(data_dir)


def _take_in_last_rows(data_dir: DataDir) -> None:
    """Control leaves some if it was still starting, or had a long backlog."""
    try:
        take_in_spool(data_dir.ledger, data_dir.spool)
    except OperatorError as error:
        log.error("rows are left in the spool: %s", error)


def _workers(
    data_dir: DataDir,
    board: Board,
    listeners: list[socket.socket],
    tls: Tls | None,
    node_settings: NodeSettings | None,
) -> list[Child]:
    wakeups = [os.eventfd(0, os.EFD_NONBLOCK) for _ in listeners]
    return [
        Child(
            f"worker-{index}",
            partial(run_worker, index, data_dir, board, listener, tls, wakeups, node_settings),
            [listener],
            after_death=partial(_after_worker_death, board, index),
            serves_clients=True,
        )
        for index, listener in enumerate(listeners)
    ]


def _after_worker_death(board: Board, index: int, exit_code: int) -> None:
    board.clear_worker(index)
    if -exit_code in (signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT):
        board.cache_generation[0] += 1  # A damaged cache page would kill the next worker too.


def _describe(supervisor: Supervisor, data_dir: DataDir, **access: str) -> None:
    children = {child.name: child.pid for child in supervisor.children}
    try:
        write_json(data_dir.gateway, {"pid": os.getpid(), **access, "children": children})
    except OSError as error:
        log.warning("can't write %s: %s", data_dir.gateway, error.strerror)
