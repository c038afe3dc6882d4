"""How long a model's backends usually take, learnt from their answers."""

import math
from typing import Final

SPEED_FLOATS: Final = 4

_FIXED: Final = 0
_PER_PROMPT_TOKEN: Final = 1
_PER_OUTPUT_TOKEN: Final = 2
_SAMPLES: Final = 3

_GUESSED_FIXED: Final = 0.05
_GUESSED_PER_PROMPT_TOKEN: Final = 1e-4
_GUESSED_PER_OUTPUT_TOKEN: Final = 0.02
_LEARNING_RATE: Final = 0.03
_SCALE_RATE: Final = 0.01
_DIVISION_RATE: Final = 0.005
_JITTER_SECONDS: Final = 0.01
"""Added to both sides of a comparison, since a few milliseconds say nothing of an engine."""
_LARGEST_LAG: Final = 5.0
_SMALLEST_TERM: Final = 1e-8


class UsualSpeed:
    """Seconds = a fixed time + a time for each prompt token read + a time for each output token.

    The three are fitted by gradient descent on logarithms, so they stay positive, and find any
    scale in a few answers. Any worker writes, without a lock.
    """

    def __init__(self, cells: "memoryview[float]", fleet_size: int) -> None:
        self._cells = cells
        self.fleet_size = fleet_size

    def reading_seconds(self, prompt_tokens: int) -> float:
        return (self._cells[_PER_PROMPT_TOKEN] or _GUESSED_PER_PROMPT_TOKEN) * prompt_tokens

    def first_token_seconds(self, prompt_tokens: int) -> float:
        return (self._cells[_FIXED] or _GUESSED_FIXED) + self.reading_seconds(prompt_tokens)

    def learn(self, seconds: float, prompt_tokens: int, output_tokens: int) -> float:
        """Returns the answer's lag: the logarithm of its time over the usual one."""
        cells = self._cells
        fixed = cells[_FIXED] or _GUESSED_FIXED
        per_prompt = cells[_PER_PROMPT_TOKEN] or _GUESSED_PER_PROMPT_TOKEN
        per_output = cells[_PER_OUTPUT_TOKEN] or _GUESSED_PER_OUTPUT_TOKEN
        reading, writing = per_prompt * prompt_tokens, per_output * output_tokens
        usual = fixed + reading + writing
        samples = cells[_SAMPLES]
        cells[_SAMPLES] = samples + 1
        if not samples:
            scale = max(seconds, 1e-4) / usual
            cells[_FIXED] = fixed * scale
            cells[_PER_PROMPT_TOKEN] = per_prompt * scale
            cells[_PER_OUTPUT_TOKEN] = per_output * scale
            return 0.0
        lag = math.log((seconds + _JITTER_SECONDS) / (usual + _JITTER_SECONDS))
        lag = min(max(lag, -_LARGEST_LAG), _LARGEST_LAG)
        scale, rate = 0.0, max(1 / math.sqrt(samples + 3), _LEARNING_RATE)
        if output_tokens:
            # A whole answer's time says little of how it divides, so it mostly sets the scale.
            scale, rate = max(1 / (samples + 1), _SCALE_RATE) * lag, _DIVISION_RATE
            cells[_PER_OUTPUT_TOKEN] = _moved(per_output, scale + rate * lag * writing / usual)
        cells[_FIXED] = _moved(fixed, scale + rate * lag * fixed / usual)
        cells[_PER_PROMPT_TOKEN] = _moved(per_prompt, scale + rate * lag * reading / usual)
        return lag


def _moved(seconds: float, step: float) -> float:
    return max(seconds * math.exp(step), _SMALLEST_TERM)
