"""The embedder's socket: taking in messages, shedding what is too much, and answering."""

import asyncio
import logging
import socket
import time
from contextlib import closing, suppress
from typing import Any

import msgspec

from fastproxy.embedder.models import Audience, NoEmbedding
from fastproxy.embedder.space import EmbeddingSpace, model_identity
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.services.inference.embeddings import (
    Answer,
    ClassScores,
    Collisions,
    FindSimilar,
    ForgetAll,
    Question,
    Remember,
    TaskLabel,
    frame,
    read_frame,
)
from fastproxy.services.inference.subrequests import Subrequests
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.services.snapshot.watcher import PlainWatcher
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir
from fastproxy.state.store import Store

log = logging.getLogger(__name__)

MAX_BACKLOG = 128
_MAX_UNREAD_BYTES = 1 << 22
_REMEMBER_SECONDS = 10
_SWEEP_SECONDS = 60

Job = ClassScores | Collisions | FindSimilar | Remember | TaskLabel
_decoder: msgspec.msgpack.Decoder[Job | ForgetAll] = msgspec.msgpack.Decoder(Job | ForgetAll)


class Server(PlainWatcher):
    def __init__(self, data_dir: DataDir, board: Board) -> None:
        super().__init__(board, Store(data_dir.store))
        self._space: EmbeddingSpace | None = None
        self._subrequests = Subrequests()
        self._limited_log = RateLimitedLog(log)
        self._backlog: set[asyncio.Task[None]] = set()

    async def serve(self, listener: socket.socket) -> None:
        await self.start()
        async with await asyncio.start_unix_server(self._converse, sock=listener):
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                if self._space is not None:
                    self._space.sweep()

    def caught_up(self, previous: CompiledSnapshot | None) -> None:
        current = self.current
        if current is None or current is previous:
            return
        needed = current.config.needs_embedder
        if self._space and not (needed and self._space.identity == model_identity(current.config)):
            self._space.close()
            self._space = None
        if self._space:
            self._space.follow(current)
        elif needed:
            self._space = EmbeddingSpace(current, self._subrequests, self.board)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            while True:
                message = _decoder.decode(await read_frame(reader))
                if isinstance(message, ForgetAll):
                    if self._space is not None:
                        self._space.forget_all()
                elif len(self._backlog) >= MAX_BACKLOG:
                    self._limited_log.write("the embedder is behind, and turns work away")
                    _answer(writer, message, None)
                else:
                    task = asyncio.create_task(self._handle(message, writer))
                    self._backlog.add(task)
                    task.add_done_callback(self._backlog.discard)
                    await asyncio.sleep(0)  # Work that needs no model then leaves the backlog.

    async def _handle(self, job: Job, writer: asyncio.StreamWriter) -> None:
        left = job.deadline - time.monotonic() if isinstance(job, Question) else _REMEMBER_SECONDS
        if left <= 0:
            return
        value = None
        try:
            async with asyncio.timeout(left):
                value = await self._work(job)
        except TimeoutError:
            self._limited_log.write("the embedder could not answer within its time limit")
        except NoEmbedding as reason:
            if reason.args:
                self._limited_log.write(f"the embedder {reason}")
        # Only the type is logged, as the message might quote the prompt.
        except Exception as error:
            self._limited_log.write(f"the embedder failed with {type(error).__name__}")
        _answer(writer, job, value)

    async def _work(self, job: Job) -> Any:
        if self.current is None or job.version > self.current.version:
            # Shielded, or a cancelled catch-up would count the new snapshot as loaded.
            await asyncio.shield(self.catch_up())
        space = self._space
        if space is None:
            return None
        if isinstance(job, Collisions):
            return await space.collisions()
        audience = Audience(job.providers, job.version)
        match job:
            case ClassScores():
                return await space.class_scores(job.text, audience)
            case TaskLabel():
                return await space.task_label(job.text, audience)
            case FindSimilar():
                return await space.find_similar(job.partition, job.text, audience)
            case Remember():
                return await space.remember(job.partition, job.text, audience, job.key)


def _answer(writer: asyncio.StreamWriter, job: Job, value: Any) -> None:
    if (
        isinstance(job, Question)
        and not writer.is_closing()
        and writer.transport.get_write_buffer_size() < _MAX_UNREAD_BYTES
    ):
        writer.write(frame(Answer(job.number, value)))
