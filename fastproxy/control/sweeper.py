"""Sweeping and emptying the cache."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic

from fastproxy.config.selection import Cache
from fastproxy.state.board import Board
from fastproxy.state.cache import AnswerCache

_LOOK_SECONDS = 1.0
_ROOM_FOR_WORKERS_SECONDS = 0.002


class Sweeper:
    """A task that evicts expired and excess cache entries. It uses the cache from one thread."""

    def __init__(self, folder: Path, board: Board, settings: Callable[[], Cache]) -> None:
        self.size = (0, 0)
        """The cache's entries and bytes, at most a second ago."""
        self._folder = folder
        self._settings = settings
        self._cache = AnswerCache(folder, board)
        self._thread = ThreadPoolExecutor(1)
        self._task = asyncio.create_task(self._sweep_regularly())

    async def empty(self) -> int:
        """Empties the cache, and returns how many entries it had."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._empty)

    def _empty(self) -> int:
        entries = self._cache.size()[0] if self._folder.exists() else 0
        self._cache.clear()
        self.size = (0, 0)
        return entries

    async def _sweep_regularly(self) -> None:
        loop, swept_at = asyncio.get_running_loop(), monotonic()
        swept_under: Cache | None = None
        while True:
            settings = self._settings()
            await asyncio.sleep(min(_LOOK_SECONDS, max(settings.eviction_interval_seconds, 0.05)))
            if not self._folder.exists():
                continue
            settings = self._settings()
            if (
                settings != swept_under
                or monotonic() > swept_at + settings.eviction_interval_seconds
            ):
                swept_under, swept_at = settings, monotonic()
                await self._sweep(settings)
            await loop.run_in_executor(self._thread, self._look)

    async def _sweep(self, settings: Cache) -> None:
        loop, is_done = asyncio.get_running_loop(), False
        while not is_done:
            is_done = await loop.run_in_executor(self._thread, self._cache.sweep, settings)
            await asyncio.sleep(_ROOM_FOR_WORKERS_SECONDS)

    def _look(self) -> None:
        self.size = self._cache.size()
        self._cache.remove_old_folders()
