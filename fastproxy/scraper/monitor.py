"""Watching one server. Each has tasks of its own, so a slow one delays no other."""

import asyncio
import logging
import math
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from xxhash import xxh3_64_intdigest

from fastproxy.routing.catalog import server_label
from fastproxy.scraper.detection import Detection, Outcome
from fastproxy.scraper.metrics import is_foreign_metrics, read_cache_metrics, read_metrics
from fastproxy.scraper.windows import read_tgi_window, read_windows, window_of
from fastproxy.services.snapshot.providers import Address
from fastproxy.state.cells import BackendCells, EngineState
from fastproxy.state.engines import EngineCells
from fastproxy.upstream.errors import NoCredentials, NoRoom, Unreachable, UpstreamError
from fastproxy.upstream.pool import ConnectionPool

log = logging.getLogger(__name__)

QUIET_PROBE_SECONDS = 300
FRESH_FOR_INTERVALS = 3
_NEW_ENDPOINT_PROBE_SECONDS = 0.5
_TIMEOUT_SECONDS = 5
_MAX_PAGE_BYTES = 16 * 2**20
_NO_ANSWER = 599
_NOT_ASKED = 598


@dataclass(frozen=True)
class Intervals:
    scrape: float
    health: float


class Monitor:
    """The probes and readings of a provider or of one endpoint, while it keeps its address."""

    def __init__(
        self,
        server: str,
        address: Address,
        endpoint_address: str | None,
        engine: EngineCells,
        intervals: Intervals,
    ) -> None:
        self.address = address
        self.engine = engine
        self.has_passed: bool | None = None
        """Whether it has ever passed a probe. None until the first has ended."""
        self._name = server_label(server)
        self._endpoint_address = endpoint_address
        self._cells = cells = engine.server
        self._was_unreachable = self._shows_restarts = False
        self._intervals = intervals
        self._pool = ConnectionPool(address.route_to(endpoint_address))
        self._backends: list[tuple[str, BackendCells]] = []
        self._windows: dict[str, int] = {}
        self._windows_due = 0.0
        self._engine: str | None = None
        if cells.note_address(xxh3_64_intdigest(address.provider.base_url.encode()) >> 1):
            engine.forget()
        # The board remembers an engine across a restart of the scraper.
        was_engine = cells.engine_state() is EngineState.ACTIVE
        self._detection = Detection(monotonic(), intervals.scrape, was_engine)
        self._ask_sooner = asyncio.Event()
        self._first_asked = asyncio.Event()
        self._tasks = [
            asyncio.create_task(self._keep_asking()),
            asyncio.create_task(self._keep_probing()),
        ]

    def raise_if_failed(self) -> None:
        for task in self._tasks:
            if task.done():
                task.result()

    def update(self, address: Address, backends: list[tuple[str, BackendCells]]) -> None:
        """`backends` pairs each upstream model name with its cells."""
        if address.route != self.address.route:
            self._pool.retire()
            self._pool = ConnectionPool(address.route_to(self._endpoint_address))
        self.address, self._backends = address, backends
        if any(model not in self._windows for model, _ in backends):
            self._windows_due = 0.0
        self._post_windows()

    def follow_name_soon(self) -> None:
        self._pool.follow_name_soon()

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._pool.retire()

    async def _keep_asking(self) -> None:
        detection = self._detection
        while True:
            self._ask_sooner.clear()
            if (pause := detection.next_ask - monotonic()) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if pause == math.inf else pause):
                        await self._ask_sooner.wait()
                continue
            at = monotonic()
            detection.asked(await self._ask(), at)
            self._cells.note_engine_state(detection.state)
            self.engine.post_status(monotonic())
            self._first_asked.set()

    async def _ask(self) -> Outcome:
        own_before = self._cells.known_requests()
        status, page = await self._get(self.address.beside_api("/metrics"))
        if status in (307, 308):  # Older vLLM.
            status, page = await self._get(self.address.beside_api("/metrics/"))
        reading = read_metrics(page) if status == 200 else None
        if reading is None:
            is_answer = status == 404 or (status == 200 and is_foreign_metrics(page))
            return Outcome.NOT_AN_ENGINE if is_answer else Outcome.NO_ANSWER
        # A request of ours that began or ended meanwhile must not pass for somebody else's.
        own = max(own_before, self._cells.known_requests())
        fresh_for = FRESH_FOR_INTERVALS * self._intervals.scrape
        self._cells.note_reading(reading.running, reading.waiting, own, monotonic(), fresh_for)
        cache = read_cache_metrics(page)
        self._shows_restarts = bool(cache.started_at or cache.tokens_read)
        if self.engine.cache.note_metrics(cache.tokens, cache.started_at, cache.tokens_read):
            self._note_restart()
        if self._engine != reading.engine:
            log.info("provider %s is a %s engine", self._name, reading.engine)
            self._engine, self._windows_due = reading.engine, 0.0
        return Outcome.READING

    def _note_restart(self) -> None:
        log.info("provider %s has restarted, so its prefix cache is empty", self._name)
        self.engine.cache.empty()

    async def _keep_probing(self) -> None:
        await self._first_asked.wait()  # The kind of engine decides which page to probe.
        probed_at, passed = -math.inf, True
        while True:
            now = monotonic()
            is_watched = self._is_engine or not passed or self._cells.ejection_left(now)
            if is_watched or now >= probed_at + QUIET_PROBE_SECONDS:
                probed_at, passed = now, await self._probe(passed)
            pause = self._intervals.health
            if self._endpoint_address is not None and not self.has_passed:
                pause = min(pause, _NEW_ENDPOINT_PROBE_SECONDS)
            await asyncio.sleep(max(now + pause - monotonic(), 0))

    async def _probe(self, passed_before: bool) -> bool:
        status = 404
        if self._is_engine:
            # SGLang's /health generates a token, which can take 20 s.
            page = "/ready" if self._engine == "sglang" else "/health"
            status, _ = await self._get(self.address.beside_api(page))
        has_health_page = not 300 <= status < 500
        if not has_health_page or (status < 500 and monotonic() >= self._windows_due):
            listing_status = await self._list_models()
            status = status if has_health_page else listing_status
        if status == _NOT_ASKED:  # A lack of descriptors or credentials says nothing of it.
            return passed_before
        # Any answer short of a 5xx shows a server that is up. A refused key is not its health.
        passed, now = status < 500 or status == 501, monotonic()
        lasts = FRESH_FOR_INTERVALS * self._intervals.health + 2 * _TIMEOUT_SECONDS
        self._cells.note_probe(0.0 if passed else now + lasts)
        self.has_passed = passed or bool(self.has_passed)
        if passed and self._was_unreachable and self._is_engine and not self._shows_restarts:
            self._note_restart()
        self._was_unreachable = self._was_unreachable and not passed
        if passed != passed_before:
            log.warning(
                "provider %s %s its health probe", self._name, "passes" if passed else "fails"
            )
            self._windows_due = 0.0  # It may come back with another window.
        self._detection.probed(passed, now)
        self._ask_sooner.set()
        return passed

    @property
    def _is_engine(self) -> bool:
        is_own = self.address.provider.local or self._endpoint_address is not None
        return is_own or self._detection.state is EngineState.ACTIVE

    async def _list_models(self) -> int:
        status, listing = await self._get(self.address.target("/models"))
        if status < 500:
            self._windows_due = monotonic() + QUIET_PROBE_SECONDS
            self._windows = read_windows(listing)
            if self._engine == "tgi":
                _, info = await self._get(self.address.beside_api("/info"))
                self._windows = {"": read_tgi_window(info)}
            self._post_windows()
        return status

    def _post_windows(self) -> None:
        for upstream_model, cells in self._backends:
            if window := window_of(self._windows, upstream_model):
                cells.note_window(window)

    async def _get(self, target: str) -> tuple[int, bytes]:
        address = self.address
        headers = {**address.api.probe_headers, **address.headers_with(address.keys[0][0])}
        head = self._pool.head("GET", target, headers) + b"\r\n"
        try:
            head = await address.signed(head)
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                status, _, body = await self._pool.fetch(
                    head, b"", _MAX_PAGE_BYTES, _TIMEOUT_SECONDS
                )
        except (NoRoom, NoCredentials):
            return _NOT_ASKED, b""
        except (UpstreamError, TimeoutError) as error:
            self._was_unreachable |= isinstance(error, Unreachable) and bool(self.has_passed)
            return _NO_ANSWER, b""
        return status, body
