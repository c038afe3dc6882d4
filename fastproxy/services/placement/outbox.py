"""What a worker tells the cluster's other nodes about its placements."""

from collections.abc import Callable
from typing import Final

import msgspec

from fastproxy.services.placement.report import Blocks, Report

MOST_BLOCK_LISTS: Final = 256
"""In one report. Any more are dropped, so that a slow Redis can't fill the worker's memory."""


class Outbox:
    def __init__(self, node: str, worker: int, on_news: Callable[[], None]) -> None:
        self._node = node
        self._worker = worker
        self._on_news = on_news
        self._loads: dict[str, tuple[int, int]] = {}
        self._blocks: list[Blocks] = []

    @property
    def has_open_requests(self) -> bool:
        return bool(self._loads)

    def note_change(self, server: str, requests: int, waiting_tokens: int) -> None:
        before = self._loads.pop(server, (0, 0))
        if before[0] + requests:
            self._loads[server] = before[0] + requests, before[1] + waiting_tokens
        self._on_news()

    def note_blocks(self, server: str, salt: int, hashes: list[int], new: int | None) -> None:
        if len(self._blocks) < MOST_BLOCK_LISTS:
            self._blocks.append((server, salt, hashes, new))

    def take_report(self) -> bytes:
        blocks, self._blocks = self._blocks, []
        return msgspec.msgpack.encode(Report(self._node, self._worker, self._loads, blocks))
