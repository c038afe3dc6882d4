"""One embedding model, with the vectors that are valid only for that model."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fastproxy.config.schema import Config
from fastproxy.embedder.classes import Centroids
from fastproxy.embedder.guards import traits_of
from fastproxy.embedder.models import ANYONE, Audience, BuiltInModel, CatalogModel, NoEmbedding
from fastproxy.embedder.prompts import CachedPrompts
from fastproxy.embedder.retried import Retried
from fastproxy.embedder.tasks.classifier import TaskClassifier
from fastproxy.embedder.vectors import Vector, Vectors
from fastproxy.services.inference.subrequests import Subrequests
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.state.board import Board

_RECENT_VECTORS = 4096
_EXAMPLES_AT_ONCE = 16
_EXAMPLES_SECONDS = 30

Examples = dict[str, list[str]]


def model_identity(config: Config) -> object:
    """The settings that determine the vectors. Another replica of a model changes nothing."""
    name = config.embedder.model
    model = config.models.get(name or "")
    if model is None:
        return name, config.embedder.folder
    upstream_names = {backend.model or model.model or name for backend in model.backends}
    return upstream_names, model.set_params


class EmbeddingSpace:
    """An embedding model, its class centroids, task classifier and index of cached prompts."""

    def __init__(self, compiled: CompiledSnapshot, subrequests: Subrequests, board: Board) -> None:
        self.identity = model_identity(compiled.config)
        self._compiled = compiled
        self._board = board
        settings = compiled.config.embedder
        self._model = (
            CatalogModel(settings.model, subrequests, lambda: self._compiled)
            if settings.model
            else BuiltInModel(Path(settings.folder) if settings.folder else None)
        )
        self._dimensions = 0
        self._prompts: CachedPrompts | None = None
        self._recent: OrderedDict[tuple[bytes, frozenset[str] | None], Vector] = OrderedDict()
        """Recent embeddings, which a request's classification, look-up and storing share."""
        self._examples: Examples = {}
        self._centroids: Retried[Centroids] | None = None
        self._tasks: TaskClassifier | None = None
        self.follow(compiled)

    def follow(self, compiled: CompiledSnapshot) -> None:
        self._compiled = compiled
        examples = {name: each.examples for name, each in compiled.config.prompt_classes.items()}
        if examples != self._examples:
            self._examples = examples
            self._remake_centroids()
        if compiled.config.classifier.embedding != (self._tasks is not None):
            self._remake_task_classifier()

    def close(self) -> None:
        self._model.close()
        if self._centroids is not None:
            self._centroids.cancel()
        if self._tasks is not None:
            self._tasks.close()

    async def task_label(self, text: str, audience: Audience) -> str | None:
        return await self._tasks.task_of(text, audience) if self._tasks else None

    async def class_scores(self, text: str, audience: Audience) -> dict[str, float] | None:
        if self._centroids is None:
            return {}
        centroids = await self._centroids.get()
        if centroids is None or not text.strip():
            return None
        vector = await self._embed_whole(text, audience)
        if vector is None:
            [vector] = await self._embed_starts([text], audience)
        return centroids.scores(vector)

    async def collisions(self) -> list[dict[str, Any]] | None:
        if self._centroids is None:
            return []
        centroids = await self._centroids.get()
        return centroids.collisions() if centroids else None

    async def find_similar(self, partition: bytes, text: str, audience: Audience) -> list[bytes]:
        vector = await self._embed_whole(text, audience)
        if vector is None or self._prompts is None:
            return []
        self.sweep()
        threshold = self._compiled.config.cache.semantic.threshold
        return self._prompts.find(partition, traits_of(text), vector, threshold)

    async def remember(self, partition: bytes, text: str, audience: Audience, key: bytes) -> None:
        vector = await self._embed_whole(text, audience)
        if vector is not None:
            if self._prompts is None:
                self._prompts = CachedPrompts(len(vector))
            self._prompts.remember(partition, traits_of(text), vector, key, time.monotonic())
            self.sweep()

    def forget_all(self) -> None:
        self._prompts = None
        self._recent.clear()

    def sweep(self) -> None:
        if self._prompts is not None:
            cache = self._compiled.config.cache
            self._prompts.trim(cache.max_entries, time.monotonic() - cache.ttl_seconds)

    async def _embed_whole(self, text: str, audience: Audience) -> Vector | None:
        asked = hashlib.sha256(text.encode()).digest(), audience.providers
        vector = self._recent.get(asked)
        if vector is None and text.strip():
            vector = await self._model.embed_whole(text, audience)
        if vector is not None:
            self._note_dimensions(len(vector))
            self._recent[asked] = vector
            self._recent.move_to_end(asked)
            if len(self._recent) > _RECENT_VECTORS:
                self._recent.popitem(last=False)
        return vector

    async def _embed_starts(self, texts: list[str], audience: Audience) -> Vectors:
        vectors = await self._model.embed_starts(texts, audience)
        self._note_dimensions(vectors.shape[1])
        return vectors

    def _note_dimensions(self, dimensions: int) -> None:
        """Starts afresh if the vector length changes, which means that the model has changed."""
        before, self._dimensions = self._dimensions, dimensions
        if before and before != dimensions:
            self.forget_all()
            self._remake_centroids()
            self._remake_task_classifier()
            raise NoEmbedding("starts afresh, as its model's vectors have changed in length")

    def _remake_task_classifier(self) -> None:
        if self._tasks is not None:
            self._tasks.close()
            self._tasks = None
        if self._compiled.config.classifier.embedding:
            self._tasks = TaskClassifier(self._board, self._embed_examples, self._embed_starts)

    def _remake_centroids(self) -> None:
        if self._centroids is not None:
            self._centroids.cancel()
        make = partial(self._make_centroids, self._examples)
        self._centroids = Retried("embed the prompt classes", make) if self._examples else None

    async def _make_centroids(self, examples: Examples) -> Centroids:
        vectors = {name: await self._embed_examples(texts) for name, texts in examples.items()}
        return Centroids(examples, vectors)

    async def _embed_examples(self, texts: list[str]) -> Vectors:
        batches = []
        for start in range(0, len(texts), _EXAMPLES_AT_ONCE):
            batch = self._model.embed_starts(texts[start : start + _EXAMPLES_AT_ONCE], ANYONE)
            try:
                batches.append(await asyncio.wait_for(batch, _EXAMPLES_SECONDS))
            except TimeoutError:
                raise NoEmbedding(f"got no embedding within {_EXAMPLES_SECONDS} s") from None
        self._dimensions = self._dimensions or batches[0].shape[1]
        return np.concatenate(batches)
