"""What an answer used."""

import re
from typing import Final

import msgspec

from fastproxy.config.prices import STANDARD_TIERS, Extras
from fastproxy.dialects.answer import charges
from fastproxy.dialects.answer.outline import bytes_said, is_too_big_to_decode
from fastproxy.dialects.answer.reported import UNREADABLE, Reported
from fastproxy.dialects.answer.usage_search import find_usage
from fastproxy.dialects.request.prompt import tokens_in
from fastproxy.dialects.request.vocabulary import BYTES_PER_TOKEN

MAX_SIGNATURES: Final = 4096
"""How many of an answer's or a request's signatures have their origin remembered."""

holds_usage: Final = re.compile(rb'"usage"\s*:\s*\{').search
_is_word: Final = re.compile(r"\w{1,32}", re.ASCII).fullmatch
_stop_reason_at: Final = re.compile(rb'"finish_reason"\s*:\s*"(\w{1,32})"').match
_NO_CHOICES: Final = (*UNREADABLE, AttributeError, LookupError, TypeError)


class Usage:
    """An answer's token counts; None if not reported. `prompt` includes cache reads and writes."""

    def __init__(
        self,
        prompt: int | None = None,
        completion: int | None = None,
        cached: int = 0,
        cache_write: int = 0,
    ) -> None:
        self.prompt = prompt
        self.completion = completion
        self.cached = cached
        self.cache_write = cache_write
        self.reasoning = 0
        """A part of `completion`."""
        self.cost_usd: float | None = None
        """The cost as the provider reported it."""
        self.extras: Extras | None = None
        self._is_fast = False
        self.iterations: tuple[Usage, ...] = ()
        """Further samplings that are charged, and that the counts above leave out."""
        self.has_unknown_charges = False
        """Whether another model, or a tool with a price of its own, took part."""
        self.stop_reason: str | None = None
        self.guessed_completion = 0
        """An estimate from the answer's size, for when `completion` is not reported."""
        self.is_partial = False
        """The answer broke off, so what was reported may be behind."""

        # What a later request may refer to.
        self.response_id: str | None = None
        self.stored_ids: tuple[str, ...] = ()
        """Of its items, or its container."""
        self.signatures: tuple[str, ...] = ()

    def read(self, document: bytes) -> bool:
        """Takes in a JSON object's top-level `usage`. The last value of each field counts.

        True if it counted the output.
        """
        reported = find_usage(document)
        if reported is None:
            return False
        self._read_charges(reported)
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
        own = (
            reported.cached_tokens
            or reported.prompt_cache_hit_tokens
            or reported.num_cached_tokens
            or reported.cache_read_input_tokens
        )
        if own:
            self.cached = own
        self.cache_write = reported.cache_creation_input_tokens or self.cache_write
        if details := (
            reported.prompt_tokens_details
            or reported.input_tokens_details
            or reported.input_token_details
        ):
            if details.audio_tokens or details.image_tokens:
                extras = self.own_extras()
                extras.audio_input = details.audio_tokens or 0
                extras.image_input = details.image_tokens or 0
            if details.cached_tokens is not None:
                self.cached = details.cached_tokens or own or 0
            if details.cache_write_tokens is not None:
                self.cache_write = details.cache_write_tokens
        if details := reported.completion_tokens_details or reported.output_tokens_details:
            self.reasoning = details.reasoning_tokens or 0
            if details.audio_tokens or details.image_tokens:
                extras = self.own_extras()
                extras.audio_output = details.audio_tokens or 0
                extras.image_output = details.image_tokens or 0
        return completion is not None

    def read_without_cache(self, document: bytes) -> bool:
        """As `read`, for Messages, whose `input_tokens` leaves the cached ones out."""
        reported = find_usage(document)
        return reported is not None and self._take_without_cache(reported)

    def _take_without_cache(self, reported: Reported) -> bool:
        self._read_charges(reported)
        if reported.cache_creation_input_tokens and (tokens := charges.hour_long_writes(reported)):
            self.own_extras().cache_write_1h = tokens
        if reported.iterations:
            self._read_iterations(reported)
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

    def _read_charges(self, reported: Reported) -> None:
        if reported.cost or reported.cost_in_usd_ticks:
            self.cost_usd = charges.reported_cost(reported)
        if reported.service_tier:
            self.set_service_tier(charges.read_name(reported.service_tier))
        if reported.speed and charges.read_name(reported.speed) == "fast":
            self.own_extras().service_tier, self._is_fast = "fast", True
        if reported.server_tool_use and (searches := charges.web_searches(reported)):
            self.own_extras().web_searches = searches
        if seconds := reported.seconds or reported.prompt_audio_seconds:
            self.own_extras().seconds = charges.read_seconds(seconds) or 0.0

    def _read_iterations(self, reported: Reported) -> None:
        iterations = []
        for iteration in charges.other_iterations(reported):
            iteration.iterations = msgspec.Raw()
            iterations.append(usage := Usage())
            usage._take_without_cache(iteration)
            self.has_unknown_charges |= iteration.model is not None or iteration.type == "message"
        self.iterations = tuple(iterations) or self.iterations

    def read_outside_usage(self, document: bytes) -> None:
        """Takes in a plain answer's tier, duration and images. It walks the whole answer."""
        if (skimmed := charges.skim(document)) is not None:
            self.set_service_tier(charges.read_name(skimmed.service_tier))
            if skimmed.data or skimmed.duration:
                extras = self.own_extras()
                extras.images = len(skimmed.data or ())
                extras.seconds = extras.seconds or charges.read_seconds(skimmed.duration) or 0.0

    def set_service_tier(self, tier: object) -> None:
        """A stream may first name the tier that was asked for, and then the one that was used."""
        extras = self.extras
        if not isinstance(tier, str) or self._is_fast:
            return
        if tier not in STANDARD_TIERS:
            self.own_extras().service_tier = tier
        elif extras is not None:
            extras.service_tier = None

    def own_extras(self) -> Extras:
        extras = self.extras = self.extras or Extras()
        return extras

    def is_reported(self) -> bool:
        return self.prompt is not None or self.completion is not None or bool(self.cost_usd)

    def completed(self, prompt_estimate: int) -> "Usage":
        """A copy, with estimates for the counts that were not reported."""
        completion = max(self.completion or 0, self.guessed_completion)
        prompt = prompt_estimate if self.prompt is None else self.prompt
        usage = Usage(prompt, completion, self.cached, self.cache_write)
        usage.reasoning = self.reasoning
        return usage

    def add_signatures(self, signatures: list[str]) -> None:
        if signed := [signature for signature in signatures if signature]:
            self.signatures += tuple(signed[: MAX_SIGNATURES - len(self.signatures)])

    def set_stop_reason(self, reason: object) -> None:
        if isinstance(reason, str) and _is_word(reason):
            self.stop_reason = reason

    def read_stop_reason(self, document: bytes) -> None:
        at = document.rfind(b'"finish_reason"')
        if at >= 0 and document[at + 15 : at + 22] == b':"stop"':  # Quicker than the pattern.
            self.stop_reason = "stop"
        elif at >= 0 and (found := _stop_reason_at(document, at)):
            self.stop_reason = found[1].decode()


def unknown_usage() -> Usage:
    """For an attempt that is to be paid for, and was cut before it could say how much."""
    usage = Usage()
    usage.is_partial = True
    return usage


def guess_completion_tokens(document: bytes) -> int:
    """Estimates the output of a plain answer that reports no usage."""
    if is_too_big_to_decode(document):
        return bytes_said(document) // BYTES_PER_TOKEN
    try:
        choices = msgspec.json.decode(document)["choices"]
        said = [choice.get("message") or choice.get("text") for choice in choices]
    except _NO_CHOICES:
        return 0
    return tokens_in(said)
