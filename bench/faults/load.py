"""The clients: a seeded mix of requests at a steady rate, and a record of how each one ended."""

import asyncio
from collections import deque
from dataclasses import dataclass, replace
from random import Random
from time import monotonic

from bench.faults.answers import PATHS, Outcome, classify, request_body, words_for
from bench.faults.gateway import END_USERS, KEYS, MODEL
from bench.faults.upstream import FAULTS, Upstream
from bench.faults.wire import Connection, Reply, request_bytes

RATE = 120
_WAIT_SECONDS = 45
_MOST_OPEN = 1000
_MOST_IDLE = 16


@dataclass(frozen=True)
class PlannedRequest:
    """One request to send, and the faults planned for it."""

    token: str
    dialect: str = "chat"
    stream: bool = False
    model: str = MODEL
    principal: str = "busy"
    faults: tuple[str, ...] = ()
    """What the upstream does to the request's first attempts."""
    leaves: str | None = None
    """How the client disconnects early: `close`, `reset` or `mid-request`."""
    leaves_after: float = 0.0
    key: str | None = None
    """A minted key, in place of the principal's own."""
    end_user: str | None = None


@dataclass(frozen=True)
class Exchange:
    """A request that was sent, and how it ended."""

    ask: PlannedRequest
    outcome: Outcome
    status: int = 200
    id: str | None = None
    is_cached: bool = False
    began: float = 0.0
    ended: float = 0.0
    excerpt: bytes = b""


class Load:
    def __init__(self, port: int, upstream: Upstream, seed: int) -> None:
        self.exchanges: list[Exchange] = []
        self._port = port
        self._upstream = upstream
        self._random = Random(seed)
        self._earlier: deque[PlannedRequest] = deque(maxlen=3 * RATE)
        self._idle: deque[Connection] = deque()

    async def run(self, seconds: float) -> None:
        """Returns once every request has ended and every connection is closed."""
        began, room = monotonic(), asyncio.Semaphore(_MOST_OPEN)
        async with asyncio.TaskGroup() as group:
            for number in range(int(seconds * RATE)):
                await asyncio.sleep(began + number / RATE - monotonic())
                await room.acquire()
                group.create_task(self.ask(self._draw())).add_done_callback(
                    lambda _: room.release()
                )
        self.hang_up()

    def hang_up(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _draw(self) -> PlannedRequest:
        random = self._random
        if len(self._earlier) > RATE and random.random() < 0.2:
            # Requests that met a fault are repeated too, to show that nothing bad was cached.
            ask = replace(self._earlier.popleft(), faults=(), leaves=None)
        else:
            ask = PlannedRequest(
                f"{random.getrandbits(64):016x}",
                random.choices(list(PATHS), (4, 1, 1))[0],
                stream=random.random() < 0.5,
                principal="limited" if random.random() < 0.05 else "busy",
            )
            if ask.principal == "busy" and random.random() < 0.3:
                ask = replace(ask, end_user=random.choice(END_USERS))
            if random.random() < 0.12:
                # A single fault is failed over. Four faults outlast every retry.
                ask = replace(ask, faults=tuple(random.choices(FAULTS, k=random.choice((1, 1, 4)))))
            self._earlier.append(ask)
        if random.random() < (0.2 if ask.faults else 0.05):
            how = random.choice(("close", "reset", "mid-request"))
            ask = replace(ask, leaves=how, leaves_after=random.choice((0.002, 0.03, 0.3)))
        return ask

    async def ask(self, ask: PlannedRequest) -> Exchange:
        if ask.faults:
            self._upstream.scripts[ask.token] = list(ask.faults)
        elif (script := self._upstream.scripts.get(ask.token)) is not None:
            script.clear()
        body = request_body(ask.dialect, ask.model, ask.token, ask.stream, ask.end_user)
        request = request_bytes(PATHS[ask.dialect], ask.key or KEYS[ask.principal], body)
        connection = self._idle.popleft() if self._idle else Connection()
        reply, began, has_left = Reply(), monotonic(), False
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                await connection.send(
                    self._port, request[:-9] if ask.leaves == "mid-request" else request
                )
            async with asyncio.timeout(ask.leaves_after if ask.leaves else _WAIT_SECONDS):
                await connection.receive(reply)
        except OSError as error:
            has_left = bool(ask.leaves) and isinstance(error, TimeoutError)
        if reply.is_complete and not ask.leaves and len(self._idle) < _MOST_IDLE:
            self._idle.append(connection)
        else:
            connection.close(reset=ask.leaves == "reset")
        return self.record(ask, "".join(words_for(ask.token)), reply, began, has_left)

    def record(
        self, ask: PlannedRequest, expected: str, reply: Reply, began: float, has_left: bool
    ) -> Exchange:
        body = bytes(reply.body)
        outcome = classify(ask.dialect, ask.stream, expected, reply.status, body, reply.is_complete)
        exchange = Exchange(
            ask,
            Outcome.LEFT if has_left and outcome is Outcome.CUT else outcome,
            reply.status,
            reply.headers.get("x-request-id"),
            "x-fastproxy-cache" in reply.headers,
            began,
            monotonic(),
            b"" if outcome is Outcome.WHOLE else body[-200:],
        )
        self.exchanges.append(exchange)
        return exchange
