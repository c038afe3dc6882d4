"""Counting a request against the engine that it was sent to, and learning from the answer.

Nothing here reads a clock, so the simulator in bench/ runs this very code.
"""

import math
from heapq import heappop, heappush
from typing import Final

from fastproxy.dialects.answer.usage import Usage
from fastproxy.errors import Refusal
from fastproxy.routing.balancing.affinity import held_depth, is_engine
from fastproxy.routing.blocks import BLOCK_ENDS, PromptBlocks
from fastproxy.routing.catalog import Backend
from fastproxy.routing.facts import Facts
from fastproxy.services.placement.outbox import Outbox
from fastproxy.services.snapshot.live import LiveView
from fastproxy.state.prefixes import ABSENT

_LEAST_TELLING_BYTES: Final = 2048
"""A shorter prefix says little of the cache's size: templates and rounding account for as much."""


class Placement:
    """One attempt at a backend that `cache-affinity` chooses among."""

    def __init__(
        self, worker: int, outbox: Outbox | None, view: LiveView, backend: Backend, now: float
    ) -> None:
        self._worker = worker
        self._outbox = outbox
        self._server = backend.server
        self._engine = engine = view.engine(backend)
        self._speed = view.speeds[backend.placed_by or ""]
        self._salt = view.salt(backend)
        self._started = now
        self._is_trial = engine.is_due_for_trial(now)
        self._prompt: PromptBlocks | None = None
        self._depth = 0
        self._waiting = 0
        """Its tokens that are counted as waiting."""
        self._to_read = 0
        """What the engine had to read before the first token: those, and the ones ahead."""
        self._test_bytes = self._test_age = 0
        """Where a block of a known age ends. The usage will show whether it was still cached."""
        self._has_output = self._has_ended = False
        engine.note_placement(now, self._speed.fleet_size)

    def count_prompt(self, prompt: PromptBlocks, depth: int, now: float) -> None:
        """`depth` is how many of its blocks the engine is thought to hold."""
        engine = self._engine
        self._prompt, self._depth = prompt, depth
        self._waiting = uncached = int(prompt.tokens - prompt.held_tokens(depth))
        self._to_read = engine.waiting_tokens() + uncached
        if prompt.size >= _LEAST_TELLING_BYTES:
            self._pick_test_block(prompt.hashes)
        engine.waiting[self._worker] += uncached
        engine.cache.add(prompt.hashes, self._salt, uncached)
        engine.post_status(now)
        if self._outbox is not None:
            self._outbox.note_change(self._server, 1, uncached)
            self._outbox.note_blocks(self._server, self._salt, prompt.hashes, uncached)

    def count_without_prompt(self, tokens: int, now: float) -> None:
        """For a hosted provider, of which only the speed is learnt."""
        self._to_read = tokens
        self._engine.post_status(now)

    def read_by(self) -> float:
        """When the engine should have read the prompt, at its measured speed."""
        return self._started + self._engine.slowness() * self._speed.reading_seconds(self._to_read)

    def note_read(self, now: float) -> None:
        if self._waiting:
            self._stop_waiting()
            self._engine.post_status(now)

    def note_first_output(self, now: float) -> None:
        self._has_output = True
        self._learn_speed(now, 0)
        self._stop_waiting()
        self._engine.post_status(now)

    def end(self, usage: Usage | None, streams: bool, now: float) -> int:
        """Call it once the slot is free. Returns how many cached tokens were predicted."""
        if self._has_ended:
            return 0
        self._has_ended, predicted = True, 0
        if usage is not None and usage.prompt and not usage.is_partial:
            if not self._has_output:
                self._learn_speed(now, usage.completion or 0)
            predicted = self._learn_cache(usage.prompt, usage.cached)
        elif not self._has_output:
            self._end_unanswered(usage is None, streams, now)
        self._stop_waiting()
        self._engine.post_status(now)
        if self._outbox is not None and self._prompt is not None:
            self._outbox.note_change(self._server, -1, 0)
        return predicted

    def _end_unanswered(self, has_failed: bool, streams: bool, now: float) -> None:
        # Such a wait is only a lower bound, so it counts only where it is already too long.
        if streams and now - self._started > self._speed.first_token_seconds(self._to_read):
            self._learn_speed(now, 0)
        if self._prompt is not None and (has_failed or streams):
            unread = self._prompt.hashes[self._depth :]
            self._engine.cache.remove(unread, self._salt)
            if self._outbox is not None:
                self._outbox.note_blocks(self._server, self._salt, unread, None)

    def _stop_waiting(self) -> None:
        if waiting := self._waiting:
            self._waiting = 0
            self._engine.waiting[self._worker] -= waiting
            if self._outbox is not None:
                self._outbox.note_change(self._server, 0, -waiting)

    def _learn_speed(self, now: float, output_tokens: int) -> None:
        lag = self._speed.learn(now - self._started, self._to_read, output_tokens)
        self._engine.note_lag(lag, self._is_trial, self._prompt is None)

    def _pick_test_block(self, hashes: list[int]) -> None:
        """Blocks that are thought to be evicted count too, or a size could never grow again."""
        cache, depth = self._engine.cache, self._depth
        while depth < len(hashes) and cache.age(hashes[depth] ^ self._salt) != ABSENT:
            depth += 1
        # Not the very last, since text and tokens don't keep exactly in step.
        if depth > 1 and BLOCK_ENDS[depth - 1] >= _LEAST_TELLING_BYTES:
            self._test_age = cache.age(hashes[depth - 2] ^ self._salt)
            self._test_bytes = 0 if self._test_age == ABSENT else BLOCK_ENDS[depth - 1]

    def _learn_cache(self, prompt_tokens: int, cached: int) -> int:
        prompt, cache = self._prompt, self._engine.cache
        if prompt is None or not prompt.size:
            return 0
        predicted = int(prompt_tokens * prompt.held_tokens(self._depth) / prompt.tokens)
        cache.note_usage(prompt_tokens, cached, predicted)
        if self._test_bytes:
            cached_bytes = prompt.size * (cached / prompt_tokens)
            if cached_bytes >= self._test_bytes:
                cache.note_hit(self._test_age)
            elif cached_bytes < 0.6 * self._test_bytes:
                cache.note_miss(self._test_age)
        return predicted


