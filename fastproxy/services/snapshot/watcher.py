"""Keeping a process on the newest snapshot, drains, endpoints and secret files."""

import asyncio
import logging
import os
from collections.abc import Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, TypeVar

from fastproxy.config.schema import Config
from fastproxy.routing.compiler import compile_table
from fastproxy.services.budgets.payers import Payers
from fastproxy.services.snapshot.endpoints import EndpointReader
from fastproxy.services.snapshot.live import LiveView
from fastproxy.services.snapshot.providers import resolve_providers
from fastproxy.services.snapshot.secrets import SecretReader
from fastproxy.state.board import Board
from fastproxy.state.store import Snapshot, Store

log = logging.getLogger(__name__)

_STORE_POLL_SECONDS = 0.05
_POLLS_BETWEEN_FILE_CHECKS = 10


class Compiled:
    """A snapshot made ready for use. That reads files and takes a lock, so do it in a thread."""

    def __init__(
        self, snapshot: Snapshot, board: Board, drained: Set[str], endpoints: EndpointReader
    ) -> None:
        self.config = config = Config.model_validate(snapshot.document)
        self.version = snapshot.version
        self.published = snapshot.time
        self.secrets = SecretReader()
        self.addresses = resolve_providers(config, self.secrets)
        self.endpoints = endpoints.read(self.addresses)
        self.table = compile_table(config, self.addresses, self.endpoints)
        self.payers = Payers(config, self.version, board)
        self.view = LiveView(self.table, config, self.version, board, drained)


Current = TypeVar("Current", bound=Compiled)


class SnapshotWatcher(Generic[Current]):
    niceness = 0
    """Of the thread that compiles."""
    first_listing_seconds = 3.0
    """How long a snapshot with a new `discover` waits for the scraper's first list."""

    def __init__(self, board: Board, store: Store) -> None:
        self.board = board
        self.store = store
        self.current: Current | None = None
        self.drained: set[str] = set()
        """Changed in place, so that requests on an older snapshot honour a drain too."""
        self.endpoints = EndpointReader(board.listings, self.first_listing_seconds)
        self.generation = 0
        self._edition = (0, 0)
        self._catching_up = asyncio.Lock()
        self._compiler = ThreadPoolExecutor(1, initializer=self._be_nice)

    def compile(self, snapshot: Snapshot) -> Current:
        """Runs in a thread."""
        raise NotImplementedError

    def caught_up(self, previous: Current | None) -> None:
        """Called after every change to the store; `previous` may be `current` still."""

    async def start(self) -> None:
        await self.catch_up()
        self._task = asyncio.create_task(self._follow())

    async def catch_up(self, recompile: bool = False) -> None:
        async with self._catching_up:
            generation = self.store.generation()
            recompile = self.endpoints.has_changed() or recompile
            if generation == self.generation and not recompile:
                return
            self.generation = generation
            previous = self.current
            with self.store.reading() as txn:
                edition, drained = txn.edition(), txn.drained()
            if edition[0] and (recompile or edition != self._edition):
                compiling = self._compiler.submit(self._compile_newest)
                self.current = await asyncio.wrap_future(compiling)
                self._edition = edition
            self.drained &= drained
            self.drained |= drained
            self.caught_up(previous)

    def _be_nice(self) -> None:
        with suppress(OSError):  # Some sandboxes forbid it.
            os.nice(self.niceness)

    def _compile_newest(self) -> Current:
        with self.store.reading() as txn:
            snapshot = txn.snapshot()
        assert snapshot is not None
        return self.compile(snapshot)

    async def _follow(self) -> None:
        polls = 0
        while True:
            await asyncio.sleep(_STORE_POLL_SECONDS)
            polls += 1
            try:
                await self.catch_up(
                    polls % _POLLS_BETWEEN_FILE_CHECKS == 0 and await self._files_changed()
                )
            except Exception:
                log.exception("could not take up the new configuration; keeping the one before")

    async def _files_changed(self) -> bool:
        if self.current is None or not self.current.secrets.watches_files:
            return False
        return await asyncio.to_thread(self.current.secrets.files_changed)


class PlainWatcher(SnapshotWatcher[Compiled]):
    niceness = 5  # All processes compile at once, and those that carry streams come first.

    def compile(self, snapshot: Snapshot) -> Compiled:
        return Compiled(snapshot, self.board, self.drained, self.endpoints)
