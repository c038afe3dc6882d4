"""A chat upstream that answers each token in its own way, fails as told, and keeps an invoice."""

import asyncio
import contextlib
import re
import socket
import struct
from collections import Counter
from random import Random

import orjson

from bench.faults.answers import usage_for, words_for
from bench.faults.gateway import NARROW_MODEL, NARROW_SECONDS
from bench.faults.invoice import InvoiceLine

FAULTS = (
    *("stall at once", "stall midway", "reset at once", "reset midway", "close midway"),
    *("cut an unframed body", "end early", "not HTTP", "a web page", "damaged gzip"),
    *("malformed midway", "error midway", "a second answer", "status 500", "status 429"),
)
FLOOD_WORD = "flood " * 150

_EVENT_SECONDS = 0.004
_CHUNKED = b"transfer-encoding: chunked\r\n"
_JSON, _EVENTS = b"application/json", b"text/event-stream"
_ERROR = b'{"error":{"message":"on purpose","type":"server_error"}}'
_STRANGER = "0" * 16


class Upstream:
    """A mock upstream. It never closes a healthy connection, so leaked ones can be counted."""

    def __init__(self, seed: int) -> None:
        self.scripts: dict[str, list[str]] = {}
        """The faults that the next attempts meet, by request token."""
        self.floods: dict[str, int] = {}
        """The size of a huge answer, by request token."""
        self.faults = Counter[str]()
        self.invoice: list[InvoiceLine] = []
        self.urls: list[str] = []
        self._random = Random(seed)
        self._servers: list[asyncio.Server] = []
        self._writers: set[asyncio.StreamWriter] = set()

    async def listen(self, ports: int) -> None:
        for _ in range(ports):
            server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024)
            self._servers.append(server)
            self.urls.append(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")

    def close(self) -> None:
        for server in self._servers:
            server.close()
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            while not writer.is_closing():
                head = await reader.readuntil(b"\r\n\r\n")
                if length := re.search(rb"content-length: (\d+)", head):
                    await self._answer(await reader.readexactly(int(length[1])), reader, writer)
                else:
                    self._answer_probe(writer)
        self._writers.discard(writer)
        writer.close()

    def _answer_probe(self, writer: asyncio.StreamWriter) -> None:
        if self._random.random() < 0.1:
            self.faults["malformed probe answer"] += 1
            writer.write(self._random.randbytes(200))
        else:
            writer.write(_whole(200, _JSON, b'{"data":[]}', b"connection: close\r\n"))
        writer.close()

    async def _answer(
        self, body: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        request = orjson.loads(body)
        token, stream = body.partition(b"token=")[2][:16].decode(), bool(request.get("stream"))
        kind = _EVENTS if stream else _JSON
        line = InvoiceLine(token, request["model"], None, *usage_for(token))
        self.invoice.append(line)
        if size := self.floods.get(token):
            each = len(_delta(FLOOD_WORD)) if stream else len(FLOOD_WORD)
            writer.write(_whole(200, kind, _flood(token, size // each, stream)))
            return
        if line.model.startswith(NARROW_MODEL):
            await asyncio.sleep(NARROW_SECONDS)
        script = self.scripts.get(token)
        if fault := script.pop() if script else None:
            self.faults[fault] += 1
            line.fault = fault
        parts = _parts(token, stream)
        match fault:
            case "stall at once":
                line.cut_after(0)
                await reader.read()
            case "reset at once":
                _reset(writer)
            case "not HTTP":
                writer.write(self._random.randbytes(300))
            case "a web page":
                writer.write(_whole(200, b"text/html", b"<html>Please sign in</html>"))
            case "damaged gzip":
                writer.write(_whole(200, kind, b"".join(parts), b"content-encoding: gzip\r\n"))
            case "status 500" | "status 429":
                writer.write(_whole(int(fault[-3:]), _JSON, _ERROR))
            case "a second answer":
                # In one write: HTTP/1.1 can't tell a late one from the next request's answer.
                answers = (b"".join(_parts(whose, stream)) for whose in (token, _STRANGER))
                writer.write(b"".join(_whole(200, kind, answer) for answer in answers))
            case "cut an unframed body":
                # Cut after a brace, where truncation is hardest to detect.
                whole = b"".join(parts)
                end = whole.index(b"}", len(whole) // 3) + 1
                writer.write(_head(200, kind, b"connection: close\r\n") + whole[:end])
                writer.close()
            case _:
                writer.write(_head(200, kind, _CHUNKED))
                await _send_parts(parts, stream, line, reader, writer)


async def _send_parts(
    parts: list[bytes],
    stream: bool,
    line: InvoiceLine,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    fault, half = line.fault, max(len(parts) // 2 - 1, 1)

    def note_cut(parts_sent: int) -> None:
        # A stream's first part holds no word. A plain answer is whole before any of it is sent.
        line.cut_after(max(parts_sent - 1, 0) if stream else line.output_tokens)

    if fault == "malformed midway":
        parts[half] = b'data: {"choices":[{"del\x00\xff\n\n'
    elif fault == "error midway":
        parts[half:] = [b"data: %b\n\n" % _ERROR]
    elif fault:
        del parts[half:]
    if stream and fault not in (None, "malformed midway"):
        line.output_tokens = min(max(half - 1, 0), line.output_tokens)  # It generates no more.
    for sent, part in enumerate(parts):
        if writer.is_closing():
            note_cut(sent)
            return
        writer.write(b"%x\r\n%b\r\n" % (len(part), part))
        if stream:
            await asyncio.sleep(_EVENT_SECONDS)
    if fault == "stall midway":
        note_cut(len(parts))
        await reader.read()
    elif fault == "reset midway":
        _reset(writer)
    elif fault == "close midway":
        writer.close()
    else:
        writer.write(b"0\r\n\r\n")


def _reset(writer: asyncio.StreamWriter) -> None:
    linger = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()


def _head(status: int, kind: bytes, headers: bytes) -> bytes:
    return b"HTTP/1.1 %d X\r\ncontent-type: %b\r\n%b\r\n" % (status, kind, headers)


def _whole(status: int, kind: bytes, body: bytes, headers: bytes = b"") -> bytes:
    return _head(status, kind, b"%bcontent-length: %d\r\n" % (headers, len(body))) + body


def _parts(token: str, stream: bool) -> list[bytes]:
    if stream:
        return [_delta(""), *map(_delta, words_for(token)), *_ending(token)]
    whole = _plain(token, "".join(words_for(token)))
    return [whole[: len(whole) // 2], whole[len(whole) // 2 :]]


def _flood(token: str, words: int, stream: bool) -> bytes:
    if stream:
        return _delta(FLOOD_WORD) * words + b"".join(_ending(token))
    return _plain(token, FLOOD_WORD * words)


def _plain(token: str, text: str) -> bytes:
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return orjson.dumps({"id": "c", "model": "m", "choices": [choice], "usage": _usage(token)})


def _delta(text: str) -> bytes:
    return _event(choices=[{"index": 0, "delta": {"content": text}, "finish_reason": None}])


def _ending(token: str) -> list[bytes]:
    finish = _event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
    return [finish, _event(choices=[], usage=_usage(token)), b"data: [DONE]\n\n"]


def _event(**fields: object) -> bytes:
    return b"data: %b\n\n" % orjson.dumps({"id": "c", "model": "m", **fields})


def _usage(token: str) -> dict[str, int]:
    prompt, completion = usage_for(token)
    return {"prompt_tokens": prompt, "completion_tokens": completion}
