"""An open-loop client: each request is sent at its time, however many are still open."""

import asyncio
import gc
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import orjson

from bench import chat
from bench.client import ChatClient
from bench.fleet.clock import Clock
from bench.fleet.figures import Served
from bench.fleet.traces import Request
from bench.fleet.wire import Note

_ANSWER_SECONDS = 3600
_LEAST_REAL_ANSWER_SECONDS = 60
_STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


@dataclass
class Replayed:
    """Times are simulated seconds. The keys are places in the list of requests."""

    served: dict[int, Served] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)
    lags: list[float] = field(default_factory=list)
    """How long after its time each request was sent. Its figures count from the sending."""
    transits: list[float] = field(default_factory=list)
    """The part of each first token's time that passed outside the engine that made it."""


class _Failure(Exception):
    pass


async def replay(
    requests: Sequence[Request],
    urls: Sequence[str],
    clock: Clock,
    seed: int = 1,
    key: str | None = None,
) -> Replayed:
    """Each request goes to one of `urls` at random. Their times count from this call."""
    clients, chance = [ChatClient(url, key) for url in urls], random.Random(seed)
    replayed = Replayed()

    async def send(number: int, client: ChatClient, body: bytes, due: float) -> None:
        replayed.lags.append(clock.now() - due)
        try:
            served, transit = await _ask(client, body, requests[number].streams, clock)
        except _Failure as failure:
            replayed.failures[number] = str(failure)
        else:
            replayed.served[number] = served
            replayed.transits.append(transit)

    gc.disable()  # A full collection would stop every engine for many steps.
    try:
        async with asyncio.TaskGroup() as tasks:
            start = clock.now()
            # A trace's requests come in bursts, whose bodies are made before the first is due.
            for seconds, burst in groupby(enumerate(requests), lambda each: each[1].seconds):
                bodies, due = {}, start + seconds
                for number, request in burst:
                    await asyncio.sleep(0)  # What is due already goes first.
                    bodies[number] = body_of(request)
                if due > clock.now():
                    await clock.sleep_until(due)
                for number, body in bodies.items():
                    tasks.create_task(send(number, chance.choice(clients), body, due))
    finally:
        gc.enable()
        for client in clients:
            client.close()
    return replayed


def body_of(request: Request) -> bytes:
    call = {"model": chat.MODEL, "messages": request.messages()}
    options = _STREAMED if request.streams else {}
    return orjson.dumps({**call, "max_tokens": request.output_tokens, **options})


async def _ask(
    client: ChatClient, body: bytes, streams: bool, clock: Clock
) -> tuple[Served, float]:
    answer, sent, seen = bytearray(), clock.now(), 0.0

    def on_body(data: bytes) -> None:
        nonlocal seen
        answer.extend(data)
        if not seen and Note.find(answer):
            seen = clock.now()

    try:
        async with asyncio.timeout(max(_ANSWER_SECONDS / clock.speed, _LEAST_REAL_ANSWER_SECONDS)):
            status = await client.post(body, on_body)
    except TimeoutError:
        raise _Failure("no answer in time") from None
    except OSError as error:
        raise _Failure(f"no whole answer: {error}") from None
    whole = clock.now() - sent
    if status != 200:
        raise _Failure(f"status {status}: {answer[:200].decode(errors='replace')}")
    note = Note.find(answer)
    try:
        usage = _usage(answer, streams)
        tokens = usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]
    except (ValueError, LookupError, TypeError):
        note = None
    if note is None:
        raise _Failure(f"a broken answer, which ends: {answer[-200:].decode(errors='replace')}")
    first_token = (seen if streams else note.first_token) - sent
    transit = first_token - (note.first_token - note.arrived)
    return Served(first_token, whole, *tokens, note.engine), transit


def _usage(answer: bytearray, streams: bool) -> Any:
    if streams:
        *_, last, done = (line for line in answer.splitlines() if line.startswith(b"data:"))
        if b"[DONE]" not in done:
            raise ValueError("the stream has no end")
        answer = last.removeprefix(b"data:")
    return orjson.loads(answer)["usage"]
