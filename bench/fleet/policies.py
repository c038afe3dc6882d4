"""Policies that run inside the simulator. To try a new one, add a class to `POLICIES`."""

import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import orjson
from xxhash import xxh3_64_intdigest

from bench.fleet.engine import CACHE_TOKENS, Job
from bench.fleet.traces import Request
from fastproxy.config.schema import Config
from fastproxy.dialects.answer.usage import Usage
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.dialects.request.prefix import prompt_text
from fastproxy.routing.balancing.backends import leading_backend
from fastproxy.routing.blocks import PromptBlocks
from fastproxy.routing.compiler import anonymous_caller, compile_table
from fastproxy.routing.facts import Facts
from fastproxy.services.placement.placer import Placement, Placer
from fastproxy.services.snapshot.live import LiveView
from fastproxy.state.board import Board
from fastproxy.state.cells import EngineState

_STATUS_SECONDS = 0.25


class Policy:
    """This base class is round robin. Times are simulated seconds."""

    def __init__(self, engines: int) -> None:
        self.loads = [0] * engines
        self.turns = count()

    def choose(self, request: Request, job: Job, now: float) -> int:
        return next(self.turns) % len(self.loads)

    def on_first_token(self, job: Job, now: float) -> None:
        """Only for streams."""

    def on_finish(self, job: Job, engine: int, now: float) -> None:
        pass

    def idlest(self) -> int:
        first, size = next(self.turns), len(self.loads)
        return min(((first + step) % size for step in range(size)), key=self.loads.__getitem__)


class LeastLoaded(Policy):
    def choose(self, request: Request, job: Job, now: float) -> int:
        return self.idlest()


class ByConversation(Policy):
    """As commit 08ae2dc: a conversation stays, unless its engine has clearly more requests."""

    def __init__(self, engines: int) -> None:
        super().__init__(engines)
        self._served: dict[int, int] = {}

    def choose(self, request: Request, job: Job, now: float) -> int:
        opening = request.blocks[request.answers_at[0] - 1 if request.answers_at else -1]
        drawn = xxh3_64_intdigest(b"%d" % opening) % len(self.loads)
        engine, idlest = self._served.get(opening, drawn), self.idlest()
        if self.loads[engine] >= self.loads[idlest] + max(3, self.loads[idlest] / 4):
            engine = idlest
        self._served[opening] = engine
        return engine


class LongestPrefix(Policy):
    """After SGLang's cache-aware routers: the longest prefix, unless loads are far apart."""

    def __init__(self, engines: int) -> None:
        super().__init__(engines)
        self._holders: dict[int, set[int]] = {}

    def choose(self, request: Request, job: Job, now: float) -> int:
        engine, most, least = self.idlest(), max(self.loads), min(self.loads)
        known = [self._holders[block] for block in request.blocks if block in self._holders]
        if len(known) > 0.3 * len(request.blocks) and (most <= least + 8 or most <= 1.5 * least):
            engine = min(known[-1], key=self.loads.__getitem__)
        for block in request.blocks:
            self._holders.setdefault(block, set()).add(engine)
        return engine


class CacheAffinity(Policy):
    """The gateway's own code, on a real board. It sees only the text, and what answers report."""

    def __init__(self, engines: int, speed: float = 1) -> None:
        """The gateway's clock runs `speed` times slower than the simulated one."""
        super().__init__(engines)
        providers: dict[str, Any] = {str(n): {"base_url": "http://x/v1"} for n in range(engines)}
        models = {"m": {"backends": list(providers)}}
        config = Config.model_validate({"providers": providers, "models": models})
        with tempfile.TemporaryDirectory() as folder:
            board = Board.create(Path(folder, "board"), 1)
            self.view = LiveView(compile_table(config, providers), config, 1, board, set())
        for engine in self.view.engines.values():
            engine.server.note_engine_state(EngineState.ACTIVE)
            engine.cache.note_metrics(CACHE_TOKENS, 0, 0)
        self._caller = anonymous_caller(config)
        self._model = self.view.table.entries["m"].models[0]
        self._placer = Placer(0, None)
        self._placements: dict[Job, tuple[Placement, bool]] = {}
        self._speed = speed
        self._post_at = 0.0

    def choose(self, request: Request, job: Job, now: float) -> int:
        view, now = self.view, now / self._speed
        self._placer.release_due(now)
        if now >= self._post_at:  # As the scraper does.
            self._post_at = now + _STATUS_SECONDS
            for engine in view.engines.values():
                engine.post_status(now)
        body = JsonBody(orjson.dumps({"messages": request.messages()}))
        facts = Facts(self._caller, "m", request.streams, {})
        facts.assume(blocks=PromptBlocks(*prompt_text(body)))
        backend = (leading_backend(self._model, facts, view) or self._model.group.options[0]).choice
        view.engine(backend).server.inflight[0] += 1
        placement = self._placer.place(view, backend, facts, request.streams, now)
        self._placements[job] = placement, request.streams
        return backend.index

    def on_first_token(self, job: Job, now: float) -> None:
        self._placements[job][0].note_first_output(now / self._speed)

    def on_finish(self, job: Job, engine: int, now: float) -> None:
        self.view.engine(self._model.backends[engine]).server.inflight[0] -= 1
        placement, streams = self._placements.pop(job)
        usage = Usage(job.prompt_tokens, job.output_tokens, job.cached_tokens)
        placement.end(usage, streams, now / self._speed)


OURS = "cache-affinity"
POLICIES: dict[str, Callable[[int], Policy]] = {
    OURS: CacheAffinity,
    "by-conversation": ByConversation,
    "longest-prefix": LongestPrefix,
    "least-loaded": LeastLoaded,
    "round-robin": Policy,
}
