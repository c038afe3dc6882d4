"""One worker's placements, as they travel to the cluster's other nodes."""

import msgspec

Blocks = tuple[str, int, list[int], int | None]
"""A server, a salt, block hashes, and how many tokens were new; None takes the blocks back."""


class Report(msgspec.Struct, array_like=True):
    node: str
    worker: int
    loads: dict[str, tuple[int, int]]
    """The worker's open requests and waiting tokens in full, so that a report may be lost."""
    blocks: list[Blocks]
    choices: dict[int, int]
    """Where conversations went among hosted providers."""
