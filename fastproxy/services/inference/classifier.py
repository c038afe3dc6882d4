"""The facts that take a model to find out. A model that fails never fails a request."""

import asyncio
import logging

from fastproxy.config.selection import PRIVATE, TASKS
from fastproxy.offload import LARGE_BYTES, off_loop
from fastproxy.rate_limited_log import RateLimitedLog
from fastproxy.routing.content.policy import providers_within
from fastproxy.routing.facts import AwaitedFact
from fastproxy.services.inference.embeddings import MAX_TEXT_CHARACTERS, EmbedderClient
from fastproxy.services.inference.facts import RequestFacts
from fastproxy.services.inference.subrequests import Subrequests
from fastproxy.services.snapshot.watcher import Compiled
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

    def __init__(self, embedder: EmbedderClient) -> None:
        self.embedder = embedder
        self._subrequests = Subrequests()
        self._limited_log = RateLimitedLog(log)

    async def supply(self, fact: AwaitedFact, facts: RequestFacts, compiled: Compiled) -> None:
        content_policy = compiled.table.content_policy
        text = await facts.read_user_text()
        if fact == "task_label":
            # The classifier is local, and the rest of the allow-list may depend on what it says.
            providers = providers_within(content_policy.allow_list(facts.project, None))
            facts.task_label = await self.task_label(text, compiled, providers)
        else:
            scores = await self.class_scores(text, compiled, providers_within(facts.allow_list))
            facts.prompt_class = content_policy.nearest_class(scores)

    async def class_scores(
        self, text: str, compiled: Compiled, providers: frozenset[str] | None
    ) -> dict[str, float] | None:
        if not (text[:MAX_TEXT_CHARACTERS].strip() and compiled.config.prompt_classes):
            return None
        timeout = compiled.config.embedder.timeout_ms / 1000
        return await self.embedder.class_scores(compiled.version, text, providers, timeout)

    async def task_label(
        self, text: str, compiled: Compiled, providers: frozenset[str] | None
    ) -> str:
        llm = compiled.config.classifier.llm
        if llm.enabled and llm.model and text and not text.isspace():
            request = {"messages": _conversation(text), "max_tokens": 8, "temperature": 0}
            try:
                async with asyncio.timeout(llm.timeout_ms / 1000):
                    answer = await self._subrequests.post(
                        compiled, llm.model, "/chat/completions", request, providers
                    )
                label: str = answer["choices"][0]["message"]["content"].strip(" \n.`'\"*").lower()
                if label in _LABELS:
                    return label
                self._log_failure("answered with something other than a label")
            except UpstreamError as error:
                self._log_failure(str(error))
            except TimeoutError:
                self._log_failure(f"did not answer within {llm.timeout_ms} ms")
            except (LookupError, TypeError, AttributeError):
                self._log_failure("did not answer with a chat completion")
        classify = compiled.table.content_policy.keywords.classify
        if len(text) > LARGE_BYTES // 4:  # A character may take four bytes.
            return await off_loop(len(text), classify, text)
        return classify(text)

    def _log_failure(self, cause: str) -> None:
        self._limited_log.write(f"the classifier's model {cause}, so keywords decide")


def _conversation(text: str) -> list[dict[str, str]]:
    if len(text) > 2 * _CHARACTERS_FROM_EACH_END:
        text = f"{text[:_CHARACTERS_FROM_EACH_END]}\n[…]\n{text[-_CHARACTERS_FROM_EACH_END:]}"
    turns = [("system", _INSTRUCTIONS)]
    for request, label in _EXAMPLES.items():
        turns += [("user", f"Request: {request}\nLabel:"), ("assistant", label)]
    turns.append(("user", f"Request: {text}\nLabel:"))
    return [{"role": role, "content": content} for role, content in turns]
