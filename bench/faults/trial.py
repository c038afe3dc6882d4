"""The run from start to end: kills, stops, a warm-up, and a calm stretch between two censuses."""

import asyncio
import itertools
import signal
from collections import Counter
from random import Random
from time import monotonic
from typing import Any

import httpx

from bench.command import BenchError, remarks
from bench.faults import verdicts
from bench.faults.answers import Outcome
from bench.faults.backups import Backups, holdings_of
from bench.faults.census import Census, settled_metrics, take_census
from bench.faults.flooding import FLOOD_SECONDS, Flood, flood
from bench.faults.gateway import Gateway, configuration
from bench.faults.load import Load, PlannedRequest
from bench.faults.reconciling import reconcile
from bench.faults.stalling import Stall, stall_readers
from bench.faults.upstream import Upstream
from bench.faults.verdicts import BACKLOG_SECONDS, EVERY_PROCESS, Kill
from fastproxy.supervisor.stuck import STUCK_SECONDS

# Shares of the run. In ten minutes, the warm-up is long enough for stalled readers to be dropped.
_KILLING, _STOPPING, _WARMING, _STEADY = 0.3, 0.2, 0.15, 0.35
_SECONDS_PER_KILL = 4.0
_SECONDS_PER_STOP = STUCK_SECONDS + BACKLOG_SECONDS + 4
_SECONDS_PER_FLOOD = 30.0
_SECONDS_PER_BACKUP = 60.0
_SECONDS_PER_PUBLISH = 2.0
# Granian's allocator gives memory back over ten seconds, and only while there is traffic.
_DECAY_SECONDS = 15


