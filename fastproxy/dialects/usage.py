"""Reading what an answer used from its end, without parsing the rest."""

import re
from contextlib import suppress
from typing import Annotated

import msgspec

from fastproxy.dialects.prompt import tokens_in

MAX_TOKENS = 10**10
MAX_COST_USD = 10**6
_TRIES = 4
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

Tokens = Annotated[int, msgspec.Meta(ge=0, le=MAX_TOKENS)] | None

holds_usage = re.compile(rb'"usage"\s*:\s*\{').search
_is_word = re.compile(r"\w{1,32}", re.ASCII).fullmatch
_stop_reason_at = re.compile(rb'"finish_reason"\s*:\s*"(\w{1,32})"').match


class _Details(msgspec.Struct, gc=False):
    cached_tokens: Tokens = None
    cache_write_tokens: Tokens = None
    reasoning_tokens: Tokens = None
    thinking_tokens: Tokens = None


class _Reported(msgspec.Struct, gc=False):
    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None
    input_tokens: Tokens = None
    output_tokens: Tokens = None
    total_tokens: Tokens = None
    prompt_tokens_details: _Details | None = None
    input_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None
    cache_read_input_tokens: Tokens = None
    cache_creation_input_tokens: Tokens = None
    cost: msgspec.Raw = msgspec.Raw()


class _Tail(msgspec.Struct, gc=False):
    usage: _Reported | None = None


_decode_tail = msgspec.json.Decoder(_Tail, strict=False).decode
_decode_cost = msgspec.json.Decoder(
    Annotated[float, msgspec.Meta(ge=0, le=MAX_COST_USD)], strict=False
).decode


class Usage(msgspec.Struct, gc=False):
    """Cached and cache-written tokens are parts of `prompt`. None is "not reported"."""

    prompt: int | None = None
    completion: int | None = None
    cached: int = 0
    cache_write: int = 0
    cost_usd: float | None = None
    """The provider's own figure."""
    stop_reason: str | None = None
    guessed_completion: int = 0
    """From the answer's size, for when none is reported."""
    is_partial: bool = False
    """The answer broke off, so what was reported may be behind."""
    reasoning: int = 0
    """A part of `completion`."""

    # What a later request may refer to.
    response_id: str | None = None
    seals: tuple[str, ...] = ()

    def read(self, document: bytes) -> bool:
        """Takes in a JSON object's top-level `usage`. The last value of each field counts.

        True if it counted the output.
        """
        reported = _find_usage(document)
        if reported is None:
            return False
        if reported.cost:
            with suppress(msgspec.DecodeError):  # Some put an object there; the tokens still stand.
                self.cost_usd = _decode_cost(reported.cost)
        prompt, completion = reported.prompt_tokens, reported.completion_tokens
        prompt = reported.input_tokens if prompt is None else prompt
        completion = reported.output_tokens if completion is None else completion
        if total := reported.total_tokens:
            if prompt is not None:  # Gemini counts its thinking in the total alone.
                completion = max(completion or 0, total - prompt)
            elif self.prompt is None:  # Rerankers give nothing but the total.
                prompt = max(total - (completion or 0), 0)
        if not (prompt or completion):  # Zeroes stand in for counts that a server does not have.
            return False
        if prompt is not None:
            self.prompt = prompt
        if completion is not None:
            self.completion = completion
        if details := reported.prompt_tokens_details or reported.input_tokens_details:
            if details.cached_tokens is not None:
                self.cached = details.cached_tokens
            if details.cache_write_tokens is not None:
                self.cache_write = details.cache_write_tokens
        if details := reported.completion_tokens_details or reported.output_tokens_details:
            self.reasoning = details.reasoning_tokens or 0
        return completion is not None

    def read_without_cache(self, document: bytes) -> bool:
        """As `read`, for Messages, whose `input_tokens` leaves the cached ones out."""
        reported = _find_usage(document)
        if reported is None:
            return False
        if reported.cost:
            with suppress(msgspec.DecodeError):
                self.cost_usd = _decode_cost(reported.cost)
        # Counts only grow, so a later zero stands for "as before".
        fresh = reported.input_tokens or (self.prompt or 0) - self.cached - self.cache_write
        self.cached = reported.cache_read_input_tokens or self.cached
        self.cache_write = reported.cache_creation_input_tokens or self.cache_write
        self.prompt = fresh + self.cached + self.cache_write or None
        if self.prompt or reported.output_tokens:
            self.completion = reported.output_tokens
        if details := reported.output_tokens_details:
            self.reasoning = details.thinking_tokens or 0
        return self.completion is not None

    def completed(self, prompt_estimate: int) -> "Usage":
        """With estimates for what was not reported."""
        completion = max(self.completion or 0, self.guessed_completion)
        prompt = prompt_estimate if self.prompt is None else self.prompt
        return msgspec.structs.replace(self, prompt=prompt, completion=completion)

    def set_stop_reason(self, reason: object) -> None:
        if isinstance(reason, str) and _is_word(reason):
            self.stop_reason = reason

    def read_stop_reason(self, document: bytes) -> None:
        at = document.rfind(b'"finish_reason"')
        if at >= 0 and (found := _stop_reason_at(document, at)):
            self.stop_reason = found[1].decode()


def guess_completion_tokens(document: bytes) -> int:
    """For a plain answer that reports no usage."""
    try:
        choices = msgspec.json.decode(document)["choices"]
        said = [choice.get("message") or choice.get("text") for choice in choices]
    except (*_UNREADABLE, AttributeError, LookupError, TypeError):
        return 0
    return tokens_in(said)


def _find_usage(document: bytes) -> _Reported | None:
    end = len(document)
    for _ in range(_TRIES):
        end = document.rfind(b'"usage"', 0, end)
        if end < 0:
            return None
        try:
            # From a top-level key on, the rest is an object but for its opening brace. From a
            # nested key or a model's own text it is not, so neither can pass for the bill.
            return _decode_tail(b"{" + document[end:]).usage
        except _UNREADABLE:
            continue
    # The word can follow the bill any number of times, as a token among log-probabilities.
    try:
        return _decode_tail(document).usage
    except _UNREADABLE:
        return None
