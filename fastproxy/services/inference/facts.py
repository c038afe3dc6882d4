"""A real request's facts, each worked out only if routing asks for it."""

import math
import time
from collections.abc import Collection
from urllib.parse import unquote

from fastproxy.config.prices import NANOS_PER_USD, Extras
from fastproxy.config.values import MAX_NAME_LENGTH
from fastproxy.dialects.request.body import Body
from fastproxy.dialects.request.extras import asked_extras
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prefix import prompt_text
from fastproxy.dialects.request.prompt import (
    conversation_hash,
    count_prompts,
    estimate_prompt_tokens,
    has_answers,
    output_cap,
)
from fastproxy.dialects.request.texts import (
    Unscannable,
    last_user_text,
    needed_capabilities,
    scannable_text,
)
from fastproxy.errors import Refusal
from fastproxy.routing.blocks import PromptBlocks
from fastproxy.routing.callers import Caller
from fastproxy.routing.catalog import identity_of
from fastproxy.routing.facts import Facts, Headers, Pending
from fastproxy.services.budgets.payers import Payer
from fastproxy.services.inference.threads import read_off_loop

# Later names win. `session-id` is Codex's.
OPTION_HEADERS = dict.fromkeys(("session-id", "x-claude-code-session-id"), "session") | {
    f"{prefix}-{option}": option
    for prefix in ("x-llmux", "x-fastproxy")
    for option in (
        *("model", "no-fallback", "no-cache", "max-cost", "profile"),
        *("project", "session", "tool"),
    )
}
_PROFILES = {"balanced": "balanced", "batch": "balanced", "interactive": "interactive"}


class RequestFacts(Facts):
    def __init__(
        self, caller: Caller, body: Body, headers: Headers, generates_text: bool, payer: Payer
    ) -> None:
        super().__init__(caller, body.model, body.stream, headers)
        self.generates_text = generates_text
        self.project = payer.project
        self._body = body
        self._payer = payer
        self._prompts: int | None = None

    @property
    def prompts(self) -> int:
        if self._prompts is None:
            self._prompts = self.find_prompts()
        return self._prompts

    def find_prompt_tokens(self) -> int | None:
        return estimate_prompt_tokens(self._body)

    def find_max_tokens(self) -> int | None:
        return output_cap(self._body)

    def find_extras(self) -> Extras | None:
        return asked_extras(self._body, self.generates_text)

    def find_conversation(self) -> int | None:
        return conversation_hash(self._body) if self.generates_text else None

    def find_has_answers(self) -> bool:
        return has_answers(self._body)

    def find_blocks(self) -> PromptBlocks | None:
        blocks = self._read_blocks()
        if blocks is not None and self.wildcard_match:
            blocks.set_apart(identity_of(self.wildcard_match))
        return blocks

    def _read_blocks(self) -> PromptBlocks | None:
        if not (self.generates_text and isinstance(self._body, JsonBody)):
            return None
        try:
            text, opening = prompt_text(self._body)
        except Refusal:  # It is for the upstream to say what is wrong with the prompt.
            text, opening = b"", 0
        return PromptBlocks(text, opening)

    def find_prompts(self) -> int:
        return count_prompts(self._body)

    def find_budget_used_percent(self) -> float | None:
        return self._payer.used_percent(False, self.end_user)

    def find_budget_pressure(self) -> float | None:
        has_budget = self._payer.caps or self.end_user
        return self._payer.used_percent(True, self.end_user) if has_budget else None

    def find_budget_remaining(self) -> int | None:
        return self._payer.remaining(self.end_user) if self._payer.caps or self.end_user else None

    def find_capabilities(self) -> frozenset[str]:
        return needed_capabilities(self._body)

    def find_is_private(self) -> bool:
        scanner = self.content_policy.scanner
        try:
            return scanner is not None and scanner.flags(
                # Speech's `instructions` are no system prompt.
                scannable_text(self._body, scanner.reads_system or not self.generates_text)
            )
        except Unscannable:
            return True

    def user_text(self) -> str:
        return last_user_text(self._body, self.content_policy.user_messages)

    async def read_user_text(self) -> str:
        if self._body.is_large:
            return await read_off_loop(self._body, self.user_text)
        return self.user_text()

    def find_task_label(self) -> str:
        # Few routes need it, and on a large body even keywords take long.
        if self.content_policy.asks_a_model or self._body.is_large:
            raise Pending("task_label")
        return self.content_policy.keywords.classify(self.user_text())

    def find_prompt_class(self) -> str | None:
        if self.content_policy.class_floors:
            raise Pending("prompt_class")
        return None

    def find_now(self) -> float:
        return time.time()


def apply_option_headers(facts: Facts, projects: Collection[str]) -> None:
    given = ((option, facts.headers.get(name)) for name, option in OPTION_HEADERS.items())
    options = {option: value for option, value in given if value}
    if "model" in options:
        facts.pin = unquote(options["model"])
    facts.no_fallback, facts.no_cache = _flag(options, "no-fallback"), _flag(options, "no-cache")
    if "profile" in options:
        facts.profile = _PROFILES.get(options["profile"].lower())
        if facts.profile is None:
            message = "x-fastproxy-profile must be balanced or interactive"
            raise Refusal(400, "invalid_header", message)
    if "max-cost" in options:
        facts.max_cost = _nanos(options["max-cost"])
    facts.session, facts.tool = _label(options, "session"), _label(options, "tool")
    if facts.project is None:  # A principal's own project can't be changed.
        project = _label(options, "project")
        if project and projects and project not in projects:
            raise Refusal(400, "unknown_project", f"there is no project `{project}`")
        facts.project = project


def _label(options: dict[str, str], option: str) -> str | None:
    return unquote(options[option])[:MAX_NAME_LENGTH] if option in options else None


def _nanos(text: str) -> int:
    try:
        usd = float(text)
    except ValueError:
        usd = math.nan
    if not 0 <= usd <= 1e9:
        message = "x-fastproxy-max-cost must be a number of dollars, such as 0.05"
        raise Refusal(400, "invalid_header", message)
    return round(usd * NANOS_PER_USD)


def _flag(options: dict[str, str], option: str) -> bool:
    value = options.get(option, "false").lower()
    if value not in ("true", "false", "1", "0"):
        raise Refusal(400, "invalid_header", f"x-fastproxy-{option} must be true or false")
    return value in ("true", "1")
