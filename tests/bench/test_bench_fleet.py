import asyncio
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import httpx
import orjson
import pytest
import uvloop

from bench import chat
from bench.command import BenchError
from bench.fleet import chart, gateways, runs
from bench.fleet.__main__ import main
from bench.fleet.engine import Engine, Job
from bench.fleet.figures import Figures
from bench.fleet.replay import body_of, replay
from bench.fleet.server import Stalls, serving_fleet
from bench.fleet.traces import Request, read_trace
from fastproxy.scraper.metrics import Reading, read_metrics
from tests import needs

FAST = 1000
NEVER_ENDS = Request(0, 1024, 10**9, [1, 2])


@dataclass
class Work:
    arrives: float
    blocks: list[object]
    prompt_tokens: int
    output_tokens: int
    cancelled_at: float = math.inf


def on_the_model(works: list[Work], **settings: float) -> list[list[float]]:
    """For each: when its first token came and its cached tokens, then when it ended."""
    engine, seen, events = Engine(**settings), [[] for _ in works], []

    def first_token(number: int, at: float) -> None:
        seen[number] += at, jobs[number].cached_tokens

    jobs = [
        Job(w.blocks, w.prompt_tokens, w.output_tokens, partial(first_token, n), seen[n].append)
        for n, w in enumerate(works)
    ]
    for work, job in zip(works, jobs, strict=True):
        events.append((work.arrives, partial(engine.submit, job)))
        if work.cancelled_at < math.inf:
            events.append((work.cancelled_at, partial(engine.cancel, job)))
    for at, event in sorted(events, key=lambda each: each[0]):
        event(at)
    while engine.due < math.inf:
        engine.advance(engine.due)
    return seen


