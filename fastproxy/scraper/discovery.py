"""One provider's endpoints as they come and go."""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic

from fastproxy.routing.catalog import server_name
from fastproxy.scraper.lookups import LookupFailed, find_endpoints
from fastproxy.scraper.monitor import Intervals, Monitor
from fastproxy.services.snapshot.providers import Address
from fastproxy.state.endpoints import Listing
from fastproxy.state.engines import EngineCells

log = logging.getLogger(__name__)

SLOW_START_SECONDS = 10.0
_FIRST_PROBES_SECONDS = 1.5
"""How long the first list waits for slow probes, so that the fleet begins to serve together."""
_LEAVING_SECONDS = 1.0
"""Until every worker has dropped an endpoint, it may still get a request."""


class Discovery:
    def __init__(
        self,
        name: str,
        address: Address,
        before: Listing | None,
        claim: Callable[[str], EngineCells],
        intervals: Intervals,
    ) -> None:
        """`before` is what the board lists, if the scraper has been restarted."""
        self.address = address
        self.limit = 0
        self.monitors: dict[str, Monitor] = {}
        self._name = name
        self._claim = claim
        self._intervals = intervals
        self._serving = dict.fromkeys(before.serving if before else (), 0.0)
        """When each one's slow start ends."""
        self._leaving = {
            each: (claim(server_name(name, each)), 0.0)
            for each in (before.leaving if before else ())
        }
        self._error: str | None = None
        self._is_listed = before is not None
        self._looked_at = 0.0
        self._found: set[str] = set()
        self._take(list(self._serving))
        self._task = asyncio.create_task(self._keep_looking())

    def listing(self, now: float) -> Listing | None:
        """Moves endpoints on. None until the first look-up and its probes are over."""
        if not self._is_listed:
            is_probing = any(each.has_passed is None for each in self.monitors.values())
            if not self._looked_at or (
                is_probing and now < self._looked_at + _FIRST_PROBES_SECONDS
            ):
                return None
            self._is_listed = True
        self._admit(now)
        self._leaving = {
            address: (engine, until)
            for address, (engine, until) in self._leaving.items()
            if now < until or any(engine.server.inflight)
        }
        pending = self.monitors.keys() - self._serving.keys()
        return Listing(sorted(self._serving), sorted(pending), sorted(self._leaving), self._error)

    def take_over_from(self, former: "Discovery") -> None:
        """The provider looks elsewhere now, and its old endpoints still have open requests."""
        until = monotonic() + _LEAVING_SECONDS
        self._leaving |= former._leaving
        self._leaving |= {each: (former.monitors[each].engine, until) for each in former._serving}

    def raise_if_failed(self) -> None:
        if self._task.done():
            self._task.result()

    def stop(self) -> None:
        self._task.cancel()
        for monitor in self.monitors.values():
            monitor.stop()

    async def _keep_looking(self) -> None:
        while True:
            error = None
            try:
                self._take(await find_endpoints(self.address.provider, self.limit))
            except LookupFailed as failure:
                error = str(failure)
            if error is not None and error != self._error:
                kept = len(self.monitors)
                log.warning("provider %s keeps its %d endpoints: %s", self._name, kept, error)
            self._error, self._looked_at = error, self._looked_at or monotonic()
            looked_at = monotonic()
            # In steps, since a publish may shorten the interval.
            while (left := looked_at + self._interval() - monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(min(left, 1))

    def _interval(self) -> float:
        assert self.address.provider.discover is not None
        return self.address.provider.discover.interval_seconds

    def _take(self, found: list[str]) -> None:
        self._found = set(found)
        for address in found:
            if address not in self.monitors:
                server = server_name(self._name, address)
                engine = self._claim(server)
                self.monitors[address] = Monitor(
                    server, self.address, address, engine, self._intervals
                )

    def _admit(self, now: float) -> None:
        settled = [
            self.monitors[address].engine.server
            for address, until in self._serving.items()
            if now >= until
        ]
        usual_load = min((each.load() for each in settled if not each.is_unhealthy()), default=0)
        for address in self._found.difference(self._serving):
            if self.monitors[address].has_passed:
                log.info("provider %s gains the endpoint %s", self._name, address)
                self._serving[address] = now + SLOW_START_SECONDS if settled else now
                self._leaving.pop(address, None)
        self._drop_unlisted(now)
        for address, until in self._serving.items():
            share = max(until - now, 0) / SLOW_START_SECONDS
            self.monitors[address].engine.server.note_slow_start(round(usual_load * share))

    def _drop_unlisted(self, now: float) -> None:
        """When all are replaced at once, the old ones serve until a new one has passed a probe."""
        is_replaced = not self._found.isdisjoint(self._serving)
        for address in self.monitors.keys() - self._found:
            if is_replaced or address not in self._serving:
                monitor = self.monitors.pop(address)
                monitor.stop()
                monitor.engine.server.note_slow_start(0)
                if self._serving.pop(address, None) is not None:
                    log.info("provider %s loses the endpoint %s", self._name, address)
                    self._leaving[address] = monitor.engine, now + _LEAVING_SECONDS
