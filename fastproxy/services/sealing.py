"""Which backend made each piece of signed reasoning is remembered as a session's choices are."""

from xxhash import xxh3_64_intdigest

UNKNOWN = 0
NOBODY = 1
"""Some backend has refused it, and its maker is not known."""


def seal_key(seal: str) -> int:
    return xxh3_64_intdigest(b"seal " + seal.encode(errors="replace")) >> 1
