import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import orjson
import pytest
import uvloop

from bench import chat, loadtest, mock, openloop
from bench.client import ChatClient
from bench.command import BenchError
from bench.contenders import launch_mock
from bench.openloop import Plan, Tally
from bench.processes import serving
from bench.streams import Stream

PLAN = Plan(
    model="chat",
    rate=1000,
    duration=0.02,
    stream_share=0.25,
    prompt_bytes=1024,
    max_tokens=3,
    max_open=100,
    timeout=30,
)
ONE_STREAM = replace(PLAN, duration=0.001, stream_share=1)

OK = b"HTTP/1.1 200 OK\r\n\r\n"
TOKEN = b'data: {"choices":[{"delta":{"content":"Hi"},"finish_reason":null}]}\n\n'
FINISH = b'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}\n\n'
DONE = b"data: [DONE]\n\n"
ERROR = b'data: {"error":{"message":"the engine died"}}\n\n'

Listen = Callable[[], Awaitable[asyncio.Server]]
fast_mock = partial(mock.listen, 0, events_per_second=1000)


def answering(answer: bytes) -> Listen:
    async def respond(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await reader.readuntil(b'"stream":')
        writer.write(answer)
        writer.write_eof()
        await reader.read()
        writer.close()

    return partial(asyncio.start_server, respond, "127.0.0.1", 0)


def with_client(listen: Listen, use: Callable[[ChatClient], Awaitable[None]]) -> None:
    async def session() -> None:
        with contextlib.closing(await listen()) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
            with contextlib.closing(ChatClient(url, "key")) as client:
                await use(client)

    uvloop.run(session())


def load(plan: Plan, listen: Listen) -> Tally:
    tally = Tally()
    with_client(listen, lambda client: openloop.run(plan, client, tally))
    return tally


def test_every_request_and_event_is_counted() -> None:
    tally = load(PLAN, fast_mock)
    assert (tally.succeeded, tally.failures, tally.open) == (20, {}, 0)
    assert (tally.plain_total.total(), tally.stream_total.total()) == (15, 5)
    assert (tally.first_token.total(), tally.event_gap.total()) == (5, 10)


def test_open_requests_are_bounded() -> None:
    plan = replace(PLAN, stream_share=1, max_open=2, rate=1e6, duration=20e-6, timeout=0.2)
    tally = load(plan, partial(mock.listen, 0, events_per_second=0.001))
    assert tally.failures.total() == 20
    assert set(tally.failures) == {"timeout", openloop.NOT_SENT}


@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        (OK + TOKEN + DONE, "stream without finish"),
        (OK + TOKEN + ERROR, "error event"),
        (OK + TOKEN + FINISH + ERROR + DONE, "error event"),
        (OK + b"data: [1]\n\n" + FINISH, "malformed event"),
        (b"HTTP/1.1 429 Too Many Requests\r\ncontent-length: 2\r\n\r\n{}", "status 429"),
        (
            b"HTTP/1.1 200 OK\r\ncontent-length: 999\r\n\r\n" + TOKEN + FINISH,
            "network: closed before the answer was whole",
        ),
        (b"SSH-2.0\r\n", "network: the answer is not HTTP/1.1"),
    ],
)
def test_a_broken_stream_fails(answer: bytes, failure: str) -> None:
    tally = load(ONE_STREAM, answering(answer))
    assert (tally.succeeded, tally.failures) == (0, {failure: 1})
    assert not tally.first_token


def test_a_stream_may_be_split_anywhere() -> None:
    judge = chat.StreamJudge()
    for byte in (b": heartbeat\n\n" + TOKEN * 2 + FINISH + DONE).replace(b"\n", b"\r\n"):
        judge.feed(bytes([byte]))
    assert (judge.outputs, judge.failure, judge.saw_done) == (2, None, True)


@pytest.mark.parametrize(
    ("listen", "failure"),
    [(fast_mock, None), (answering(OK + TOKEN + FINISH + DONE), "short stream")],
)
def test_a_paced_stream_must_bring_every_token(listen: Listen, failure: str | None) -> None:
    stream = Stream(seconds=0.1)
    with_client(listen, stream.read)
    assert stream.failure() == failure


@pytest.mark.parametrize("size", [1024, 65536])
def test_requests_have_the_size_asked_for(size: int) -> None:
    assert len(chat.request_body(size)) == pytest.approx(size, rel=0.01)


@pytest.mark.parametrize("url", ["127.0.0.1:4000", "ftp://127.0.0.1", "http://127.0.0.1:port"])
def test_a_bad_url_is_refused(url: str) -> None:
    with pytest.raises(BenchError, match="not a URL"):
        loadtest.main(url, model="chat")


def test_the_command_saves_its_results(tmp_path: Path) -> None:
    saved = tmp_path / "results.json"
    with serving("mock", launch_mock(), tmp_path) as server:
        loadtest.main(server.url, model="chat", rate=200, duration=0.02, max_tokens=2, json=saved)
    results = orjson.loads(saved.read_bytes())
    assert (results["succeeded"], results["failures"]) == (4, {})
    assert set(results["milliseconds"]["time_to_first_token"]) == {"p50", "p90", "p99", "max"}
