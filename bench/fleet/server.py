"""Simulated engines, each served over HTTP on a loopback port of its own.

To leave the CPU to the gateway, a stream has its first token when the model makes it, and nothing
more until its end.
"""

import asyncio
import contextlib
import math
import random
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import cast

import httptools
import msgspec

from bench import chat
from bench.fleet import wire
from bench.fleet.clock import Clock
from bench.fleet.engine import CACHE_TOKENS, Engine, Job

_CHAT_PATH = chat.PATH.encode()


@dataclass(frozen=True)
class Stalls:
    """A share of the requests that are held before the engine begins on them."""

    share: float = 0
    seconds: float = 0
    seed: int = 1


NO_STALLS = Stalls()


class EngineServer:
    def __init__(
        self, number: int, clock: Clock, slowdown: float, cache_tokens: int, stalls: Stalls
    ) -> None:
        self.number = number
        self.clock = clock
        self.model = Engine(slowdown, cache_tokens)
        self.stalls = stalls
        """Its share and seconds may be changed at any time."""
        self.port = 0
        self.received = self.cancelled = 0
        self.lags: list[float] = []
        """How long after its time each first token and each end was written."""
        self.connections: set[_Connection] = set()
        self.running_tokens = 0
        self.hides_kv_usage = False
        self._chance = random.Random(f"{stalls.seed} {number}")
        self._stalled: set[Job] = set()
        self._listener: asyncio.Server | None = None
        self._wakes_at = math.inf

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def slowdown(self) -> float:
        return self.model.slowdown

    @slowdown.setter
    def slowdown(self, slowdown: float) -> None:
        self._wake()
        self.model.slowdown = slowdown

    async def start(self) -> None:
        """After a stop, it comes back on the same port with an empty cache."""
        if self._listener is None:
            self.model = Engine(self.model.slowdown, self.model.cache_tokens)
            self._listener = await asyncio.get_running_loop().create_server(
                lambda: _Connection(self), "127.0.0.1", self.port, backlog=4096
            )
            self.port = self._listener.sockets[0].getsockname()[1]

    def stop(self) -> None:
        """As in a crash, open requests are cut off."""
        if self._listener is not None:
            self._listener.close()
            self._listener = None
        for connection in list(self.connections):
            connection.abort()

    def submit(self, job: Job, now: float) -> None:
        self.received += 1
        if self._chance.random() < self.stalls.share:
            self._stalled.add(job)
            self.clock.call_at(now + self.stalls.seconds, lambda: self._release(job))
        else:
            self.model.submit(job, now)
            self._set_alarm()

    def cancel(self, job: Job) -> None:
        self.cancelled += 1
        self._stalled.discard(job)
        self.model.cancel(job, self.clock.now())
        self._set_alarm()

    def metrics(self) -> bytes:
        running_tokens = None if self.hides_kv_usage else self.running_tokens
        return wire.metrics(self.model, len(self._stalled), running_tokens)

    def _release(self, job: Job) -> None:
        if job in self._stalled:
            self._stalled.remove(job)
            self.model.submit(job, self.clock.now())
            self._set_alarm()

    def _wake(self) -> None:
        self.model.advance(self.clock.now())
        self._set_alarm()

    def _set_alarm(self) -> None:
        # An alarm that is no longer needed is left to ring, and finds nothing to do.
        if self._wakes_at != self.model.due < math.inf:
            self._wakes_at = self.model.due
            self.clock.call_at(self._wakes_at, self._wake)


class _Answer:
    """One request's job, and the writing of what comes of it."""

    def __init__(self, engine: EngineServer, transport: asyncio.Transport, call: wire.Call) -> None:
        self._engine, self._transport = engine, transport
        self._streams, self._wants_usage = call.stream, call.wants_usage
        self._job: Job | None = Job(*call.prompt(), call.output_tokens, self._begin, self._finish)
        self._running_tokens = 0
        self._arrived = engine.clock.now()
        if self._streams:
            transport.write(wire.STREAM_HEAD)
        engine.submit(self._job, self._arrived)

    def cancel(self) -> None:
        if self._job is not None:
            self._engine.cancel(self._job)
            self._let_go()

    def _begin(self, due: float) -> None:
        assert self._job is not None
        self._note = wire.Note(self._engine.number, self._arrived, due)
        self._running_tokens = self._job.prompt_tokens
        self._engine.running_tokens += self._running_tokens
        if self._streams:
            self._write(wire.first_event(self._note), due)

    def _finish(self, due: float) -> None:
        assert self._job is not None
        if self._streams:
            self._write(wire.last_events(self._job, self._wants_usage), due)
        else:
            self._write(wire.completion(self._job, self._note), due)
        self._let_go()

    def _let_go(self) -> None:
        self._engine.running_tokens -= self._running_tokens
        self._job, self._running_tokens = None, 0

    def _write(self, data: bytes, due: float) -> None:
        if not self._transport.is_closing():
            self._engine.lags.append(self._engine.clock.now() - due)
            self._transport.write(data)


class _Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, engine: EngineServer) -> None:
        self._engine = engine
        self._parser = httptools.HttpRequestParser(self)
        self._path = b""
        self._body: list[bytes] = []
        self._answer: _Answer | None = None

    def abort(self) -> None:
        self._transport.abort()
        self.connection_lost(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._engine.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._engine.connections.discard(self)
        if self._answer is not None:
            self._answer.cancel()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise  # A fault of ours must not pass for the gateway's.
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._transport.close()

    def on_url(self, url: bytes) -> None:
        self._path += url

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        path, body = self._path, b"".join(self._body)
        self._path, self._body = b"", []
        if path == _CHAT_PATH:
            try:
                self._answer = _Answer(self._engine, self._transport, wire.read_call(body))
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                self._transport.write(wire.error(HTTPStatus.BAD_REQUEST, str(error)))
        elif path == b"/metrics":
            self._transport.write(self._engine.metrics())
        else:
            self._transport.write(wire.PAGES.get(path) or wire.error(HTTPStatus.NOT_FOUND))


@dataclass(frozen=True)
class Fleet:
    clock: Clock
    engines: list[EngineServer]

    @property
    def urls(self) -> list[str]:
        return [engine.url for engine in self.engines]


@contextlib.asynccontextmanager
async def serving_fleet(
    slowdowns: Sequence[float],
    speed: float,
    stalls: Stalls = NO_STALLS,
    cache_tokens: int = CACHE_TOKENS,
    hides_kv_usage: bool = False,
) -> AsyncIterator[Fleet]:
    """One engine for each slowdown, on the running loop."""
    with contextlib.ExitStack() as stack:
        fleet = Fleet(stack.enter_context(contextlib.closing(Clock(speed))), [])
        for number, slowdown in enumerate(slowdowns):
            engine = EngineServer(number, fleet.clock, slowdown, cache_tokens, stalls)
            engine.hides_kv_usage = hides_kv_usage
            stack.callback(engine.stop)
            await engine.start()
            fleet.engines.append(engine)
        yield fleet