class Placer:
    """One worker's placements."""

    def __init__(self, worker: int, outbox: Outbox | None) -> None:
        self._worker = worker
        self._outbox = outbox
        self._unread: list[tuple[float, int, Placement]] = []
        """A heap of plain calls, by when their prompts should have been read."""
        self._count = 0

    def place(
        self, view: LiveView, backend: Backend, facts: Facts, streams: bool, now: float
    ) -> Placement:
        placement = Placement(self._worker, self._outbox, view, backend, now)
        prompt = facts.blocks if is_engine(backend, view) else None
        if prompt is None:
            placement.count_without_prompt(_estimate(facts), now)
            return placement
        placement.count_prompt(prompt, held_depth(backend, prompt, view), now)
        if (demand := facts.demand) is not None:
            view.note_demand(demand[0], demand[1], demand[2])
        if not streams:
            self._count += 1
            heappush(self._unread, (placement.read_by(), self._count, placement))
        return placement

    def remember_choice(self, view: LiveView, key: int, choice: int) -> None:
        """Keeps a conversation at a hosted provider, on whichever node its next turn arrives."""
        view.remember_choice(key, choice)
        if self._outbox is not None:
            self._outbox.note_choice(key, choice)

    def next_due(self) -> float:
        return self._unread[0][0] if self._unread else math.inf

    def release_due(self, now: float) -> None:
        """Stops counting the tokens of plain calls that should have been read by now."""
        unread = self._unread
        while unread and unread[0][0] <= now:
            heappop(unread)[2].note_read(now)


def _estimate(facts: Facts) -> int:
    try:
        return facts.prompt_tokens or 0
    except Refusal:  # It is for the upstream to say what is wrong with the prompt.
        return 0
