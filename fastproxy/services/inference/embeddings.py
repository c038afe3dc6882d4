"""Asking the embedder: the messages on its socket, and the client that sends them."""

import asyncio
import itertools
import socket
import time
from contextlib import ExitStack, suppress
from typing import Any

import msgspec

from fastproxy.state.datadir import DataDir, socket_address

MAX_TEXT_CHARACTERS = 8192
LENGTH_BYTES = 4

_MAX_UNSENT_BYTES = 1 << 20
_MAX_UNANSWERED = 1024


class Message(msgspec.Struct, array_like=True, tag=True):
    pass


class Question(Message):
    number: int
    version: int
    deadline: float
    """The deadline is on the monotonic clock, which all processes of a host share."""


class ClassScores(Question):
    text: str
    providers: frozenset[str] | None


class TaskLabel(Question):
    text: str
    providers: frozenset[str] | None


class Collisions(Question):
    pass


class FindSimilar(Question):
    partition: bytes
    text: str
    providers: frozenset[str] | None


class Remember(Message):
    version: int
    partition: bytes
    text: str
    providers: frozenset[str] | None
    key: bytes


class ForgetAll(Message):
    pass


class Answer(Message):
    number: int
    value: Any


def frame(message: Message) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(LENGTH_BYTES) + body


async def read_frame(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(int.from_bytes(await reader.readexactly(LENGTH_BYTES)))


class EmbedderClient:
    """A client of the embedder process. It never raises or blocks; a failure gives no answer.

    `version` is the caller's snapshot. Only `providers` may see the text; None allows any.
    """

    def __init__(self, data_dir: DataDir) -> None:
        self._path = data_dir.embedder
        self._connection: _Connection | None = None
        self._numbers = itertools.count()

    def wake(self) -> None:
        """Connects, so that the embedder loads its model before a request needs it."""
        self._connected()

    async def class_scores(
        self,
        version: int,
        text: str,
        providers: frozenset[str] | None,
        timeout: float,  # noqa: ASYNC109 (the embedder is told it too)
    ) -> dict[str, float] | None:
        """The cosine to each prompt class's centroid."""
        start = text[:MAX_TEXT_CHARACTERS].encode(errors="replace").decode()
        scores: dict[str, float] | None = await self._ask(
            ClassScores(next(self._numbers), version, time.monotonic() + timeout, start, providers)
        )
        return scores

    async def task_label(
        self,
        version: int,
        text: str,
        providers: frozenset[str] | None,
        timeout: float,  # noqa: ASYNC109
    ) -> str | None:
        readable = text.encode(errors="replace").decode()
        label: str | None = await self._ask(
            TaskLabel(next(self._numbers), version, time.monotonic() + timeout, readable, providers)
        )
        return label

    async def collisions(
        self,
        version: int,
        timeout: float,  # noqa: ASYNC109
    ) -> list[dict[str, Any]] | None:
        """Pairs of `classes` too alike to tell apart, their `similarity` and stray `examples`."""
        pairs: list[dict[str, Any]] | None = await self._ask(
            Collisions(next(self._numbers), version, time.monotonic() + timeout)
        )
        return pairs

    async def find_similar(
        self,
        version: int,
        partition: bytes,
        text: str,
        providers: frozenset[str] | None,
        timeout: float,  # noqa: ASYNC109
    ) -> list[bytes]:
        """The keys remembered in `partition` for texts that ask the same, best first."""
        if len(text) > MAX_TEXT_CHARACTERS:
            return []
        deadline = time.monotonic() + timeout
        question = FindSimilar(next(self._numbers), version, deadline, partition, text, providers)
        return await self._ask(question) or []

    def remember(
        self,
        version: int,
        partition: bytes,
        text: str,
        providers: frozenset[str] | None,
        key: bytes,
    ) -> None:
        if len(text) <= MAX_TEXT_CHARACTERS:
            self._send(Remember(version, partition, text, providers, key))

    def forget_all(self) -> None:
        self._send(ForgetAll())

    async def _ask(self, question: Question) -> Any:
        connection = self._send(question)
        if connection is None:
            return None
        answer = connection.unanswered[question.number] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(question.deadline - time.monotonic()):
                return await answer
        except TimeoutError:
            return None
        finally:
            del connection.unanswered[question.number]

    def _send(self, message: Message) -> "_Connection | None":
        connection = self._connected()
        if connection is None or connection.is_behind():
            return None
        try:
            connection.write(frame(message))
        except UnicodeEncodeError:  # Half of a surrogate pair, which no model could read.
            return None
        return connection

    def _connected(self) -> "_Connection | None":
        if self._connection is None or self._connection.is_closed():
            self._connection = None
            with suppress(OSError), ExitStack() as unless_connected:
                sock = unless_connected.enter_context(socket.socket(socket.AF_UNIX))
                sock.setblocking(False)  # A Unix socket connects at once, or fails at once.
                with socket_address(self._path) as address:
                    sock.connect(address)
                self._connection = _Connection(sock)
                unless_connected.pop_all()
        return self._connection


class _Connection:
    def __init__(self, sock: socket.socket) -> None:
        self.unanswered: dict[int, asyncio.Future[Any]] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._early = bytearray()
        """What was written before the event loop had taken the socket on."""
        self._task = asyncio.create_task(self._read_answers(sock))

    def is_closed(self) -> bool:
        return self._task.done() or (self._writer is not None and self._writer.is_closing())

    def is_behind(self) -> bool:
        writer = self._writer
        unsent = writer.transport.get_write_buffer_size() if writer else len(self._early)
        return unsent > _MAX_UNSENT_BYTES or len(self.unanswered) >= _MAX_UNANSWERED

    def write(self, data: bytes) -> None:
        if self._writer is None:
            self._early += data
        else:
            self._writer.write(data)

    async def _read_answers(self, sock: socket.socket) -> None:
        decoder = msgspec.msgpack.Decoder(Answer)
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                reader, self._writer = await asyncio.open_unix_connection(sock=sock)
                if not self._writer.is_closing():
                    self._writer.write(bytes(self._early))
                self._early.clear()
                while True:
                    answer = decoder.decode(await read_frame(reader))
                    self._resolve(answer.number, answer.value)
        finally:
            (self._writer or sock).close()
            for number in self.unanswered:
                self._resolve(number, None)

    def _resolve(self, number: int, value: Any) -> None:
        waiting = self.unanswered.get(number)
        if waiting is not None and not waiting.done():
            waiting.set_result(value)
