"""The prompts whose answers are cached: the index, with the guards in front of it."""

import hashlib
import itertools

from fastproxy.embedder.guards import Traits, may_share_answer
from fastproxy.embedder.index import Index
from fastproxy.embedder.vectors import Vector

_MOST_MATCHES = 4
_MOST_CANDIDATES = 32


class CachedPrompts(Index[tuple[bytes, bytes, Traits]]):
    def remember(
        self, partition: bytes, traits: Traits, vector: Vector, key: bytes, now: float
    ) -> None:
        self.add(_group(partition, traits), vector, (key, partition, traits), now)

    def find(
        self, partition: bytes, traits: Traits, vector: Vector, threshold: float
    ) -> list[bytes]:
        nearest = self.nearest(_group(partition, traits), vector, threshold)
        keys = dict.fromkeys(
            key
            for key, its_partition, its_traits in itertools.islice(nearest, _MOST_CANDIDATES)
            if its_partition == partition and may_share_answer(traits, its_traits)
        )
        return list(keys)[:_MOST_MATCHES]


def _group(partition: bytes, traits: Traits) -> int:
    """A prompt's index group. Prompts that differ in a number never share a shortlist."""
    return int.from_bytes(hashlib.blake2b(partition + traits.exact, digest_size=8).digest())