class Trial:
    def __init__(self, gateway: Gateway, upstream: Upstream, seed: int) -> None:
        self._gateway = gateway
        self._upstream = upstream
        self._load = Load(gateway.port, upstream, seed)
        self._random = Random(f"kills {seed}")
        self._kills: list[Kill] = []
        self._stalls: list[Stall] = []
        self._floods: list[Flood] = []
        self._backups = Backups(gateway, upstream)
        self._editions = itertools.count(1)
        self._publishes = Counter[str]()
        self._most_queued = 0.0

    async def run(self, seconds: float) -> dict[str, Any]:
        await self._backups.prepare()
        remarks.print(f"{seconds * _KILLING:.0f} s with kills")
        await asyncio.gather(
            self._traffic(seconds * _KILLING, amid_kills=True),
            self._kill_in_turn(seconds * _KILLING),
        )
        remarks.print(f"{seconds * _STOPPING:.0f} s with stops")
        await asyncio.gather(
            self._traffic(seconds * _STOPPING, amid_kills=True),
            self._stop_in_turn(seconds * _STOPPING),
        )
        remarks.print(f"{seconds * _WARMING:.0f} s of warm-up")
        before = await self._without_kills(seconds * _WARMING)
        remarks.print(f"{seconds * _STEADY:.0f} s with every other fault")
        after = await self._without_kills(seconds * _STEADY)
        return await self._findings(before, after)

    async def _without_kills(self, seconds: float) -> Census:
        await self._gateway.publish(configuration(self._upstream.urls, next(self._editions)))
        await settled_metrics(self._gateway)
        readers = await stall_readers(self._gateway, self._load, self._upstream)
        self._stalls += [reader.stall for reader in readers]
        await asyncio.gather(
            self._traffic(seconds, amid_kills=False),
            self._keep_flooding(seconds - _DECAY_SECONDS),
            *(reader.wait_for_drop(seconds - _DECAY_SECONDS) for reader in readers),
        )
        return await take_census(self._gateway, self._load, self._upstream.urls)

    async def _traffic(self, seconds: float, amid_kills: bool) -> None:
        await asyncio.gather(
            self._load.run(seconds),
            self._keep_publishing(seconds, amid_kills),
            self._keep_backing_up(seconds),
        )

    async def _keep_flooding(self, seconds: float) -> None:
        for number in range(max(int(seconds / _SECONDS_PER_FLOOD), 1)):
            await asyncio.sleep(_SECONDS_PER_FLOOD - FLOOD_SECONDS if number else 0)
            self._floods.append(await flood(self._load))

    async def _keep_backing_up(self, seconds: float) -> None:
        began, count = monotonic(), max(int(seconds / _SECONDS_PER_BACKUP), 1)
        for number in range(count):
            await asyncio.sleep(began + (number + 0.5) * seconds / count - monotonic())
            await self._backups.take()

    async def _keep_publishing(self, seconds: float, amid_kills: bool) -> None:
        deadline = monotonic() + seconds - _SECONDS_PER_PUBLISH
        while monotonic() < deadline:
            await asyncio.sleep(_SECONDS_PER_PUBLISH)
            edition = next(self._editions)
            try:
                await self._gateway.publish(configuration(self._upstream.urls, edition))
                queued = (await self._gateway.metrics())["queued_requests"]
            except httpx.TransportError as error:
                if not amid_kills:
                    raise BenchError(f"a publish failed: {error!r}") from None
                self._publishes["cut by a kill"] += 1
                continue
            self._publishes["done"] += 1
            self._most_queued = max(self._most_queued, queued)
            # Only this edition has the alias, so a publish that did nothing fails a request.
            await self._load.ask(PlannedRequest(f"{edition:016x}", model=f"edition-{edition}"))

    async def _kill_in_turn(self, seconds: float) -> None:
        """Kills processes in turn. The supervisor is killed early, as its restart hides leaks."""
        children = [name for name in self._gateway.pids() if name != "supervisor"]
        rounds = max(int(seconds / _SECONDS_PER_KILL / len(children)) - 1, 1)
        victims = [*children, "supervisor", *children * rounds]
        began, interval = monotonic(), seconds / (len(victims) + 1)
        for number, name in enumerate(victims):
            due = began + (number + 0.5 + self._random.random()) * interval
            await asyncio.sleep(due - monotonic())
            killed_at = monotonic()
            await self._gateway.kill(name)
            self._load.hang_up()  # Or a later request would find its idle connection dead.
            self._kills.append(Kill(name, killed_at, monotonic()))

    async def _stop_in_turn(self, seconds: float) -> None:
        """Stops each child until it is replaced, and all at once, which must replace none."""
        first, *others = (name for name in self._gateway.pids() if name != "supervisor")
        victims = itertools.cycle([first, EVERY_PROCESS, *others])
        for name in itertools.islice(victims, max(int(seconds / _SECONDS_PER_STOP), 1)):
            await asyncio.sleep(self._random.random())
            stopped_at = monotonic()
            if name == EVERY_PROCESS:
                await self._gateway.pause(STUCK_SECONDS + 2)
            else:
                await self._gateway.kill(name, signal.SIGSTOP)
            self._load.hang_up()
            self._kills.append(Kill(name, stopped_at, monotonic(), is_stop=True))
            await asyncio.sleep(BACKLOG_SECONDS + 2)

    async def _findings(self, before: Census, after: Census) -> dict[str, Any]:
        exchanges, kills = self._load.exchanges, self._kills
        live, log = await holdings_of(self._gateway), self._gateway.log()
        # Before the restored gateways add to the invoice.
        invoice = reconcile(self._upstream.invoice, live.rows, exchanges)
        remarks.print(f"restoring {len(self._backups.taken)} backups")
        bad_backups: list[str] = []
        for backup in self._backups.taken:
            bad_backups += verdicts.of_backup(await self._backups.restore(backup), live, exchanges)
        children_killed = sum(kill.name not in ("supervisor", EVERY_PROCESS) for kill in kills)
        workers_killed = sum(kill.name.startswith("worker") for kill in kills)
        return {
            "requests": len(exchanges),
            "kinds": Counter(
                f"{each.ask.dialect} {'stream' if each.ask.stream else 'plain'}"
                for each in exchanges
            ),
            "outcomes": Counter(each.outcome.value for each in exchanges),
            "statuses": Counter(str(each.status) for each in exchanges if each.status),
            "cache_hits": sum(each.is_cached for each in exchanges),
            "most_queued": int(self._most_queued),
            "upstream_faults": self._upstream.faults,
            "departures": Counter(e.ask.leaves for e in exchanges if e.outcome is Outcome.LEFT),
            "kills": Counter(kill.name for kill in kills if not kill.is_stop),
            "stops": Counter(kill.name for kill in kills if kill.is_stop),
            "floods": self._floods,
            "backup_seconds": [backup.seconds for backup in self._backups.taken],
            "publishes": self._publishes,
            "rows": len(live.rows),
            "stalls": self._stalls,
            "before": before,
            "after": after,
            "invoice": invoice,
            "broken": [
                *verdicts.of_answers(exchanges, kills),
                *verdicts.of_rows(
                    exchanges, live.rows, live.billed_requests, kills[-1].ended, kills
                ),
                *verdicts.of_leaks(before, after, workers_killed),
                *verdicts.of_invoice(invoice),
                *verdicts.of_end_users(before, after, workers_killed),
                *verdicts.of_stalls(self._stalls),
                *verdicts.of_stops(kills, log),
                *verdicts.of_floods(self._floods),
                *bad_backups,
                *verdicts.of_log(log, children_killed),
            ],
        }
