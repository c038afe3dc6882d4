"""What a backend charges, in trillionths of a dollar so that every price is whole."""

from dataclasses import dataclass
from typing import Final

from fastproxy.config.pricing import MINUTES_A_DAY

PICOS_PER_USD: Final = 10**12
PICOS_PER_MICRO: Final = 10**6
NANOS_PER_USD: Final = 10**9
NO_THRESHOLD: Final = 2**60
STANDARD_TIERS: Final = frozenset({"auto", "default", "standard", "standard_only", "on_demand"})
_DEAREST_REQUEST_NANOS: Final = 10**15


def to_nanos(picos: int) -> int:
    return (picos + 500) // 1000


class Extras:
    """What a request is charged for besides plain and cached tokens. Most have none of it."""

    def __init__(self) -> None:
        self.cache_write_1h = 0
        """A part of the cache writes."""
        # Parts of the prompt, or of the output.
        self.audio_input = self.audio_output = self.image_input = self.image_output = 0
        self.web_searches = self.images = self.characters = 0
        self.seconds = 0.0
        self.service_tier: str | None = None
        """Unless it is the standard one."""


@dataclass(frozen=True)
class Rates:
    """The price of a token of each kind, in a request whose prompt has more than `above`."""

    above: int
    input: int
    output: int
    cached_input: int
    cache_write: int
    cache_write_1h: int
    audio_input: int
    audio_output: int
    image_input: int
    image_output: int

    def surcharge(self, fresh: int, output: int, written: int, extras: Extras) -> int:
        """What the other kinds of token cost beyond the plain ones that they are counted among."""
        audio_input, audio_output = min(extras.audio_input, fresh), min(extras.audio_output, output)
        return (
            min(extras.cache_write_1h, written) * (self.cache_write_1h - self.cache_write)
            + audio_input * (self.audio_input - self.input)
            + audio_output * (self.audio_output - self.output)
            + min(extras.image_input, fresh - audio_input) * (self.image_input - self.input)
            + min(extras.image_output, output - audio_output) * (self.image_output - self.output)
        )


Schedule = tuple[Rates, ...]
"""For ever longer prompts."""


@dataclass(frozen=True)
class Price:
    """A backend's prices. None is unknown."""

    input: int | None
    output: int | None
    per_request: int
    schedule: Schedule
    threshold: int
    """The longest prompt for which `input` and `output` hold."""
    service_tiers: tuple[tuple[str, Schedule], ...]
    set_tier: str | None
    """The service tier that the backend's `set_params` ask for."""
    off_peak: tuple[tuple[int, int, Schedule], ...]
    per_second: int | None
    min_seconds: int
    per_image: int | None
    per_character: int | None
    per_web_search: int | None
    prices_audio: bool
    is_known: bool
    is_free: bool
    has_extras: bool
    """Whether what a request is expected to cost can depend on more than its tokens."""

    def cost(
        self, prompt_tokens: int, output_tokens: int, extras: Extras | None = None
    ) -> int | None:
        """What a request is expected to cost: with nothing cached, at the dearest time of day."""
        if self.input is None or (self.output is None and output_tokens):
            return None
        if extras is None and prompt_tokens <= self.threshold and self.set_tier is None:
            return (
                self.per_request + prompt_tokens * self.input + output_tokens * (self.output or 0)
            )
        tier = self.set_tier or (None if extras is None else extras.service_tier)
        rates = _rates_for(self._tier(tier) or self.schedule, prompt_tokens)
        cost = self.per_request + prompt_tokens * rates.input + output_tokens * rates.output
        return cost if extras is None else cost + self._units(extras)

    def bill(
        self,
        prompt_tokens: int,
        output_tokens: int,
        cached: int,
        written: int,
        extras: Extras | None = None,
        now: float = 0.0,
    ) -> int | None:
        """A request's cost in nano-dollars. `cached` and `written` are parts of the prompt."""
        if self.input is None or (self.output is None and output_tokens):
            return None
        schedule = self.schedule
        if self.off_peak:
            minute = int(now // 60) % MINUTES_A_DAY
            for start, end, cheaper in self.off_peak:
                if start <= minute < end:
                    schedule = cheaper
        if extras is not None:
            schedule = self._tier(extras.service_tier) or schedule
        rates, fresh = _rates_for(schedule, prompt_tokens), prompt_tokens - cached - written
        cost = self.per_request + fresh * rates.input + output_tokens * rates.output
        cost += cached * rates.cached_input + written * rates.cache_write
        if extras is not None:
            cost += rates.surcharge(fresh, output_tokens, written, extras) + self._units(extras)
        return min(to_nanos(cost), _DEAREST_REQUEST_NANOS)  # Sums of costs must fit in 64 bits.

    def lacks_a_price_for(self, extras: Extras) -> bool:
        if self.is_free or not self.is_known:
            return False
        return (
            (extras.web_searches > 0 and self.per_web_search is None)
            or (extras.service_tier is not None and self._tier(extras.service_tier) is None)
            or (extras.audio_input + extras.audio_output > 0 and not self.prices_audio)
        )

    def _tier(self, name: str | None) -> Schedule | None:
        for tier, schedule in self.service_tiers:
            if tier == name:
                return schedule
        return None

    def _units(self, extras: Extras) -> int:
        seconds = max(extras.seconds, float(self.min_seconds)) if extras.seconds else 0.0
        return (
            round(seconds * (self.per_second or 0))
            + extras.images * (self.per_image or 0)
            + extras.characters * (self.per_character or 0)
            + extras.web_searches * (self.per_web_search or 0)
        )


def _rates_for(schedule: Schedule, prompt_tokens: int) -> Rates:
    at = len(schedule) - 1
    while at and prompt_tokens <= schedule[at].above:
        at -= 1
    return schedule[at]
