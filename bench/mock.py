"""An OpenAI-compatible upstream that costs as little as it can.

Plain requests, in chat or Messages, are answered at once or after a delay. A stream, which can be
in Responses too, sends `max_tokens` tokens, one an event, at the pace of an engine.
"""

import asyncio
import re
from collections.abc import Iterator
from http import HTTPStatus
from itertools import cycle, islice
from typing import Annotated, Any, cast

import httptools
import orjson
import typer
import uvloop

from bench import chat, command

MODEL = "upstream-name"
EVENTS_PER_SECOND = 50

_DEFAULT_TOKENS = 64
_IDENTITY = {"id": "chatcmpl-8f3c1d0e5b7a4c29a6e1f04d92b7c358", "created": 1750000000}
# Only streams are parsed: at 64 KB, parsing would make the mock the slowest part of the run.
_WANTS_STREAM = re.compile(rb'"stream"\s*:\s*true')


def _usage(tokens: int) -> dict[str, int]:
    return {"prompt_tokens": 256, "completion_tokens": tokens, "total_tokens": 256 + tokens}


def _response(status: HTTPStatus, document: object) -> bytes:
    body = orjson.dumps(document)
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
    return b"%bcontent-length: %d\r\n\r\n%b" % (head.encode(), len(body), body)


def _error(status: HTTPStatus) -> bytes:
    return _response(status, {"error": {"message": status.phrase, "type": "invalid_request_error"}})


def _listing(model: str) -> bytes:
    entry = {"id": model, "object": "model", "created": 1750000000, "owned_by": "bench"}
    return _response(HTTPStatus.OK, {"object": "list", "data": [entry]})


def _chunk(payload: bytes, name_line: bytes = b"") -> bytes:
    event = b"%bdata: %b\n\n" % (name_line, payload)
    return b"%x\r\n%b\r\n" % (len(event), event)


def _event(**fields: object) -> bytes:
    envelope = {**_IDENTITY, "object": "chat.completion.chunk", "model": MODEL}
    return _chunk(orjson.dumps(envelope | fields))


def _named(kind: str, **fields: object) -> bytes:
    return _chunk(orjson.dumps({"type": kind} | fields), f"event: {kind}\n".encode())


def _delta(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
    return _event(choices=[choice])


_MESSAGE = {"role": "assistant", "content": "The bearing is worn and should be replaced. " * 6}
_COMPLETION = _response(
    HTTPStatus.OK,
    {
        **_IDENTITY,
        "object": "chat.completion",
        "model": MODEL,
        "choices": [{"index": 0, "message": _MESSAGE, "logprobs": None, "finish_reason": "stop"}],
        "usage": _usage(_DEFAULT_TOKENS),
    },
)
_MESSAGES_ANSWER = {
    "id": "msg_8f3c1d0e5b7a4c29a6e1f04d92b7c358",
    "type": "message",
    "role": "assistant",
    "model": MODEL,
    "content": [{"type": "text", "text": _MESSAGE["content"]}],
    "stop_reason": "end_turn",
    "stop_sequence": None,
    "usage": {"input_tokens": 256, "output_tokens": _DEFAULT_TOKENS},
}
_ANSWERS = {
    "chat": _COMPLETION,
    "messages": _response(HTTPStatus.OK, _MESSAGES_ANSWER),
    "responses": _error(HTTPStatus.BAD_REQUEST),
}
_PAGES = {b"/health": _response(HTTPStatus.OK, {"status": "ok"}), b"/v1/models": _listing(MODEL)}
_DIALECTS = {path.encode(): dialect for dialect, path in chat.PATHS.items()}
_STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncache-control: no-cache\r\n"
    b"transfer-encoding: chunked\r\n\r\n"
)
_STREAM_OPENING = _STREAM_HEAD + _delta({"role": "assistant", "content": ""})
_STREAM_END = b"0\r\n\r\n"
# Varied, because LiteLLM ends a stream that repeats one chunk.
_WORDS = [f" {word}" for word in _MESSAGE["content"].split()]
_TOKENS = [_delta({"content": word}) for word in _WORDS]
_MESSAGES_TOKENS = [
    _named("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
    for word in _WORDS
]
_ITEM = {"id": "msg_8f3c1d0e5b7a4c29a6e1f04d92b7c358", "type": "message", "role": "assistant"}
_PLACE = {"item_id": _ITEM["id"], "output_index": 0, "content_index": 0}
# Their sequence numbers repeat, which the gateway does not look at.
_RESPONSES_TOKENS = [
    _named("response.output_text.delta", **_PLACE, delta=word, logprobs=[], sequence_number=number)
    for number, word in enumerate(_WORDS, 3)
]


def _chat_writes(tokens: int, include_usage: bool) -> Iterator[bytes]:
    yield _STREAM_OPENING
    yield from islice(cycle(_TOKENS), tokens)
    usage = _event(choices=[], usage=_usage(tokens)) if include_usage else b""
    yield _delta({}, "stop") + usage + _chunk(b"[DONE]") + _STREAM_END


def _messages_writes(tokens: int) -> Iterator[bytes]:
    usage = {"input_tokens": 256, "output_tokens": 1}
    yield (
        _STREAM_HEAD
        + _named("message_start", message={**_ITEM, "model": MODEL, "content": [], "usage": usage})
        + _named("content_block_start", index=0, content_block={"type": "text", "text": ""})
    )
    yield from islice(cycle(_MESSAGES_TOKENS), tokens)
    yield (
        _named("content_block_stop", index=0)
        + _named(
            "message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": tokens}
        )
        + _named("message_stop")
        + _STREAM_END
    )


