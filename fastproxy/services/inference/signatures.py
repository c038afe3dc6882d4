"""The keys under which the session store remembers which backend made a reasoning signature."""

from xxhash import xxh3_64_intdigest

UNKNOWN = 0
NOBODY = 1
"""Some backend has refused it, and its maker is not known."""


def signature_key(signature: str) -> int:
    return xxh3_64_intdigest(b"seal " + signature.encode(errors="replace")) >> 1
