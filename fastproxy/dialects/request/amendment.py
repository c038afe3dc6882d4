"""Changes that let a backend take a request, and leave the meaning of its answer as it was."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from fastproxy.dialects.request.body import OUTPUT_CAP_FIELDS, Body, Edits
from fastproxy.errors import Refusal

_LONGEST_SETTING = 2**14
_LEAST_THINKING_BUDGET = 1024
_OTHER_CAP = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}

DISPENSABLE = (
    *("temperature", "top_p", "top_k", "min_p", "seed"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
    *("reasoning_effort", "reasoning", "reasoning.effort", "reasoning.summary", "thinking"),
    *("output_config", "output_config.effort", "chat_template_kwargs"),
    *("verbosity", "text.verbosity", "context_management", "stream_options"),
    *("user", "safety_identifier", "metadata", "store", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention", "parallel_tool_calls", *_OTHER_CAP),
)
"""The fields that may go. A cap goes only by taking its other name."""

_ONLY_IF: dict[str, Callable[[Any, Body], bool]] = {
    "parallel_tool_calls": lambda value, body: value is not False or body.size_of("tools") <= 4,
    # Responses are stored unless the request says otherwise, and later turns depend on that.
    "store": lambda _, body: body.has_any(("messages",)),
    "service_tier": lambda value, _: value in (None, "auto", "default"),
    "output_config": lambda value, _: _has_only(value, "effort"),
    "chat_template_kwargs": lambda value, _: _has_only(value, "enable_thinking", "thinking"),
    **dict.fromkeys(_OTHER_CAP, lambda _, body: body.has_any(("messages",))),
}
_ABSENT: Any = object()


@dataclass(frozen=True)
class Amendment:
    refused: frozenset[str] = frozenset()
    """Of `DISPENSABLE`."""
    cap: int | None = None
    """The most output tokens to ask for."""

    def apply(self, body: Body, edits: Edits) -> tuple[Edits, list[str]]:
        """`edits` with this amendment, and the fields that it changes in `body`."""
        draft, changed = Settings(body, edits), []
        for name in DISPENSABLE:
            if name in self.refused and draft.leave_out(name, self.refused):
                changed.append(name)
        if self.cap is not None:
            changed += draft.lower_cap(self.cap)
        return draft.edits, changed


class Settings:
    """A request's small fields as they will be sent, which is after `edits`."""

    def __init__(self, body: Body, edits: Edits) -> None:
        self._body = body
        self.edits = edits

    def get(self, name: str, default: Any = None) -> Any:
        body, edits = self._body, self.edits
        if name in edits.added:
            return edits.added[name]
        is_sent = name not in edits.removed and 0 < body.size_of(name) <= _LONGEST_SETTING
        try:
            return body.get(name) if is_sent else default
        except Refusal:
            return default

    def cap(self) -> int | None:
        caps = (self.get(name) for name in OUTPUT_CAP_FIELDS)
        return max((cap for cap in caps if type(cap) is int), default=None)

    def leave_out(self, path: str, refused: frozenset[str]) -> bool:
        """False if the field is not there, or must stay."""
        name, _, inner = path.partition(".")
        value = self.get(name, _ABSENT)
        if value is _ABSENT or (path in _ONLY_IF and not _ONLY_IF[path](value, self._body)):
            return False
        rest = _ABSENT
        if inner:
            if not isinstance(value, dict) or inner not in value:
                return False
            rest = {key: each for key, each in value.items() if key != inner} or _ABSENT
        elif other := _OTHER_CAP.get(name):
            if other in refused:
                return False
            if self.get(other) is None:
                self._set(other, value)
        self._set(name, rest)
        return True

    def lower_cap(self, most: int) -> list[str]:
        changed = [n for n in OUTPUT_CAP_FIELDS if type(cap := self.get(n)) is int and cap > most]
        for name in changed:
            self._set(name, most)
        thinking = self.get("thinking")
        budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
        if changed and type(budget) is int and budget >= most > _LEAST_THINKING_BUDGET:
            budget = max(most * 3 // 4, _LEAST_THINKING_BUDGET)  # It must stay below the cap.
            self._set("thinking", thinking | {"budget_tokens": budget})
            changed.append("thinking.budget_tokens")
        return changed

    def _set(self, name: str, value: Any) -> None:
        added = {key: each for key, each in self.edits.added.items() if key != name}
        if value is not _ABSENT:
            added[name] = value
        self.edits = replace(self.edits, removed=self.edits.removed | {name}, added=added)


def dispensable_among(names: Iterable[str]) -> frozenset[str]:
    """Errors spell names in their own way, such as `presencePenalty`."""
    named = set(map(letters_of, names))
    return frozenset(name for name in DISPENSABLE if letters_of(name) in named)


def letters_of(text: str) -> str:
    return re.sub("[^a-z0-9]", "", text.lower())


def _has_only(value: Any, *names: str) -> bool:
    return isinstance(value, dict) and value.keys() <= set(names)
