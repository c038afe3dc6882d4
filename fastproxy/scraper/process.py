"""The scraper from start to end."""

import asyncio
from collections import defaultdict

import uvloop

from fastproxy.scraper.monitor import Intervals, Monitor
from fastproxy.services.snapshot.watcher import Compiled, PlainWatcher
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir
from fastproxy.state.store import Store


class _Scraper(PlainWatcher):
    def __init__(self, data_dir: DataDir, board: Board, intervals: Intervals) -> None:
        super().__init__(board, Store(data_dir.store))
        self._intervals = intervals
        self.monitors: dict[str, Monitor] = {}

    def caught_up(self, previous: Compiled | None) -> None:
        current = self.current
        if current is None or current is previous:
            return
        for name, monitor in list(self.monitors.items()):
            address = current.addresses.get(name)
            if address is None or address.provider.base_url != monitor.address.provider.base_url:
                self.monitors.pop(name).stop()
        backends = defaultdict(list)
        for backend, cells in zip(current.table.backends, current.view.backends, strict=True):
            backends[backend.provider].append((backend.upstream_model, cells))
        for name, address in current.addresses.items():
            if name not in self.monitors:
                self.monitors[name] = Monitor(
                    name, address, current.view.providers[name], self._intervals
                )
            self.monitors[name].update(address, backends[name])


def run_scraper(data_dir: DataDir, board: Board, intervals: Intervals) -> None:
    uvloop.run(_scrape(data_dir, board, intervals))


async def _scrape(data_dir: DataDir, board: Board, intervals: Intervals) -> None:
    scraper = _Scraper(data_dir, board, intervals)
    await scraper.start()
    while True:
        await asyncio.sleep(1)
        for monitor in scraper.monitors.values():
            monitor.raise_if_failed()  # To be restarted is better than to watch one provider less.
