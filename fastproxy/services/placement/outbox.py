"""What a worker tells the cluster's other nodes about its placements."""

from collections.abc import Callable
from typing import Final

import msgspec

from fastproxy.services.placement.report import Blocks, Report

MOST_BLOCK_LISTS: Final = 256
"""In one report. Any more are dropped, so that a slow Redis can't fill the worker's memory."""
_MOST_CHOICES: Final = 4096


class Outbox:
    def __init__(self, node: str, worker: int, on_news: Callable[[], None]) -> None:
        self._node = node
        self._worker = worker
        self._on_news = on_news
        self._loads: dict[str, tuple[int, int]] = {}
        self._blocks: list[Blocks] = []
        self._choices: dict[int, int] = {}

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

    def note_choice(self, key: int, choice: int) -> None:
        if len(self._choices) < _MOST_CHOICES:
            self._choices[key] = choice
            self._on_news()

    def take_report(self) -> bytes:
        report = Report(self._node, self._worker, self._loads, self._blocks, self._choices)
        self._blocks, self._choices = [], {}
        return msgspec.msgpack.encode(report)
