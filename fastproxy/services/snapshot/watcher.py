"""Keeping a process on the newest snapshot, drains, endpoints and secret files."""

import asyncio
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic
from typing import Generic, NamedTuple, TypeVar

from fastproxy.rate_limited_log import RateLimit
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.services.snapshot.endpoints import EndpointReader
from fastproxy.state import heartbeat
from fastproxy.state.board import Board
from fastproxy.state.store import Rollout, Snapshot, Store

log = logging.getLogger(__name__)

_STORE_POLL_SECONDS = 0.05
_POLLS_BETWEEN_FILE_CHECKS = 10
_LONGEST_PAUSE_SECONDS = 2.0


Current = TypeVar("Current", bound=CompiledSnapshot)


class _Retry(NamedTuple):
    """When to compile an edition again that has failed."""

    edition: tuple[int, int, float]
    pause: float
    at: float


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
        self.candidate_endpoints = EndpointReader(board.listings, self.first_listing_seconds)
        self.rollout: Rollout | None = None
        self.generation = 0
        """The store's, when `current` was last found to be its newest snapshot."""
        self._edition = self._stored_edition = (0, 0, 0.0)
        """The version, the cluster's epoch, and when a running rollout began."""
        self._keys_generation = 0
        self._is_outdated = False
        """Whether `current` was compiled with other endpoints or secret files than today's."""
        self._announced: tuple[int, Current | None] = (0, None)
        self._retry: _Retry | None = None
        self._task: asyncio.Task[None] | None = None
        self._catching_up = asyncio.Lock()
        self._compiler = ThreadPoolExecutor(1, initializer=self._be_nice)
        self._failures = RateLimit()

    def compile(self, snapshot: Snapshot) -> Current:
        """Runs in a thread."""
        raise NotImplementedError

    def compile_candidate(self, snapshot: Snapshot, stable: Current) -> Current:
        raise NotImplementedError

    def keys_changed(self) -> None:
        """Called after every change to the store, without waiting for a snapshot to compile."""

    def could_not_compile(self) -> None:
        """Called after each failed try. `current` stays as it was."""

    def caught_up(self, previous: Current | None) -> None:
        """Called once a change is taken up in whole; `previous` may be `current` still.

        If it raises, it is called again.
        """

    async def start(self) -> None:
        await self.catch_up()
        self._task = asyncio.create_task(self._follow())

    async def catch_up(self, recompile: bool = False) -> None:
        """Takes up what has changed. A snapshot that fails to compile is left to a later call."""
        async with self._catching_up:
            generation, edition = self._follow_keys_and_drains(), self._stored_edition
            self._is_outdated |= self.endpoints.has_changed() or recompile
            if self.current is not None and self.current.candidate is not None:
                self._is_outdated |= self.candidate_endpoints.has_changed()
            if edition[0] and (self._is_outdated or edition != self._edition):
                await self._try_to_compile(edition)
            is_newest = not edition[0] or edition == self._edition
            announced, previous = self._announced
            if is_newest and (generation != announced or self.current is not previous):
                self.generation = generation
                self.caught_up(previous)
                self._announced = generation, self.current

    def _follow_keys_and_drains(self) -> int:
        """Returns the store's generation."""
        generation = self.store.generation()
        if generation != self._keys_generation:
            with self.store.reading() as txn:
                self.rollout, drained = txn.rollout(), txn.drained()
                running = self.rollout if self.rollout and self.rollout.state == "running" else None
                self._stored_edition = (*txn.edition(), running.started if running else 0.0)
            self.drained &= drained
            self.drained |= drained
            self.keys_changed()
            self._keys_generation = generation
        return generation

    async def _try_to_compile(self, edition: tuple[int, int, float]) -> None:
        retry = self._retry
        if retry is not None and retry.edition == edition and monotonic() < retry.at:
            return
        try:
            compiling = asyncio.wrap_future(self._compiler.submit(self._compile_newest))
            while not (await asyncio.wait([compiling], timeout=_STORE_POLL_SECONDS))[0]:
                self._follow_keys_and_drains()
            self.current = compiling.result()
        except Exception as error:
            if self._task is None:
                raise  # The process has nothing to serve yet, and the supervisor starts it again.
            pause = min(2 * retry.pause, _LONGEST_PAUSE_SECONDS) if retry else _STORE_POLL_SECONDS
            self._retry = _Retry(edition, pause, monotonic() + pause)
            self._log_failure(error)
            self.could_not_compile()
            return
        self._edition, self._is_outdated, self._retry = edition, False, None
        if retry is not None:
            self._failures.reset()
            log.info("took up version %d after all", self.current.version)

    def _be_nice(self) -> None:
        with suppress(OSError):  # Some sandboxes forbid it.
            os.nice(self.niceness)

    def _compile_newest(self) -> Current:
        with heartbeat.excused():  # Validating a huge snapshot keeps the GIL for long stretches.
            with self.store.reading() as txn:
                snapshot, candidate = txn.snapshot(), txn.candidate()
            assert snapshot is not None
            compiled = self.compile(snapshot)
            if candidate is not None:
                compiled.candidate = self.compile_candidate(candidate, compiled)
            return compiled

    async def _follow(self) -> None:
        polls = 0
        while True:
            await asyncio.sleep(_STORE_POLL_SECONDS)
            polls += 1
            try:
                await self.catch_up(
                    polls % _POLLS_BETWEEN_FILE_CHECKS == 0 and await self._files_changed()
                )
            except Exception as error:
                self._log_failure(error)

    def _log_failure(self, error: Exception) -> None:
        if self._failures.allows(type(error).__name__):
            is_expected = isinstance(error, OSError | MemoryError)
            message = "can't take up the new configuration, and will try again: %s"
            log.error(message, repr(error), exc_info=None if is_expected else error)

    async def _files_changed(self) -> bool:
        for side in self.current.sides() if self.current else ():
            if side.secrets.watches_files and await asyncio.to_thread(side.secrets.files_changed):
                return True
        return False


class PlainWatcher(SnapshotWatcher[CompiledSnapshot]):
    niceness = 5  # All processes compile at once, and those that carry streams come first.

    def compile(self, snapshot: Snapshot) -> CompiledSnapshot:
        return CompiledSnapshot(snapshot, self.board, self.drained, self.endpoints)

    def compile_candidate(self, snapshot: Snapshot, stable: CompiledSnapshot) -> CompiledSnapshot:
        return CompiledSnapshot(
            snapshot, self.board, self.drained, self.candidate_endpoints, stable
        )
