"""Keeping a worker on the newest snapshot, keys and secret files."""

import asyncio
import logging
from contextlib import suppress

from fastproxy.gateway.authenticate import Authenticator
from fastproxy.gateway.runtime import Runtime
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir, write_json
from fastproxy.state.store import Store

log = logging.getLogger(__name__)

_STORE_POLL_SECONDS = 0.05
_POLLS_BETWEEN_FILE_CHECKS = 10


class Follower:
    """Whoever changes the store waits until each worker says, on the board, that it has followed.

    So a request needs to check nothing.
    """

    authenticator: Authenticator
    """Set whenever `runtime` is."""

    def __init__(self, index: int, data_dir: DataDir, board: Board, store: Store) -> None:
        self.board = board
        self.runtime: Runtime | None = None
        self._index = index
        self._data_dir = data_dir
        self._store = store
        self._generation = 0

    async def catch_up(self, recompile: bool = False) -> None:
        generation = self._generation = self._store.generation()
        old = self.runtime
        with self._store.reading() as txn:
            recompile |= txn.version() != (old.version if old else 0)
        runtime = await asyncio.to_thread(self._compile) if recompile else old
        if runtime is not None:
            self.runtime, self.authenticator = runtime, Authenticator(runtime, self._store)
            self.board.versions[self._index] = runtime.version
            for route, pool in old.pools.items() if old else ():
                if route not in runtime.pools:
                    pool.retire()
        self.board.generations[self._index] = generation

    def start(self) -> None:
        self._task = asyncio.create_task(self._follow())

    async def _follow(self) -> None:
        polls = 0
        while True:
            await asyncio.sleep(_STORE_POLL_SECONDS)
            polls += 1
            try:
                stale = polls % _POLLS_BETWEEN_FILE_CHECKS == 0 and await self._files_changed()
                if stale or self._store.generation() != self._generation:
                    await self.catch_up(recompile=stale)
            except Exception:
                log.exception("could not take up the new configuration; serving the one before")

    async def _files_changed(self) -> bool:
        if self.runtime is None or not self.runtime.secrets.watches_files:
            return False
        return await asyncio.to_thread(self.runtime.secrets.files_changed)

    def _compile(self) -> Runtime:
        with self._store.reading() as txn:
            snapshot = txn.snapshot()
        assert snapshot is not None
        runtime = Runtime(snapshot, self.board, self.runtime.pools if self.runtime else {})
        if self._index == 0:  # All workers find the same, so one speaks for them.
            for problem in runtime.secrets.problems:
                log.warning("%s", problem)
            with suppress(OSError):  # A full disk must not keep a snapshot from being served.
                write_json(self._data_dir.unreadable_secrets, runtime.secrets.problems)
        return runtime
