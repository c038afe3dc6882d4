"""During a rollout: which side serves a request, and how that went."""

import math
import random
from dataclasses import replace
from time import monotonic

from fastproxy.dialects.endpoints import RESPONSES, STORED_PREFIX
from fastproxy.errors import Refusal
from fastproxy.gateway.admission.reading import read_request
from fastproxy.gateway.admission.receiving import receive_body
from fastproxy.gateway.call import Call, Trial
from fastproxy.gateway.conversation.store import SessionStore
from fastproxy.gateway.dispatch.attempt import Attempt
from fastproxy.gateway.runtime import Runtime
from fastproxy.gateway.watcher import WorkerWatcher
from fastproxy.routing.catalog import identity_of, models_in
from fastproxy.routing.fleet import UNHEALTHY
from fastproxy.services.inference.facts import RequestFacts
from fastproxy.state.row import Row
from fastproxy.state.sides import CANDIDATE, GROUPS, STABLE

_SHORTEST_TTFT_MS = 5.0
"""Below it, a ratio says more about the gateway's own noise than about a backend."""
_CALLERS_OWN = (
    "rate_limit_exceeded",
    "too_many_concurrent_requests",
    "too_many_end_users",
    "end_user_required",
)


def falls_within(percent: float, salt: object, call: Call) -> tuple[bool, int]:
    """Whether the request's conversation is among that share, and a further hash of it."""
    unit = identity_of(f"{salt}\n{call.caller.name}\n{_conversation_of(call.facts)}")
    return unit % 10_000 < percent * 100, unit // 10_000


class Canary:
    def __init__(self, index: int, watcher: WorkerWatcher, sessions: SessionStore) -> None:
        self._watcher = watcher
        self._sessions = sessions
        self._cells = watcher.board.sides[index]

    async def read(self, call: Call, candidate: Runtime) -> None:
        """Receives and reads the request, under the snapshot that is to serve it."""
        data = await receive_body(call)
        await read_request(call, data)
        rollout = self._watcher.rollout
        if rollout is None or rollout.version != candidate.version:
            return
        is_candidate, unit = falls_within(rollout.percent, rollout.version, call)
        if (key := _key_of(candidate, _named_response(call))) and rollout.state == "running":
            await self._sessions.fetch([key], candidate.view)
            is_candidate = bool(candidate.view.choice(key))
        if rollout.state == "running":
            call.trial = Trial(rollout.stage, CANDIDATE if is_candidate else STABLE, unit % GROUPS)
        if is_candidate:
            caller, table = call.caller, candidate.table
            own = table.anonymous or table.callers[caller.name or ""]
            call.caller = replace(caller, grants=own.grants, audience=own.audience)
            call.runtime = candidate
            call.is_ordinary = candidate.is_ordinary(call.downstream.headers.keys())
            await read_request(call, data)

    async def remember(self, call: Call, attempts: list[Attempt]) -> None:
        """A later turn that names this response must come to the side that knows where it is."""
        usage = attempts[-1].usage if attempts else None
        if call.runtime.is_candidate and call.endpoint is RESPONSES and usage and usage.response_id:
            await self._sessions.keep(
                {_key_of(call.runtime, usage.response_id): 1}, call.runtime.view
            )

    def count(self, call: Call, trial: Trial, row: Row) -> None:
        rollout = self._watcher.rollout
        if rollout is None or rollout.stage != trial.stage or row.error in _CALLERS_OWN:
            return
        has_failed = row.error is not None or _was_rescued(call, row)
        ttft = cost = None
        if row.error is None:
            ttft = math.log(max(row.ttft_ms or row.latency_ms, _SHORTEST_TTFT_MS))
            cost = row.cost
        self._cells.add(trial.stage, trial.side, trial.group, (has_failed, ttft, cost))


def _conversation_of(facts: RequestFacts) -> object:
    if facts.session is not None:
        return facts.session
    try:
        return facts.conversation or random.random()
    except Refusal:
        return random.random()


def _named_response(call: Call) -> str | None:
    if call.endpoint.method != "POST":
        return call.downstream.path.removeprefix(STORED_PREFIX)
    named = call.body.get("previous_response_id") if call.endpoint is RESPONSES else None
    return named if isinstance(named, str) else None


def _key_of(candidate: Runtime, response_id: str | None) -> int:
    return identity_of(f"{candidate.version}\n{response_id}") if response_id else 0


def _was_rescued(call: Call, row: Row) -> bool:
    """Whether a backend failed it, or was passed over because it had failed others before."""
    if any(code != "hedge_lost" for *_, code in row.failed_attempts):
        return True
    runtime, now = call.runtime, monotonic()
    for target in call.decision.targets if runtime.own_peers and call.decision else ():
        models = models_in((target,))
        for backend in (backend for model in models for backend in model.backends):
            peer = runtime.peers[backend.index]
            if peer in runtime.own_peers and (
                runtime.view.health(backend) == UNHEALTHY
                or all(runtime.cooldown_until[key.cooldown_row] > now for key in peer.keys)
            ):
                return True
        if any(model.name == row.model for model in models):
            break
    return False
