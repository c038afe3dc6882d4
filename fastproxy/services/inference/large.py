"""A large request's facts, worked out ahead in a thread, since routing can't wait for one."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastproxy.dialects.request.body import Body
from fastproxy.dialects.request.prompt import (
    conversation_hash,
    count_prompts,
    estimate_prompt_tokens,
    has_answers,
)
from fastproxy.dialects.request.texts import Unscannable, needed_capabilities, scannable_pieces
from fastproxy.errors import Refusal
from fastproxy.offload import give_way
from fastproxy.routing.blocks import PromptBlocks
from fastproxy.routing.table import Table
from fastproxy.services.inference.facts import RequestFacts
from fastproxy.services.inference.threads import forget_if_huge

Result = TypeVar("Result")

_READERS: tuple[Callable[[Body], Any], ...] = (
    estimate_prompt_tokens,
    needed_capabilities,
    has_answers,
    conversation_hash,
    count_prompts,
)


class LargeRequestFacts(RequestFacts):
    """Facts computed ahead in a thread. A refusal is raised only when its fact is read."""

    def work_out(self, table: Table) -> None:
        self.content_policy = table.content_policy
        self._ready: dict[Callable[[Body], Any], Any] = {}
        for read in _READERS:
            give_way()
            try:
                self._ready[read] = read(self._body)
            except Refusal as refusal:
                self._ready[read] = _copy(refusal)
        self._is_private = self._scan()
        is_placed = any(backend.placed_by for backend in table.backends)
        self._blocks = super()._read_blocks() if is_placed else None
        forget_if_huge(self._body)

    def find_prompt_tokens(self) -> int | None:
        return self._result_of(estimate_prompt_tokens)

    def find_conversation(self) -> int | None:
        return self._result_of(conversation_hash) if self.generates_text else None

    def find_has_answers(self) -> bool:
        return self._result_of(has_answers)

    def find_prompts(self) -> int:
        return self._result_of(count_prompts)

    def find_capabilities(self) -> frozenset[str]:
        return self._result_of(needed_capabilities)

    def find_is_private(self) -> bool:
        return self._is_private

    def _read_blocks(self) -> PromptBlocks | None:
        return self._blocks

    def _result_of(self, read: Callable[[Body], Result]) -> Result:
        result: Result | Refusal = self._ready[read]
        if isinstance(result, Refusal):
            raise _copy(result)
        return result

    def _scan(self) -> bool:
        scanner = self.content_policy.scanner
        try:
            return scanner is not None and scanner.flags_pieces(
                scannable_pieces(self._body, scanner.reads_system or not self.generates_text)
            )
        except (Unscannable, Refusal):
            return True


def _copy(refusal: Refusal) -> Refusal:
    """Without the traceback, which holds the decoded body."""
    return Refusal(refusal.status, refusal.code, refusal.message, param=refusal.param)
