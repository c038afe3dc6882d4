"""A model of an inference engine. It reads no clock: its owner says how far time has come.

The engine works in steps, first come first served. A step reads up to `STEP_TOKENS` uncached prompt
tokens and gives each running request one token. The prefill speed and step size are llm-d's for a
32B model on two H100s; the other constants are assumed.
"""

import math
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from itertools import count

BLOCK_TOKENS = 512
STEP_TOKENS = 8192
STEP_SECONDS = 0.012
PREFILL_TOKENS_PER_SECOND = 20_480
SECONDS_PER_RUNNING_TOKEN = 40e-9
CACHE_TOKENS = 3_000_000


@dataclass(eq=False)
class Job:
    blocks: Sequence[Hashable]
    """Each names `BLOCK_TOKENS` of the prompt and all before them. The last may be partial."""
    prompt_tokens: int
    output_tokens: int
    on_first_token: Callable[[float], None]
    on_finish: Callable[[float], None]
    cached_tokens: int = 0
    unread_tokens: int | None = None
    """None until the engine begins to read the prompt."""


class Engine:
    def __init__(self, slowdown: float = 1, cache_tokens: int = CACHE_TOKENS) -> None:
        self.slowdown = slowdown
        """What every step's time is multiplied by. It may be changed at any time."""
        self.cache_tokens = cache_tokens
        self.due = math.inf
        """When the steps under way end, and `advance` has something to do."""
        self.prompt_tokens = self.cached_tokens = 0
        self._cache: OrderedDict[Hashable, None] = OrderedDict()
        self._waiting: deque[Job] = deque()
        self._starting: list[Job] = []
        """Jobs whose last prompt tokens are read in the step under way."""
        self._running: list[tuple[int, int, Job]] = []
        """A heap, by the step at which each ends."""
        self._running_tokens = self._steps_done = self._steps_under_way = 0
        self._step_seconds = 0.0
        self._order = count()

    @property
    def running(self) -> int:
        return len(self._running) + len(self._starting)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def submit(self, job: Job, now: float) -> None:
        self.advance(now)
        self._waiting.append(job)
        if self.due == math.inf:
            self._begin_steps(now)
        else:
            self._end_with_this_step(now)

    def cancel(self, job: Job, now: float) -> None:
        self.advance(now)
        if job in self._waiting:
            self._waiting.remove(job)
        elif job in self._starting:
            self._starting.remove(job)
        elif len(others := [each for each in self._running if each[2] is not job]) < len(
            self._running
        ):
            self._running = others
            heapify(others)
            self._running_tokens -= job.prompt_tokens
            self._end_with_this_step(now)

    def advance(self, now: float) -> None:
        while (ended := self.due) <= now:
            self._steps_done += self._steps_under_way
            started, self._starting = self._starting, []
            for job in started:
                last_step = self._steps_done + job.output_tokens - 1
                heappush(self._running, (last_step, next(self._order), job))
                self._running_tokens += job.prompt_tokens
                job.on_first_token(ended)
            while self._running and self._running[0][0] <= self._steps_done:
                job = heappop(self._running)[2]
                self._running_tokens -= job.prompt_tokens
                job.on_finish(ended)
            self._begin_steps(ended)

    def _begin_steps(self, now: float) -> None:
        if not (self._waiting or self._running):
            self.due = math.inf
            return
        # Steps that only decode are all alike, so they are taken together until a request ends.
        self._steps_under_way = 1 if self._waiting else self._running[0][0] - self._steps_done
        self._step_seconds = self.slowdown * (
            STEP_SECONDS
            + self._read_prompts() / PREFILL_TOKENS_PER_SECOND
            + self._running_tokens * SECONDS_PER_RUNNING_TOKEN
        )
        self.due = now + self._steps_under_way * self._step_seconds

    def _end_with_this_step(self, now: float) -> None:
        unbegun = min(int((self.due - now) / self._step_seconds), self._steps_under_way - 1)
        self._steps_under_way -= unbegun
        self.due -= unbegun * self._step_seconds

    def _read_prompts(self) -> int:
        room = STEP_TOKENS
        while room and self._waiting:
            job = self._waiting[0]
            if job.unread_tokens is None:
                job.unread_tokens = job.prompt_tokens - self._use_cache(job)
            read = min(job.unread_tokens, room)
            job.unread_tokens -= read
            room -= read
            if not job.unread_tokens:
                self._starting.append(self._waiting.popleft())
        return STEP_TOKENS - room

    def _use_cache(self, job: Job) -> int:
        """Returns the job's cached tokens, and caches the rest of its whole blocks."""
        cache, whole = self._cache, job.blocks[: job.prompt_tokens // BLOCK_TOKENS]
        hits = next((at for at, block in enumerate(whole) if block not in cache), len(whole))
        for block in reversed(whole):  # As in vLLM, a prompt's end is evicted before its start.
            cache[block] = None
            cache.move_to_end(block)
        while len(cache) * BLOCK_TOKENS > self.cache_tokens:
            cache.popitem(last=False)
        job.cached_tokens = min(hits * BLOCK_TOKENS, job.prompt_tokens - 1)
        self.prompt_tokens += job.prompt_tokens
        self.cached_tokens += job.cached_tokens
        return job.cached_tokens
