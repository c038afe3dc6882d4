"""A real request's facts, each worked out only if routing asks for it."""

import time
from urllib.parse import unquote

from fastproxy.dialects.body import Body
from fastproxy.dialects.prompt import conversation_hash, estimate_prompt_tokens, output_cap
from fastproxy.errors import Refusal
from fastproxy.routing.catalog import Caller
from fastproxy.routing.facts import Facts, Headers, lazy

OPTION_HEADERS = {
    f"{prefix}-{option}": option
    for prefix in ("x-llmux", "x-fastproxy")
    for option in ("model", "no-fallback")
}


class RequestFacts(Facts):
    def __init__(self, caller: Caller, body: Body, headers: Headers, generates_text: bool) -> None:
        # The base's four lines again: calling it would cost every request 0.2 µs.
        self.caller = caller
        self.model = body.model
        self.stream = body.stream
        self.headers = headers
        self.generates_text = generates_text
        self._body = body

    @lazy
    def prompt_tokens(self) -> int | None:
        return estimate_prompt_tokens(self._body)

    @lazy
    def max_tokens(self) -> int | None:
        return output_cap(self._body)

    @lazy
    def conversation(self) -> int | None:
        return conversation_hash(self._body) if self.generates_text else None

    @lazy
    def now(self) -> float:
        return time.time()


def apply_option_headers(facts: Facts) -> None:
    given = ((option, facts.headers.get(name)) for name, option in OPTION_HEADERS.items())
    options = {option: value for option, value in given if value}
    if "model" in options:
        facts.pin = unquote(options["model"])
    facts.no_fallback = _flag(options, "no-fallback")


def _flag(options: dict[str, str], option: str) -> bool:
    value = options.get(option, "false").lower()
    if value not in ("true", "false", "1", "0"):
        raise Refusal(400, "invalid_header", f"x-fastproxy-{option} must be true or false")
    return value in ("true", "1")