def step_by_step(works: list[Work], slowdown: float, cache_tokens: int) -> list[list[float]]:
    """The same engine, with no steps taken together."""
    seen, coming = [[] for _ in works], list(range(len(works)))
    now, waiting, cache, unread, cached, made = 0.0, [], [], {}, {}, {}
    while True:
        made = {n: tokens for n, tokens in made.items() if works[n].cancelled_at > now}
        while coming and works[coming[0]].arrives <= now:
            waiting.append(coming.pop(0))
        waiting = [n for n in waiting if works[n].cancelled_at > now]
        if not (waiting or made):
            if not coming:
                return seen
            now = works[coming[0]].arrives
            continue
        room, running_tokens = 8192, sum(works[n].prompt_tokens for n in made)
        while room and waiting:
            work = works[n := waiting[0]]
            if n not in unread:
                whole, hits = work.blocks[: work.prompt_tokens // 512], 0
                while hits < len(whole) and whole[hits] in cache:
                    hits += 1
                cache = (whole + [b for b in cache if b not in whole])[: cache_tokens // 512]
                cached[n] = min(hits * 512, work.prompt_tokens - 1)
                unread[n] = work.prompt_tokens - cached[n]
            read = min(room, unread[n])
            room, unread[n] = room - read, unread[n] - read
            if not unread[n]:
                made[waiting.pop(0)] = 0
        now += slowdown * (0.012 + (8192 - room) / 20_480 + running_tokens * 40e-9)
        for n in [n for n in made if works[n].cancelled_at > now]:
            made[n] += 1
            if made[n] == 1:
                seen[n] += now, cached[n]
            if made[n] == works[n].output_tokens:
                seen[n].append(now)
                del made[n]


def test_a_request_alone_takes_its_prefill_and_a_step_for_each_token() -> None:
    [seen] = on_the_model([Work(1, list(range(20)), 10_240, 11)])
    first_token = 1 + 2 * 0.012 + 0.5
    assert seen == pytest.approx([first_token, 0, first_token + 10 * (0.012 + 0.0004096)])


def test_a_cached_prefix_is_not_read_again_even_by_a_slow_engine() -> None:
    works = [Work(0, [1, 2, 3], 1100, 1), Work(5, [1, 2, 4, 5, 6, 7], 3072, 1)]
    assert on_the_model(works, slowdown=2)[1] == pytest.approx([5.224, 1024, 5.224])


def test_a_prefill_waits_for_the_step_under_way_and_holds_up_running_requests() -> None:
    running, late = on_the_model([Work(0, [1, 2], 1024, 4), Work(0.07, [3, 4, 5, 6], 2048, 1)])
    step = 0.012 + 1024 * 40e-9
    assert late == pytest.approx([0.062 + 2 * step + 0.1, 0, 0.062 + 2 * step + 0.1])
    assert running == pytest.approx([0.062, 0, 0.062 + 3 * step + 0.1])


def test_the_end_of_a_prompt_is_evicted_first() -> None:
    works = [Work(0, [1, 2, 3], 1536, 1), Work(1, [4, 5], 1024, 1), Work(2, [1, 2, 3], 1536, 1)]
    assert on_the_model(works, cache_tokens=2048)[2][1] == 1024


@pytest.mark.parametrize("seed", range(12))
def test_the_model_agrees_with_one_that_takes_every_step(seed: int) -> None:
    chance, works, now = random.Random(seed), [], 0.0
    for number in range(120):
        now += chance.expovariate(1 + seed % 4)
        tokens, document, shared = (
            chance.randint(1, 20_000),
            chance.randrange(6),
            chance.randrange(40),
        )
        blocks = [(document if at < shared else -number - 1, at) for at in range(40)]
        cancelled_at = now + chance.expovariate(1) if chance.random() < 0.2 else math.inf
        works.append(Work(now, blocks, tokens, chance.randint(1, 150), cancelled_at))
    settings = {"slowdown": 1 + seed % 3 / 2, "cache_tokens": 60_000}
    expected = [pytest.approx(each) for each in step_by_step(works, **settings)]
    assert on_the_model(works, **settings) == expected


def line(timestamp: float, tokens: int, ids: list[int], output: int = 5) -> bytes:
    fields = {"timestamp": timestamp, "input_length": tokens, "output_length": output}
    return orjson.dumps(fields | {"hash_ids": ids}) + b"\n"


def trace_of(folder: Path, content: bytes) -> Path:
    (path := folder / "trace.jsonl").write_bytes(content)
    return path


def test_a_trace_is_sorted_and_starts_at_zero(tmp_path: Path) -> None:
    content = b"\xef\xbb\xbf" + line(3500, 10, [7], output=0) + b"\r\n" + line(1000, 600, [1, 2])
    assert read_trace(trace_of(tmp_path, content)) == [
        Request(0, 600, 5, [1, 2]),
        Request(2.5, 10, 1, [7]),
    ]


def test_a_next_turn_repeats_the_opening_and_the_text_of_its_blocks(tmp_path: Path) -> None:
    content = line(0, 1300, [1, 2, 3]) + line(1, 2300, [1, 2, 4, 5, 6])
    first, second = read_trace(trace_of(tmp_path, content))
    assert first.messages()[0] == second.messages()[0]
    assert [message["role"] for message in second.messages()] == ["user", "assistant"] * 2 + [
        "user"
    ]
    assert "".join(message["content"] for message in second.messages()) == second.text()
    assert len(second.text()) == 4 * 2300


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n", "holds no requests"),
        (b"\xff\xfe", "can't read"),
        (line(0, 1, [1]) + b"\n{", "line 3"),
        (b'{"timestamp": 0}', "line 1: .*input_length"),
        (line(-1, 1, [1]), "line 1: .*timestamp"),
        (line(0, 513, [1]), "line 1: it needs a hash id for every 512 tokens"),
    ],
)
def test_a_bad_trace_is_refused_with_its_cause(
    tmp_path: Path, content: bytes, message: str
) -> None:
    with pytest.raises(BenchError, match=message):
        read_trace(trace_of(tmp_path, content))


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


@pytest.mark.parametrize("streams", [True, False])
def test_an_engine_caches_by_text_until_it_is_restarted(streams: bool) -> None:
    async def cached_tokens() -> list[int]:
        found = []
        async with serving_fleet([1], FAST) as fleet:
            for blocks in ([1, 2, 3], [1, 2, 4], [9, 2, 3], None, [1, 2, 3]):
                if blocks is None:
                    fleet.engines[0].stop()
                    await fleet.engines[0].start()
                    continue
                replayed = await replay(
                    [Request(0, 1500, 3, blocks, streams)], fleet.urls, fleet.clock
                )
                assert replayed.served[0].prompt_tokens == 1500
                found.append(replayed.served[0].cached_tokens)
        return found

    assert uvloop.run(cached_tokens()) == [0, 1024, 0, 0]


