"""The facts that take a model to find out. A model that fails never fails a request."""

import asyncio
import logging

from fastproxy.config.selection import PRIVATE, SIMPLE, TASKS
from fastproxy.offload import LARGE_BYTES, off_loop
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.routing.content.keywords import KeywordClassifier
from fastproxy.routing.content.policy import providers_within
from fastproxy.routing.facts import AwaitedFact
from fastproxy.services.inference.embeddings import MAX_TEXT_CHARACTERS, EmbedderClient
from fastproxy.services.inference.facts import RequestFacts
from fastproxy.services.inference.subrequests import Subrequests
from fastproxy.services.snapshot.compiled import CompiledSnapshot
from fastproxy.state.board import Board
from fastproxy.upstream.errors import UpstreamError

log = logging.getLogger(__name__)

_LABELS = frozenset(TASKS) - {PRIVATE}
# The user's actual request is at the start or end of a message, around any pasted text.
_CHARACTERS_FROM_EACH_END = 1000
_INSTRUCTIONS = """Classify the user's request. Do not carry it out. Reply with one label alone:
architecture - designing a system, its data model, security or scaling
code_review - writing, reviewing, testing or fixing code
summarize - summarizing, explaining or translating
simple_text - anything else"""
_EXAMPLES = {
    "Why does my loop skip the last element of the list?": "code_review",
    "Give me the gist of this article in two lines.": "summarize",
    "How should we split our services to handle ten times the load?": "architecture",
    "Write a short birthday note for my aunt.": "simple_text",
}


class ModelClassifier:
    """Finds a request's task type and prompt class by asking a model or the embedder."""

    def __init__(self, embedder: EmbedderClient, board: Board) -> None:
        self.embedder = embedder
        self._board = board
        self._subrequests = Subrequests()
        self._limited_log = RateLimitedLog(log)

    async def supply(
        self,
        fact: AwaitedFact,
        facts: RequestFacts,
        compiled: CompiledSnapshot,
        asks_llm: bool = True,
    ) -> None:
        content_policy = compiled.table.content_policy
        text = await facts.read_user_text()
        if fact == "task_label":
            providers = content_policy.classifier_providers(facts.project, facts.is_private)
            facts.known_task_label = await self.task_label(text, compiled, providers, asks_llm)
        else:
            scores = await self.class_scores(text, compiled, providers_within(facts.allow_list))
            facts.known_prompt_class = content_policy.nearest_class(scores)

    async def class_scores(
        self, text: str, compiled: CompiledSnapshot, providers: frozenset[str] | None
    ) -> dict[str, float] | None:
        if not (text[:MAX_TEXT_CHARACTERS].strip() and compiled.config.prompt_classes):
            return None
        timeout = compiled.config.embedder.timeout_ms / 1000
        return await self.embedder.class_scores(compiled.version, text, providers, timeout)

    async def task_label(
        self,
        text: str,
        compiled: CompiledSnapshot,
        providers: frozenset[str] | None,
        asks_llm: bool = True,
    ) -> str:
        label = None
        if text and not text.isspace():
            if asks_llm:
                label = await self._ask_llm(text, compiled, providers)
            if label is None and compiled.config.classifier.embedding:
                label = await self._ask_embedder(text, compiled, providers)
        return label or await _by_keywords(compiled.table.content_policy.keywords, text)

    async def _ask_llm(
        self, text: str, compiled: CompiledSnapshot, providers: frozenset[str] | None
    ) -> str | None:
        llm = compiled.config.classifier.llm
        if not (llm.enabled and llm.model):
            return None
        request = {"messages": _conversation(text), "max_tokens": 8, "temperature": 0}
        try:
            async with asyncio.timeout(llm.timeout_ms / 1000):
                answer = await self._subrequests.post(
                    compiled, llm.model, "/chat/completions", request, providers
                )
            label: str = answer["choices"][0]["message"]["content"].strip(" \n.`'\"*").lower()
            if label in _LABELS:
                return label
            cause = "answered with something other than a label"
        except UpstreamError as error:
            cause = str(error)
        except TimeoutError:
            cause = f"did not answer within {llm.timeout_ms} ms"
        except (LookupError, TypeError, AttributeError):
            cause = "did not answer with a chat completion"
        instead = "embeddings" if compiled.config.classifier.embedding else "keywords"
        self._limited_log.write(f"the classifier's model {cause}, so {instead} decide")
        return None

    async def _ask_embedder(
        self, text: str, compiled: CompiledSnapshot, providers: frozenset[str] | None
    ) -> str | None:
        own_keywords = compiled.table.content_policy.own_keywords
        if own_keywords and (label := await _by_keywords(own_keywords, text)) != SIMPLE:
            return label
        if not self._board.task_classifier_ready[0]:
            self.embedder.wake()  # One that was replaced sleeps until somebody connects.
            return None
        timeout = compiled.config.embedder.timeout_ms / 1000
        return await self.embedder.task_label(compiled.version, _ends_of(text), providers, timeout)


async def _by_keywords(keywords: KeywordClassifier, text: str) -> str:
    if len(text) > LARGE_BYTES // 4:  # A character may take four bytes.
        return await off_loop(len(text), keywords.classify, text)
    return keywords.classify(text)


def _ends_of(text: str) -> str:
    if len(text) <= 2 * _CHARACTERS_FROM_EACH_END:
        return text
    return f"{text[:_CHARACTERS_FROM_EACH_END]}\n[…]\n{text[-_CHARACTERS_FROM_EACH_END:]}"


def _conversation(text: str) -> list[dict[str, str]]:
    turns = [("system", _INSTRUCTIONS)]
    for request, label in _EXAMPLES.items():
        turns += [("user", f"Request: {request}\nLabel:"), ("assistant", label)]
    turns.append(("user", f"Request: {_ends_of(text)}\nLabel:"))
    return [{"role": role, "content": content} for role, content in turns]
