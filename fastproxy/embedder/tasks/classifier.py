"""The task classifier of one embedding model: fitted in the background, and then asked."""

import asyncio
import hashlib
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from fastproxy.embedder.models import Audience
from fastproxy.embedder.retried import Retried
from fastproxy.embedder.tasks.corpus import read_examples
from fastproxy.embedder.tasks.outline import outline_of
from fastproxy.embedder.tasks.regression import TaskRegression
from fastproxy.embedder.vectors import Vectors
from fastproxy.state.board import Board

log = logging.getLogger(__name__)

FITTED = "the embedder has fitted the task classifier"
_RECENT_TASKS = 4096


class TaskClassifier:
    def __init__(
        self,
        board: Board,
        embed_examples: Callable[[list[str]], Awaitable[Vectors]],
        embed: Callable[[list[str], Audience], Awaitable[Vectors]],
    ) -> None:
        self._board = board
        self._embed_examples = embed_examples
        self._embed = embed
        self._recent: OrderedDict[tuple[bytes, frozenset[str] | None], str] = OrderedDict()
        """An agent sends the same user message again with every tool result."""
        self._regression = Retried("fit the task classifier", self._fit)

    def close(self) -> None:
        self._regression.cancel()
        self._board.task_classifier_ready[0] = 0

    async def task_of(self, text: str, audience: Audience) -> str | None:
        regression = self._regression.value
        if regression is None:
            return None
        asked = hashlib.sha256(text.encode()).digest(), audience.providers
        task = self._recent.pop(asked, None)
        if task is None:
            outline = outline_of(text)
            if not outline.sentences:
                return None
            task = regression.task_of(outline, await self._embed(outline.sentences, audience))
        self._recent[asked] = task
        if len(self._recent) > _RECENT_TASKS:
            self._recent.popitem(last=False)
        return task

    async def _fit(self) -> TaskRegression:
        examples = await asyncio.to_thread(read_examples)
        vectors = await self._embed_examples([each.text for each in examples if each.is_sentence])
        regression = await asyncio.to_thread(TaskRegression, examples, vectors)
        self._board.task_classifier_ready[0] = 1
        log.info(FITTED)
        return regression
