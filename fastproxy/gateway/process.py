"""A worker process from start to end."""

import asyncio
import gc
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from fastproxy.gateway.admission.shedding import TICK_SECONDS
from fastproxy.gateway.admission.slots import Slots
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.conversation.stored import SWEEP_SECONDS, Sweeper
from fastproxy.gateway.dispatch.reporting import Reporter
from fastproxy.gateway.dispatch.retry_budget import RetryBudget
from fastproxy.gateway.hooking.finish import Finishing
from fastproxy.gateway.server.clients import Clients, most_connections
from fastproxy.gateway.server.granian import Tls, serve_handler
from fastproxy.gateway.server.timers import every
from fastproxy.gateway.watcher import WorkerWatcher
from fastproxy.gateway.worker import Worker
from fastproxy.services.cluster.node import NodeSettings
from fastproxy.services.conversations import Conversations
from fastproxy.services.placement.placer import Placer
from fastproxy.services.telemetry.logs import log_from_a_thread
from fastproxy.state.board import Board
from fastproxy.state.cache import AnswerCache
from fastproxy.state.datadir import DataDir
from fastproxy.state.responses import ResponseLocations
from fastproxy.state.spool import SpoolWriter
from fastproxy.upstream.pool import FOLLOW_NAME_SECONDS, ConnectionPool

_QUEUE_SECONDS = 0.1
_POOL_SWEEP_SECONDS = 45


def run_worker(
    index: int,
    data_dir: DataDir,
    board: Board,
    listener: socket.socket,
    tls: Tls | None,
    wakeups: Sequence[int],
    node: NodeSettings | None,
) -> None:
    # Requests leave no cycles behind, so frequent collections would only walk the open streams.
    gc.set_threshold(50_000, 20, 100)
    # Granian's thread then waits for the event loop to pause instead of interrupting it for each
    # event, when the two share a core: a tenth less CPU an event.
    with suppress(OSError):  # Some sandboxes forbid it.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    ConnectionPool.most_connections = most_connections()
    port = listener.getsockname()[1]
    finishing = Finishing()
    start = partial(_start, index, data_dir, board, wakeups, node, port, finishing)
    serve_handler(start, listener, tls)
    asyncio.get_event_loop().run_until_complete(finishing.wait())


async def _start(
    index: int,
    data_dir: DataDir,
    board: Board,
    wakeups: Sequence[int],
    node: NodeSettings | None,
    port: int,
    finishing: Finishing,
) -> Worker:
    board.pids[index] = os.getpid()
    watcher = WorkerWatcher(index, data_dir, board)
    await watcher.start()
    slots = Slots(index, watcher, wakeups)
    log_from_a_thread()
    cache = AnswerCache(data_dir.cache, board)
    cluster = outbox = None
    if node is not None:
        from fastproxy.state.cluster.placements import PlacementChannel
        from fastproxy.state.cluster.sessions import RedisSessionStore

        cluster = RedisSessionStore(node.url, board.membership)
        outbox = Reporter(node.node, index, PlacementChannel(node.url).publish).outbox
    conversations = Conversations(data_dir, board, node)
    sessions = SessionStore(ResponseLocations(data_dir.responses), conversations, cluster)
    spool, placer = SpoolWriter(data_dir.spool), Placer(index, outbox)
    worker = Worker(index, watcher, slots, spool, cache, sessions, placer, Clients(port), finishing)

    def sweep_pools() -> None:
        for pool in watcher.pools().values():
            pool.sweep()

    def follow_names() -> None:
        for pool in watcher.pools().values():
            pool.follow_name_soon()

    sweeper = Sweeper(conversations)

    def sweep_conversations() -> None:
        if watcher.current is not None:
            sweeper.start(watcher.current.config.responses)

    every(FOLLOW_NAME_SECONDS, follow_names)
    every(TICK_SECONDS, worker.tick)
    every(_QUEUE_SECONDS, slots.serve_waiters)
    every(_POOL_SWEEP_SECONDS, sweep_pools)
    every(_POOL_SWEEP_SECONDS, cache.close_discarded)
    every(RetryBudget.HALF_LIFE_SECONDS, worker.dispatcher.retry_budget.halve)
    if index == 0:
        every(SWEEP_SECONDS, sweep_conversations)
    return worker