def _responses_writes(tokens: int) -> Iterator[bytes]:
    response = {"id": "resp_8f3c1d0e5b7a4c29", "object": "response", "model": MODEL}
    part = {"type": "output_text", "text": ""}
    yield (
        _STREAM_HEAD
        + _named("response.created", response={**response, "status": "in_progress", "output": []})
        + _named("response.output_item.added", output_index=0, item={**_ITEM, "content": []})
        + _named("response.content_part.added", **_PLACE, part=part)
    )
    yield from islice(cycle(_RESPONSES_TOKENS), tokens)
    item = {**_ITEM, "content": [part | {"text": "".join(islice(cycle(_WORDS), tokens))}]}
    usage = {"input_tokens": 256, "output_tokens": tokens, "total_tokens": 256 + tokens}
    whole = {**response, "status": "completed", "output": [item], "usage": usage}
    yield (
        _named("response.output_item.done", output_index=0, item=item)
        + _named("response.completed", response=whole)
        + _STREAM_END
    )


def _stream_writes(dialect: str, request: dict[str, Any]) -> Iterator[bytes]:
    caps = map(request.get, ("max_tokens", "max_completion_tokens", "max_output_tokens"))
    tokens = max(0, int(next(filter(None, caps), _DEFAULT_TOKENS)))
    if dialect == "chat":
        return _chat_writes(
            tokens, (request.get("stream_options") or {}).get("include_usage", False)
        )
    return _messages_writes(tokens) if dialect == "messages" else _responses_writes(tokens)


class _Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, event_interval: float, delay: float) -> None:
        self._delay = delay
        self._loop = asyncio.get_running_loop()
        self._event_interval = event_interval
        self._parser = httptools.HttpRequestParser(self)
        self._path = b""
        self._body: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._transport.close()

    def on_url(self, url: bytes) -> None:
        self._path += url

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        path, body = self._path, b"".join(self._body)
        self._path, self._body = b"", []
        dialect = _DIALECTS.get(path)
        if dialect is None:
            self._transport.write(_PAGES.get(path) or _error(HTTPStatus.NOT_FOUND))
        elif _WANTS_STREAM.search(body):
            self._start_stream(dialect, body)
        elif self._delay:
            self._loop.call_later(self._delay, self._send_next, iter([_ANSWERS[dialect]]), 0)
        else:
            self._transport.write(_ANSWERS[dialect])

    def _start_stream(self, dialect: str, body: bytes) -> None:
        try:
            writes = _stream_writes(dialect, orjson.loads(body))
        except (ValueError, AttributeError, TypeError):
            self._transport.write(_error(HTTPStatus.BAD_REQUEST))
        else:
            self._send_next(writes, self._loop.time())

    def _send_next(self, writes: Iterator[bytes], due: float) -> None:
        data = next(writes, None)
        if data is None or self._transport.is_closing():
            return
        self._transport.write(data)
        # From when it was due, not from now, so that late timers don't slow the pace.
        due += self._event_interval
        self._loop.call_at(due, self._send_next, writes, due)


async def listen(
    port: int, events_per_second: float = EVENTS_PER_SECOND, delay_ms: int = 0
) -> asyncio.Server:
    return await asyncio.get_running_loop().create_server(
        lambda: _Connection(1 / events_per_second, delay_ms / 1000), "127.0.0.1", port, backlog=4096
    )


def main(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8000,
    events_per_second: Annotated[float, typer.Option(min=0.01)] = EVENTS_PER_SECOND,
    delay_ms: Annotated[int, typer.Option(min=0, help="Before each plain answer.")] = 0,
    also: Annotated[list[int] | None, typer.Option(help="A further port. Repeat it.")] = None,
    listed: Annotated[str, typer.Option(help="The model that /v1/models names.")] = MODEL,
) -> None:
    """Serve the mock upstream on 127.0.0.1 until interrupted."""

    async def serve() -> None:
        _PAGES[b"/v1/models"] = _listing(listed)
        servers = []
        for each in (*(also or ()), port):
            try:
                servers.append(await listen(each, events_per_second, delay_ms))
            except OSError as error:
                raise command.BenchError(f"can't listen on port {each}: {error.strerror}") from None
        await servers[-1].serve_forever()

    uvloop.run(serve())


if __name__ == "__main__":
    command.run(main)
