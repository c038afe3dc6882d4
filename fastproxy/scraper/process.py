"""The scraper from start to end."""

import asyncio
from collections import defaultdict
from time import monotonic

import uvloop

from fastproxy.config.references import MAX_BACKEND_KEYS
from fastproxy.scraper.discovery import Discovery
from fastproxy.scraper.monitor import Intervals, Monitor
from fastproxy.services.cluster.node import NodeSettings
from fastproxy.services.placement.inbox import Inbox
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.services.snapshot.endpoints import listing_name
from fastproxy.services.snapshot.providers import Address
from fastproxy.services.snapshot.watcher import PlainWatcher
from fastproxy.state import heartbeat
from fastproxy.state.board import Board
from fastproxy.state.cells import BackendCells
from fastproxy.state.datadir import DataDir
from fastproxy.state.endpoints import MAX_ENDPOINTS, MAX_ENDPOINTS_OF_A_PROVIDER
from fastproxy.state.engines import EngineCells
from fastproxy.state.store import Store
from fastproxy.upstream.pool import FOLLOW_NAME_SECONDS

_TICK_SECONDS = 0.05
_STATUS_SECONDS = 0.25


class _Scraper(PlainWatcher):
    first_listing_seconds = 0.0  # It would be waiting for itself.

    def __init__(self, data_dir: DataDir, board: Board, intervals: Intervals) -> None:
        super().__init__(board, Store(data_dir.store))
        self._intervals = intervals
        self._monitors: dict[tuple[int, str], tuple[Address, Monitor]] = {}
        """For providers without `discover`, by their row on the board and their `base_url`."""
        self._discoveries: dict[str, tuple[str, Discovery]] = {}
        """By the listing's name, each with its provider's."""
        self._listed = board.listings.read()
        self.placed: dict[str, EngineCells] = {}
        """The servers that `cache-affinity` chooses among."""

    def caught_up(self, previous: CompiledSnapshot | None) -> None:
        current = self.current
        if current is None or current is previous:
            return
        sides = current.sides()
        self._follow_providers(sides)
        self._follow_discoveries(sides)
        backends: dict[int, dict[str, BackendCells]] = defaultdict(dict)
        for side in sides:
            for backend, cells in zip(side.table.backends, side.view.backends, strict=True):
                backends[side.view.servers[backend.server].row][backend.upstream_model] = cells
        for address, monitor in self._all_monitors():
            monitor.update(address, list(backends[monitor.engine.server.row].items()))
        placed = {
            b.server: side.view.engine(b)
            for side in reversed(sides)
            for b in side.table.backends
            if b.placed_by
        }
        for server in self.placed.keys() - placed.keys():
            self.placed[server].note_other_nodes(0, 0)  # No report will ever take them back.
        self.placed = placed

    def remember_choice(self, key: int, choice: int) -> None:
        if self.current is not None:
            self.current.view.remember_choice(key, choice)

    def list_endpoints(self, now: float) -> None:
        listings = {name: each.listing(now) for name, (_, each) in self._discoveries.items()}
        listed = {name: listing for name, listing in listings.items() if listing is not None}
        if listed != self._listed and self.current is not None:
            self._listed = listed
            self.board.listings.write(listed)

    def check_tasks(self) -> None:
        """To be restarted is better than to watch one server less."""
        for _, discovery in self._discoveries.values():
            discovery.raise_if_failed()
        for _, monitor in self._all_monitors():
            monitor.raise_if_failed()
            monitor.follow_name_soon()

    def _all_monitors(self) -> list[tuple[Address, Monitor]]:
        return list(self._monitors.values()) + [
            (discovery.address, monitor)
            for _, discovery in self._discoveries.values()
            for monitor in discovery.monitors.values()
        ]

    def _follow_providers(self, sides: list[CompiledSnapshot]) -> None:
        wanted = {
            (side.view.servers[name].row, address.provider.base_url): (name, address, side)
            for side in reversed(sides)
            for name, address in side.addresses.items()
            if address.provider.discover is None
        }
        for server in self._monitors.keys() - wanted.keys():
            self._monitors.pop(server)[1].stop()
        for server, (name, address, side) in wanted.items():
            _, monitor = self._monitors.get(server) or (
                address,
                Monitor(name, address, None, side.view.engines[name], self._intervals),
            )
            self._monitors[server] = address, monitor

    def _follow_discoveries(self, sides: list[CompiledSnapshot]) -> None:
        wanted = {
            listing_name(name, address.provider): (name, address)
            for side in reversed(sides)
            for name, address in side.addresses.items()
            if address.provider.discover is not None
        }
        ended = dict(
            self._discoveries.pop(each) for each in self._discoveries.keys() - wanted.keys()
        )
        for discovery in ended.values():
            discovery.stop()
        limit = min((_endpoint_limit(side) for side in sides if side.endpoints), default=0)
        for listing, (name, address) in wanted.items():
            if listing not in self._discoveries:
                before = self._listed.get(listing)
                discovery = Discovery(name, address, before, self._claim, self._intervals)
                self._discoveries[listing] = name, discovery
                if name in ended:
                    discovery.take_over_from(ended[name])
            _, discovery = self._discoveries[listing]
            discovery.address, discovery.limit = address, limit

    def _claim(self, server: str) -> EngineCells:
        assert self.current is not None
        with self.board.claiming():
            return self.board.engine(server, self.current.version + self.board.listings.generation)


def _endpoint_limit(current: CompiledSnapshot) -> int:
    """For each provider, so that all of them together fit on the board."""
    keys = {name: len(current.addresses[name].keys) for name in current.endpoints}
    models = current.config.models.values()
    pairs = sum(keys.get(backend.provider, 0) for model in models for backend in model.backends)
    limits = MAX_ENDPOINTS // len(keys), MAX_BACKEND_KEYS // max(pairs, 1)
    return min(MAX_ENDPOINTS_OF_A_PROVIDER, *limits)


def run_scraper(
    data_dir: DataDir, board: Board, intervals: Intervals, node: NodeSettings | None
) -> None:
    uvloop.run(_scrape(data_dir, board, intervals, node))


async def _scrape(
    data_dir: DataDir, board: Board, intervals: Intervals, node: NodeSettings | None
) -> None:
    scraper = _Scraper(data_dir, board, intervals)
    inbox = Inbox(node.node if node else "", scraper.remember_choice)
    heartbeat.keep_beating()
    await scraper.start()
    async with asyncio.TaskGroup() as tasks:
        if node is not None:
            from fastproxy.state.cluster.placements import PlacementChannel

            listening = PlacementChannel(node.url).listen(
                lambda report: inbox.receive(report, scraper.placed, monotonic())
            )
            tasks.create_task(listening)
        post_at = check_at = 0.0
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            scraper.list_endpoints(now := monotonic())
            if now >= post_at:
                post_at = now + _STATUS_SECONDS
                inbox.sweep(scraper.placed, now)  # Which also posts every status anew.
            if now >= check_at:
                check_at = now + FOLLOW_NAME_SECONDS
                scraper.check_tasks()
