"""Sends requests on a schedule, whether or not earlier ones have been answered.

Times count from when a request was due. A test that waits for answers before it sends again slows
down with the server, and never sees the queue that real users would.
"""

import asyncio
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from bench import chat
from bench.client import ChatClient

NOT_SENT = "not sent: too many open"


@dataclass(frozen=True)
class Plan:
    model: str
    rate: float
    duration: float
    stream_share: float
    prompt_bytes: int
    max_tokens: int
    max_open: int
    timeout: float

    @property
    def requests(self) -> int:
        return max(1, round(self.rate * self.duration))

    def is_streamed(self, index: int) -> bool:
        """Spreads the streams evenly, so that their share is exact."""
        return int((index + 1) * self.stream_share) > int(index * self.stream_share)


@dataclass
class Tally:
    """Times are histograms of microseconds, of the requests that succeeded."""

    succeeded: int = 0
    open: int = 0
    failures: Counter[str] = field(default_factory=Counter)
    first_token: Counter[int] = field(default_factory=Counter)
    event_gap: Counter[int] = field(default_factory=Counter)
    stream_total: Counter[int] = field(default_factory=Counter)
    plain_total: Counter[int] = field(default_factory=Counter)
    send_delay: Counter[int] = field(default_factory=Counter)  # our own lateness, of all requests


def _bucket(seconds: float) -> int:
    """Microseconds to three digits, which bounds the memory of a long run."""
    return int(float(f"{max(0, seconds) * 1e6:.3g}"))


async def run(plan: Plan, client: ChatClient, tally: Tally) -> None:
    start = time.perf_counter()
    async with asyncio.TaskGroup() as requests:
        for index in range(plan.requests):
            due = start + index / plan.rate
            await asyncio.sleep(0)  # even when behind, let answers be read
            # The loop's timers count milliseconds, and can fire early.
            while (wait := due - time.perf_counter()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(max(wait, 0.001))
            if tally.open >= plan.max_open:
                tally.failures[NOT_SENT] += 1
                continue
            tally.open += 1
            requests.create_task(_request(plan, client, tally, plan.is_streamed(index), due))


async def _request(plan: Plan, client: ChatClient, tally: Tally, stream: bool, due: float) -> None:
    body = chat.request_body(
        plan.prompt_bytes,
        model=plan.model,
        stream=stream,
        max_tokens=plan.max_tokens,
        opening=f"Case {secrets.token_hex(6)}. ",  # so that no cache can answer
    )
    tally.send_delay[_bucket(time.perf_counter() - due)] += 1
    try:
        async with asyncio.timeout(plan.timeout):
            failure = await (_streamed if stream else _plain)(client, body, tally, due)
    except TimeoutError:
        failure = "timeout"
    except OSError as error:
        failure = f"network: {error.strerror or error}"
    finally:
        tally.open -= 1
    if failure:
        tally.failures[failure] += 1
    else:
        tally.succeeded += 1


def _status_failure(status: int) -> str | None:
    return None if 200 <= status < 300 else f"status {status}"


async def _plain(client: ChatClient, body: bytes, tally: Tally, due: float) -> str | None:
    answer = bytearray()
    status = await client.post(body, answer.extend)
    if failure := _status_failure(status) or chat.plain_failure(answer):
        return failure
    tally.plain_total[_bucket(time.perf_counter() - due)] += 1
    return None


async def _streamed(client: ChatClient, body: bytes, tally: Tally, due: float) -> str | None:
    judge = chat.StreamJudge()
    arrivals: list[float] = []

    def on_body(data: bytes) -> None:
        judge.feed(data)
        arrivals.extend([time.perf_counter()] * (judge.outputs - len(arrivals)))

    status = await client.post(body, on_body)
    if failure := _status_failure(status) or judge.failure:
        return failure
    tally.stream_total[_bucket(time.perf_counter() - due)] += 1
    tally.first_token.update(_bucket(first - due) for first in arrivals[:1])
    tally.event_gap.update(_bucket(later - earlier) for earlier, later in pairwise(arrivals))
    return None
