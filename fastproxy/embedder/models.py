"""The two sources of embeddings, as the event loop sees them."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastproxy.embedder import minilm
from fastproxy.embedder.retried import Retried
from fastproxy.embedder.vectors import Vector, Vectors, unit
from fastproxy.services.inference.subrequests import Subrequests
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.state import heartbeat
from fastproxy.upstream.errors import UpstreamError

log = logging.getLogger(__name__)

_ASSUMED_WINDOW_TOKENS = 512
_SPECIAL_TOKENS = 4

Result = TypeVar("Result")


class Audience(NamedTuple):
    """Who may see a text: these providers, as that snapshot defines them. None allows any."""

    providers: frozenset[str] | None
    version: int

    def providers_in(self, compiled: CompiledSnapshot) -> frozenset[str] | None:
        if self.providers is None or self.version == compiled.version:
            return self.providers
        # A provider that was local in that snapshot may be a hosted API now.
        defined = compiled.config.providers
        return frozenset(name for name in self.providers if name in defined and defined[name].local)


ANYONE = Audience(None, 0)


class NoEmbedding(Exception):
    """No embedding could be made.

    The message completes "the embedder ..." and never quotes a prompt. It is empty if there is
    nothing new to log.
    """


class BuiltInModel:
    """The built-in embedding model, run on one thread."""

    def __init__(self, folder: Path | None) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._loaded = Retried("load the built-in model", partial(self._load, folder))

    async def embed_starts(self, texts: Sequence[str], audience: Audience) -> Vectors:
        """Embeds the start of each text, one text at a time so that other requests get a turn."""
        model = await self._model()
        return np.array([await self._in_thread(partial(model.embed, text)) for text in texts])

    async def embed_whole(self, text: str, audience: Audience) -> Vector | None:
        """Embeds a text, or returns None if the model would not read all of it."""
        model = await self._model()
        return await self._in_thread(lambda: model.embed(text) if model.reads_whole(text) else None)

    def close(self) -> None:
        self._loaded.cancel()

    async def _load(self, folder: Path | None) -> minilm.MiniLM:
        with heartbeat.excused():  # Loading keeps the GIL for long stretches.
            model = await self._in_thread(partial(minilm.MiniLM, folder))
        log.info("the embedder has loaded %s", folder or minilm.NAME)
        return model

    async def _model(self) -> minilm.MiniLM:
        if model := await self._loaded.get():
            return model
        raise NoEmbedding

    async def _in_thread(self, work: Callable[[], Result]) -> Result:
        """Work that is cancelled while it waits for the thread is never done."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)


class CatalogModel:
    """An embedding model from the configuration, called through subrequests."""

    def __init__(
        self, name: str, subrequests: Subrequests, compiled: Callable[[], CompiledSnapshot]
    ) -> None:
        self._name = name
        self._subrequests = subrequests
        self._compiled = compiled

    async def embed_starts(self, texts: Sequence[str], audience: Audience) -> Vectors:
        readable = self._readable_bytes()
        starts = [text.encode()[:readable].decode(errors="ignore") for text in texts]
        return await self._embed(starts, audience)

    async def embed_whole(self, text: str, audience: Audience) -> Vector | None:
        if len(text.encode()) > self._readable_bytes():
            return None
        vector: Vector = (await self._embed([text], audience))[0]
        return vector

    def close(self) -> None:
        """Nothing to close: `Subrequests` owns the connections."""

    def _readable_bytes(self) -> int:
        """The bytes that surely fit the model's window, since no token is shorter than a byte."""
        compiled = self._compiled()
        window = compiled.view.window(compiled.table.entries[self._name].models[0])
        return max((window or _ASSUMED_WINDOW_TOKENS) - _SPECIAL_TOKENS, 1)

    async def _embed(self, texts: list[str], audience: Audience) -> Vectors:
        compiled = self._compiled()
        providers = audience.providers_in(compiled)
        backends = compiled.config.models[self._name].backends
        if providers is not None and providers.isdisjoint(each.provider for each in backends):
            raise NoEmbedding
        try:
            answer = await self._subrequests.post(
                compiled, self._name, "/embeddings", {"input": texts}, providers
            )
            return _vectors_in(answer, len(texts))
        except UpstreamError as error:
            raise NoEmbedding(f"got no embedding: `{self._name}` {error}") from None


def _vectors_in(answer: Any, count: int) -> Vectors:
    try:
        items = sorted(answer["data"], key=lambda item: item.get("index", 0))
        with np.errstate(all="ignore"):
            vectors = unit(np.array([item["embedding"] for item in items], np.float32))
        is_complete = vectors.ndim == 2 and len(vectors) == count and vectors.size > 0
        if is_complete and np.isfinite(vectors).all():
            return vectors
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise UpstreamError("did not answer with one vector for each text")
