"""A prompt as a chain of block hashes. Two prompts with an equal hash agree up to that block."""

from typing import Final

from xxhash import xxh3_64_intdigest

_BYTES_PER_TOKEN: Final = 4
_SMALLEST_BLOCK: Final = 256
_GROWTH: Final = 7
_LONGEST_PROMPT: Final = 2**25
"""In bytes. No engine's window holds this much, so the rest is not hashed."""
_OPENING_SAMPLE: Final = 128
_SHORT_PROMPT: Final = 2**15


def _block_ends() -> list[int]:
    """Blocks grow with their offset, so a prompt of 200 kB has 42 and one of 2 MB has 59."""
    ends = [0]
    while ends[-1] <= _LONGEST_PROMPT:
        ends.append(ends[-1] + max(ends[-1] // _GROWTH, _SMALLEST_BLOCK))
    return ends


BLOCK_ENDS: Final = _block_ends()
"""How many bytes the first n blocks cover."""


class PromptBlocks:
    def __init__(self, text: bytes, opening: int) -> None:
        """`opening` is how many bytes of `text` come before the first answer."""
        self.size = size = min(len(text), _LONGEST_PROMPT)
        self.tokens = size / _BYTES_PER_TOKEN
        self.hashes: list[int] = []
        """One for each whole block. They have 62 bits, which compiled code keeps in a register."""
        # A view saves copying long blocks, but takes longer to slice.
        whole = memoryview(text) if size > _SHORT_PROMPT else text
        depth, seed = 1, 0
        while (end := BLOCK_ENDS[depth]) <= size:
            seed = xxh3_64_intdigest(whole[BLOCK_ENDS[depth - 1] : end], seed) >> 2
            self.hashes.append(seed)
            depth += 1
        sample = text[max(opening - _OPENING_SAMPLE, 0) : opening]
        self.draw: float = (xxh3_64_intdigest(sample, opening) >> 40) / 2**24
        """From 0 to 1, and the same for all turns of a conversation. It breaks ties."""

    def set_apart(self, identity: int) -> None:
        """Makes the hashes differ from those of the same prompt under another identity."""
        self.hashes = [each ^ (identity % 2**62) for each in self.hashes]

    def held_tokens(self, depth: int) -> float:
        """With `depth` blocks held, the shared prefix ends, on average, halfway into the next."""
        if not depth:
            return 0.0
        return (BLOCK_ENDS[depth] + min(BLOCK_ENDS[depth + 1], self.size)) / (2 * _BYTES_PER_TOKEN)

    def depth_beyond(self, tokens: float) -> int:
        """The least depth that holds more than `tokens`; one past the last if none does."""
        low, high = 0, len(self.hashes) + 1
        while low < high:
            middle = (low + high) >> 1
            if self.held_tokens(middle) > tokens:
                high = middle
            else:
                low = middle + 1
        return low
