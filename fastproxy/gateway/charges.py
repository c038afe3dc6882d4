"""What a provider will invoice for one attempt."""

from fastproxy.config.prices import NANOS_PER_USD, Extras, Price
from fastproxy.dialects.answer.usage import Usage
from fastproxy.errors import Refusal
from fastproxy.routing.facts import Facts
from fastproxy.upstream.errors import ConnectTimedOut, TimedOut, TooLarge, UpstreamError


class Charge:
    """An attempt's tokens and cost, with estimates for whatever the provider did not report."""

    def __init__(
        self, usage: Usage, price: Price, facts: Facts, now: float, prompt_elsewhere: int = 0
    ) -> None:
        """`prompt_elsewhere` is the prompt's length as another attempt reported it, or 0."""
        prompt, completion = usage.prompt, usage.completion
        if completion is None and not facts.generates_text:
            completion = 0
        self.is_estimate = prompt is None or completion is None or usage.is_partial
        extras = usage.extras
        if price.has_extras and not facts.generates_text:
            extras = self._with_units(usage, price, facts)
            if not (price.input or price.output) and prompt is None:
                prompt = 0
        if self.is_estimate:
            completion = max(completion or 0, usage.guessed_completion)
        if prompt is None:
            prompt = prompt_elsewhere or _prompt_estimate(facts)
        self.prompt: int = prompt
        self.completion: int = completion or 0
        self.cached: int = min(usage.cached, prompt)
        self.written: int = min(usage.cache_write, prompt - self.cached)
        self.cost: int | None = price.bill(
            prompt, self.completion, self.cached, self.written, extras, now
        )
        """In nano-dollars. None is unpriced."""
        if usage.iterations:
            self._add_iterations(usage, price, now)
        if usage.cost_usd is not None:
            self.cost = round(usage.cost_usd * NANOS_PER_USD)
        elif usage.has_unknown_charges or (extras is not None and price.lacks_a_price_for(extras)):
            self.is_estimate = True

    def _with_units(self, usage: Usage, price: Price, facts: Facts) -> Extras:
        """Seconds, images and characters: as the answer reports them, or as they were asked for."""
        extras, asked = usage.own_extras(), facts.extras or Extras()
        is_guessed = (price.per_second is not None and not extras.seconds) or (
            price.per_image is not None and not extras.images
        )
        by_units = (price.per_second, price.per_image, price.per_character) != (None, None, None)
        if by_units and not (price.input or price.output):
            self.is_estimate = usage.is_partial
        usage.is_partial |= is_guessed
        self.is_estimate |= is_guessed
        extras.seconds, extras.images = (
            extras.seconds or asked.seconds,
            extras.images or asked.images,
        )
        extras.characters = asked.characters
        return extras

    def _add_iterations(self, usage: Usage, price: Price, now: float) -> None:
        for each in usage.iterations:
            if usage.extras is not None:
                each.own_extras().service_tier = usage.extras.service_tier
            prompt, completion = each.prompt or 0, each.completion or 0
            cost = price.bill(prompt, completion, each.cached, each.cache_write, each.extras, now)
            if self.cost is not None and cost is not None:
                self.cost += max(cost - price.per_request // 1000, 0)
            self.prompt += prompt
            self.completion += completion
            self.cached += each.cached
            self.written += each.cache_write


def is_charged(error: UpstreamError, is_stream: bool) -> bool:
    """Whether an attempt that ended so, before any output, was work that its provider had done."""
    if error.after_status >= 300 or isinstance(error, ConnectTimedOut):
        return False
    # A plain answer is whole at the provider before its first byte is sent.
    return isinstance(error, TimedOut | TooLarge) or (error.after_status > 0 and not is_stream)


def _prompt_estimate(facts: Facts) -> int:
    try:
        return facts.prompt_tokens or 0
    except Refusal:
        return 0
