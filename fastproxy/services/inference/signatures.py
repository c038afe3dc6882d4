"""The keys under which the session store remembers which backend made a reasoning signature."""

from xxhash import xxh3_64_intdigest

UNKNOWN = 0
NOBODY = 1
"""The origin of a signature that a backend has refused, and whose provider is unknown."""


def signature_key(signature: str) -> int:
    return xxh3_64_intdigest(b"seal " + signature.encode(errors="replace")) >> 1
