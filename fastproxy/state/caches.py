"""What is known of an engine's prefix cache: its clock, its size and its hits."""

from typing import Final

from fastproxy.state.prefixes import ABSENT, PrefixIndex, age_at

CACHE_INTS: Final = 8
CACHE_FLOATS: Final = 3
ASSUMED_TOKENS: Final = 4_000_000
"""Until more is known. Too large a size soon shows in misses, where too small a one may not."""

_CLOCK: Final = 0
_EMPTIED_AT: Final = 1
_SIZE: Final = 2
_OLDEST_HIT: Final = 3
_PUBLISHED_SIZE: Final = 4
_REPORTS_HITS: Final = 5
_STARTED_AT: Final = 6
_TOKENS_READ: Final = 7
_PROMPT: Final = 0
_CACHED: Final = 1
_PREDICTED: Final = 2

_SHARE_DECAY: Final = 0.99


class EngineCache:
    """The clock counts the tokens that the engine has cached, so a block ages as in an LRU cache.

    Any worker writes, without a lock: a lost update only makes an estimate a little worse.
    """

    def __init__(
        self, index: PrefixIndex, row: int, counts: "memoryview[int]", sums: "memoryview[float]"
    ) -> None:
        self._index = index
        self._row = row
        self._counts = counts
        self._sums = sums

    def size(self) -> int:
        """In tokens."""
        return self._counts[_SIZE] or ASSUMED_TOKENS

    def age(self, block: int) -> int:
        """`ABSENT` unless the engine has been sent the block since it started."""
        stamp = self._index.stamp(block, self._row)
        if stamp < 0:
            return ABSENT
        clock = self._counts[_CLOCK]
        age = age_at(clock, stamp)
        return age if age < clock - self._counts[_EMPTIED_AT] else ABSENT

    def holds(self, block: int) -> bool:
        age = self.age(block)
        return age != ABSENT and age < self.size()

    def add(self, blocks: list[int], salt: int, new_tokens: int) -> None:
        clock = self._counts[_CLOCK] + new_tokens + 1
        self._counts[_CLOCK] = clock
        # Stamped a little early, so that a worker which loses a race can't put the clock behind it.
        self._index.add(blocks, salt, self._row, clock - new_tokens)

    def remove(self, blocks: list[int], salt: int) -> None:
        self._index.remove(blocks, salt, self._row)

    def shares(self) -> tuple[float | None, float | None]:
        """Of the last hundred or so prompts' tokens: reported as cached, and predicted to be."""
        prompt = self._sums[_PROMPT]
        if not prompt:
            return None, None
        reported = min(self._sums[_CACHED] / prompt, 1) if self._counts[_REPORTS_HITS] else None
        return reported, min(self._sums[_PREDICTED] / prompt, 1)

    def note_usage(self, prompt: int, cached: int, predicted: int) -> None:
        sums = self._sums
        sums[_PROMPT] = sums[_PROMPT] * _SHARE_DECAY + prompt
        sums[_CACHED] = sums[_CACHED] * _SHARE_DECAY + cached
        sums[_PREDICTED] = sums[_PREDICTED] * _SHARE_DECAY + predicted
        if cached:
            self._counts[_REPORTS_HITS] = 1

    def note_hit(self, age: int) -> None:
        if age > self._counts[_OLDEST_HIT]:
            self._counts[_OLDEST_HIT] = age
            self._counts[_SIZE] = max(self.size(), age + age // 4)

    def note_miss(self, age: int) -> None:
        """A block that is younger than recent hits was missed for another reason than its age."""
        size, oldest_hit = self.size(), self._counts[_OLDEST_HIT]
        if self._counts[_REPORTS_HITS] and age < size:
            self._counts[_OLDEST_HIT] = oldest_hit - oldest_hit // 20
            if age > oldest_hit:
                self._counts[_SIZE] = max(age, size // 2)

    # Written by the scraper.

    def note_metrics(self, size: int, started_at: int, tokens_read: int) -> bool:
        """Each is 0 if the engine does not publish it. True if they show that it has restarted."""
        counts = self._counts
        if size and size != counts[_PUBLISHED_SIZE]:
            counts[_PUBLISHED_SIZE] = counts[_SIZE] = size
        has_restarted = tokens_read < counts[_TOKENS_READ] or counts[_STARTED_AT] not in (
            0,
            started_at,
        )
        counts[_STARTED_AT], counts[_TOKENS_READ] = started_at, tokens_read
        return has_restarted

    def empty(self) -> None:
        self._counts[_EMPTIED_AT] = self._counts[_CLOCK]

    def forget(self) -> None:
        """The clock goes on, since the index still has cells with its stamps."""
        self.empty()
        for cell in range(_SIZE, CACHE_INTS):
            self._counts[cell] = 0
        for cell in range(CACHE_FLOATS):
            self._sums[cell] = 0.0