@pytest.mark.parametrize(
    ("stalls", "running", "waiting"), [(Stalls(), 1, 0), (Stalls(1, 10**9), 0, 1)]
)
def test_a_request_shows_in_the_metrics_until_its_connection_closes(
    stalls: Stalls, running: int, waiting: int
) -> None:
    async def readings() -> list[Reading | None]:
        async with (
            serving_fleet([1], FAST, stalls) as fleet,
            httpx.AsyncClient(base_url=fleet.urls[0], trust_env=False) as client,
        ):
            async with client.stream("POST", chat.PATH, content=body_of(NEVER_ENDS)):
                during = await client.get("/metrics")
            await until(lambda: fleet.engines[0].cancelled)
            after = await client.get("/metrics")
        return [read_metrics(page.content) for page in (during, after)]

    assert uvloop.run(readings()) == [Reading("vllm", running, waiting), Reading("vllm", 0, 0)]


def test_a_stopped_engine_cuts_its_requests_off() -> None:
    async def failures() -> dict[int, str]:
        async with serving_fleet([1], FAST) as fleet:
            replaying = asyncio.create_task(replay([NEVER_ENDS], fleet.urls, fleet.clock))
            await until(lambda: fleet.engines[0].received)
            fleet.engines[0].stop()
            return (await replaying).failures

    assert uvloop.run(failures()) == {0: "no whole answer: closed before the answer was whole"}


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_trace_goes_through_the_real_gateway_and_into_a_chart(tmp_path: Path, nodes: int) -> None:
    if nodes > 1:
        needs.program("redis-server", "valkey-server")
    content = b"".join(line(100 * n, 1300, [n % 3, 10 + n % 3, 100 + n]) for n in range(12))
    saved, drawn = tmp_path / "figures.json", tmp_path / "chart.svg"
    main(trace_of(tmp_path, content), engines="2", contenders="fastproxy", nodes=nodes, json=saved)
    [case] = orjson.loads(saved.read_bytes())["cases"]
    outcome = case["contenders"]["fastproxy"]
    assert (case["requests"], outcome["failures"], outcome["nodes"]) == (12, {}, nodes)
    # Each of three prefixes is read by one engine at least, and by both at most.
    assert 6 <= round(outcome["figures"]["cached_share"] * 12 * 1300 / 1024) <= 9
    chart.main(saved, drawn)
    assert "2 simulated engines" in drawn.read_text()


def test_our_failures_end_the_run_and_those_of_a_peer_are_counted() -> None:
    # The engines refuse a max_tokens of 0.
    requests = [Request(n / 10, 600, n, [n, 10 + n]) for n in range(4)]
    with pytest.raises(BenchError, match=r"fastproxy: 1 of 4 requests failed.*status 400"):
        runs.run(gateways.fastproxy(), requests, [1])
    as_peer = replace(gateways.fastproxy(), is_ours=False)
    assert list(runs.run(as_peer, requests, [1]).outcome.failures.values()) == [1]


def test_the_speed_falls_when_requests_would_come_too_fast() -> None:
    def speed_at(rate: int) -> float:
        return runs.speed_for([Request((n + 1) / rate, 1, 1, [n]) for n in range(100)])

    assert (speed_at(10), speed_at(125)) == (10, pytest.approx(2))


def test_lag_casts_doubt_only_where_it_is_large_beside_the_first_token() -> None:
    lag = runs.Lag(0.01, 0.02)
    outcome = runs.Outcome(Figures(0, 1, 2, 3, 4), {}, 10, 1, lag, lag, 0.05)
    assert outcome.doubt is None
    assert "the engines ran late by 20%" in replace(outcome, engine_lag=runs.Lag(0.2, 1)).doubt
    assert "outside the engines" in replace(outcome, transit_mean=0.5).doubt
