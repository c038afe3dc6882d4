"""Paced streams from the mock, read to the end and checked. wrk can't see inside a stream."""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import orjson

from bench import chat, mock
from bench.client import ChatClient, OnBody
from bench.command import BenchError

# Opened over this time, streams fall evenly across the interval between two events.
_OPENING_SECONDS = 0.2
_SPARE_SECONDS = 0.3
_WAIT_SECONDS = 30

_EVENT_NAME = re.compile(rb"^event: (\S+)", re.MULTILINE)
# The names of the event that carries a token, and of the last one.
_EVENT_NAMES = {
    "messages": (b"content_block_delta", b"message_stop"),
    "responses": (b"response.output_text.delta", b"response.completed"),
}


def _request_body(dialect: str, model: str, tokens: int) -> bytes:
    body = chat.request_body(1024, model=model, stream=True, max_tokens=tokens)
    if dialect == "chat":
        return body
    system, *turns = orjson.loads(body)["messages"]
    if dialect == "messages":
        fields = {"system": system["content"], "messages": turns, "max_tokens": tokens}
    else:
        fields = {"instructions": system["content"], "input": turns, "max_output_tokens": tokens}
        fields["store"] = False
    return orjson.dumps({"model": model, "stream": True} | fields)


class Stream:
    """Only collects while it runs: parsing would take time from the mock, on the same core."""

    def __init__(self, seconds: float, dialect: str = "chat", model: str = chat.MODEL) -> None:
        self.received = bytearray()
        self.on_body: OnBody = self.received.extend
        self._dialect = dialect
        self._model = model
        self._seconds = seconds
        self._tokens = round(seconds * mock.EVENTS_PER_SECOND)
        self._status = 0
        self._network_failure: str | None = None

    async def read(self, client: ChatClient) -> None:
        body = _request_body(self._dialect, self._model, self._tokens)
        try:
            async with asyncio.timeout(self._seconds + _WAIT_SECONDS):
                self._status = await client.post(body, self.on_body)
        except OSError as error:
            self._network_failure = str(error) or "timeout"

    def failure(self) -> str | None:
        if self._status != 200:
            return self._network_failure or f"status {self._status}"
        if self._dialect != "chat":
            token, last = _EVENT_NAMES[self._dialect]
            names = _EVENT_NAME.findall(self.received)
            is_whole = names.count(token) == self._tokens and names[-1:] == [last]
            return None if is_whole else "short stream"
        judge = chat.StreamJudge()
        judge.feed(bytes(self.received))
        is_whole = judge.outputs == self._tokens and judge.saw_done
        return judge.failure or (None if is_whole else "short stream")


@dataclass(frozen=True)
class Window:
    """The part of a round that was measured."""

    count: int  # events, or whole requests
    seconds: float
    cpu_seconds: float


async def start_all(client: ChatClient, streams: Sequence[Stream]) -> list[asyncio.Task[None]]:
    async def read(stream: Stream, delay: float) -> None:
        await asyncio.sleep(delay)
        await stream.read(client)

    # Beforehand, because a connection that meets a full listen queue is a second late.
    for _ in streams:
        await client.connect()
    return [
        asyncio.create_task(read(stream, _OPENING_SECONDS * index / len(streams)))
        for index, stream in enumerate(streams)
    ]


def check_all(streams: Sequence[Stream]) -> None:
    if failures := [failure for stream in streams if (failure := stream.failure())]:
        counts = f"{len(failures)} of {len(streams)}"
        raise BenchError(f"{counts} streams failed, the first: {failures[0]}")


async def measure_whole(
    client: ChatClient, count: int, seconds: float, cpu_seconds: Callable[[], float]
) -> Window:
    """Measure whole requests, from connecting to the last event."""
    loop = asyncio.get_running_loop()
    streams = [Stream(seconds) for _ in range(count)]
    began_at, cpu_before = loop.time(), cpu_seconds()
    await asyncio.gather(*await start_all(client, streams))
    window = Window(count, loop.time() - began_at, cpu_seconds() - cpu_before)
    check_all(streams)
    return window


async def measure(
    client: ChatClient,
    count: int,
    seconds: float,
    cpu_seconds: Callable[[], float],
    dialect: str = "chat",
    model: str = chat.MODEL,
) -> Window:
    """Measure from when the last stream has begun until the first ends: events, not set-up."""
    loop = asyncio.get_running_loop()
    length = seconds + _OPENING_SECONDS + _SPARE_SECONDS
    streams = [Stream(length, dialect, model) for _ in range(count)]

    def mark() -> tuple[float, float, list[int]]:
        return loop.time(), cpu_seconds(), [len(stream.received) for stream in streams]

    reads = await start_all(client, streams)
    ended: set[asyncio.Task[None]] = set()
    while not ended and not all(stream.received for stream in streams):
        ended, _ = await asyncio.wait(reads, timeout=0.05, return_when=asyncio.FIRST_COMPLETED)
    began_at, cpu_before, starts = mark()
    await asyncio.wait(reads, return_when=asyncio.FIRST_COMPLETED)
    ended_at, cpu_after, ends = mark()
    await asyncio.gather(*reads)

    check_all(streams)
    events = sum(
        stream.received.count(b"\n\n", start, end)
        for stream, start, end in zip(streams, starts, ends, strict=True)
    )
    if ended or not events:
        raise BenchError(f"the {count} streams were never all open at once; is the machine busy?")
    return Window(events, ended_at - began_at, cpu_after - cpu_before)
