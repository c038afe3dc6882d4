"""The end of every authenticated request: its row, its cost, its counters."""

from time import monotonic, time

from fastproxy.config.values import MAX_NAME_LENGTH
from fastproxy.errors import Refusal
from fastproxy.gateway.admission.budgets import note_exhaustion
from fastproxy.gateway.admission.rate_limits import RateLimiter
from fastproxy.gateway.call import Call
from fastproxy.gateway.causes import refusal_cause, upstream_cause
from fastproxy.gateway.charges import Charge
from fastproxy.gateway.dispatch.attempt import Attempt
from fastproxy.gateway.spooling import Spooler
from fastproxy.routing.costs import expected_cost
from fastproxy.routing.facts import Facts, Unknown
from fastproxy.state import counters
from fastproxy.state.board import Board
from fastproxy.state.counters import BUCKETS_MS, HISTOGRAM_CELLS, RESULT_CELLS
from fastproxy.state.row import Row, valid_traceparent
from fastproxy.state.spool import SpoolWriter


class Accountant:
    """Bills one worker's requests, and writes their rows and counters."""

    def __init__(self, index: int, board: Board, spool: SpoolWriter, limiter: RateLimiter) -> None:
        self.spooler = Spooler(spool, board.worker_counters[index])
        self._limiter = limiter
        self._counts = board.worker_counters[index]
        self._unserved_counts = board.unserved_counters[index]
        self._shed = 0

    def count_unauthenticated(self, call: Call) -> None:
        """Such a request leaves no row, or anybody could fill the disk."""
        self._counts[counters.UNAUTHENTICATED] += 1
        self._counts[call.response.status] += 1

    def count_shed(self, so_far: int) -> None:
        """A shed request was never authenticated, so it leaves no row either."""
        more, self._shed = so_far - self._shed, so_far
        self._counts[counters.SHED] += more
        self._counts[503] += more

    def settle(self, call: Call, attempts: list[Attempt]) -> Row:
        """The row is left with `spooler`, which the caller then tells to write or to finish."""
        now, payer = time(), call.payer
        periods = payer.calendar.periods(now)
        caller, peer, last = call.caller, call.peer, attempts[-1] if attempts else None
        row = Row(
            call.id,
            now,
            periods[0],
            call.runtime.version,
            call.endpoint.path,
            caller.name,
            caller.key_id,
            payer.project,
            call.response.status,
            call.result(),
            call.response.error,
            (monotonic() - call.started) * 1000,
        )
        try:
            if call.is_read:
                _add_routing(row, call, call.facts)
            if call.cache_key is not None:
                self._add_cache(row, call)
            if call.original is not None:
                _add_original(row, call.original)
            if call.hooked is not None:
                row.hooks = call.hooked.outcomes
            if peer is not None:
                row.model, row.provider = peer.backend.model, peer.backend.provider
                row.tier, row.endpoint_address = peer.tier, peer.backend.endpoint_address
            if last is not None:
                _add_attempts(row, call, attempts)
                _add_charges(row, call, attempts, periods)
        finally:
            for attempt in attempts:
                attempt.settle(0, periods)  # Only a failure above leaves a hold here.
            if row.error is not None:
                _add_refusal(row, call)
                if row.error == "budget_exhausted":
                    note_exhaustion(call, periods)
            if call.end_user is not None:
                row.end_user = call.end_user.name
                self._limiter.release_end_user(call, call.end_user, row)
            if call.counted is not None:
                self._limiter.release(call, call.counted, row.prompt_tokens + row.completion_tokens)
            self.spooler.add(row)
            self._count(row, self._unserved_counts if peer is None else peer.counters)
        return row

    def _add_cache(self, row: Row, call: Call) -> None:
        self._counts[counters.CACHE_CELLS[call.cache]] += 1
        if call.cache is not None:
            row.cache, row.model, row.tier = (
                call.cache,
                call.cached_model.name,
                call.cached_model.tier,
            )
            row.estimated_cost = 0

    def _count(self, row: Row, cells: "memoryview[int]") -> None:
        if row.original is None:
            self._counts[row.status] += 1
        if row.attempts > 1:
            self._counts[counters.RETRIES] += row.attempts - 1
        cells[RESULT_CELLS[row.result]] += 1
        if row.error is None:
            _observe(cells, counters.LATENCY, row.latency_ms)
        if row.ttft_ms is not None:
            _observe(cells, counters.TTFT, row.ttft_ms)


def _observe(cells: "memoryview[int]", histogram: int, milliseconds: float) -> None:
    bucket = histogram
    for bound in BUCKETS_MS:
        if milliseconds <= bound:
            break
        bucket += 1
    cells[bucket] += 1
    cells[histogram + HISTOGRAM_CELLS - 1] += int(milliseconds * 1000)


def _add_routing(row: Row, call: Call, facts: Facts) -> None:
    row.requested_model = facts.model and facts.model[:MAX_NAME_LENGTH]
    row.stream = facts.stream
    if (decision := call.decision) is not None:
        row.route, row.tag = decision.route, decision.tag
    if not isinstance(facts.known_prompt_tokens, Unknown):
        row.prompt_estimate = facts.known_prompt_tokens
    if not isinstance(facts.known_budget_used_percent, Unknown):
        row.budget_used_percent = facts.known_budget_used_percent
    if facts.classified is not None:
        row.task_type = facts.classified.name
        if not isinstance(facts.known_budget_pressure, Unknown):
            row.budget_pressure = facts.known_budget_pressure
        if not isinstance(facts.known_capabilities, Unknown):
            row.capabilities = tuple(facts.known_capabilities)
    if facts.content_policy.scanner is not None and not isinstance(facts.known_is_private, Unknown):
        row.is_private = facts.known_is_private
    if not isinstance(facts.known_prompt_class, Unknown):
        row.prompt_class = facts.known_prompt_class or ""
    try:
        row.max_tokens = facts.max_tokens
    except Refusal:
        row.max_tokens = None  # Malformed, which is the upstream's to say if no rule asked.
    row.project_pays = row.project is not None
    if not call.is_ordinary:
        row.project = facts.project
        row.session, row.tool = facts.session, facts.tool
        row.profile, row.max_cost = facts.profile, facts.max_cost
        row.pin, row.no_fallback = facts.pin and facts.pin[:MAX_NAME_LENGTH], facts.no_fallback
        given = ((name, facts.headers.get(name)) for name in call.runtime.rule_headers)
        named = call.runtime.rule_headers
        matched = {
            name: value for name, value in given if value is not None and value in named[name]
        }
        row.matched_headers = matched or None
        row.traceparent = valid_traceparent(facts.headers.get("traceparent"))


def _add_original(row: Row, original: Row) -> None:
    """A shadow is the gateway's to pay for."""
    row.principal = row.key_id = None
    row.original = (
        original.id,
        original.model,
        original.error is not None,
        original.latency_ms,
        original.ttft_ms,
        original.prompt_tokens,
        original.completion_tokens,
        original.cost,
    )


def _add_refusal(row: Row, call: Call) -> None:
    refusal = call.response.refusal
    if refusal is not None and refusal[0] == row.error:
        row.refusal = refusal_cause(refusal[0], refusal[1], refusal[2])


def _add_attempts(row: Row, call: Call, attempts: list[Attempt]) -> None:
    for attempt in attempts:
        if attempt.started:
            row.attempts += 1
        if (failure := attempt.failure) is not None:
            backend = attempt.peer.backend
            failed = backend.model, backend.provider, failure.status, failure.code
            row.failed_attempts += (failed,)
            row.upstream_causes += (upstream_cause(failure, call.body),)
        elif attempt.started and call.is_hedged and attempt is not attempts[-1]:
            backend = attempt.peer.backend
            row.failed_attempts += ((backend.model, backend.provider, 0, "hedge_lost"),)
            row.upstream_causes += ((None, None),)
    if call.response.first_output:
        row.ttft_ms = (call.response.first_output - call.started) * 1000


def _add_charges(row: Row, call: Call, attempts: list[Attempt], periods: tuple[int, int]) -> None:
    """Bills each attempt that its provider charges for, to its own model."""
    last, peer = attempts[-1], call.peer
    is_the_rows = peer is not None and peer.backend is last.peer.backend
    if is_the_rows and last.usage is not None:
        charge = last.charge(last.usage, row.time)
        _spend(last, charge, periods)
        row.prompt_tokens, row.completion_tokens = charge.prompt, charge.completion
        row.cached_tokens, row.cache_write_tokens = charge.cached, charge.written
        row.cost, row.usage_estimated = charge.cost, charge.is_estimate
        row.stop_reason, row.estimated_cost = last.usage.stop_reason, _expected(last, call.facts)
    if is_the_rows and len(attempts) == 1:
        return
    row.hedged = call.is_hedged
    prompt = 0 if last.usage is None else last.usage.prompt or 0
    for attempt in attempts[:-1] if is_the_rows else attempts:
        if attempt.usage is not None:
            charge, backend = attempt.charge(attempt.usage, row.time, prompt), attempt.peer.backend
            _spend(attempt, charge, periods)
            tokens = charge.prompt, charge.completion, charge.cached, charge.written
            row.other_charges += ((backend.model, backend.provider, *tokens, charge.cost),)
            row.lacks_a_price |= row.cost is None or charge.cost is None
            if charge.cost:
                row.cost = (row.cost or 0) + charge.cost
                row.usage_estimated |= charge.is_estimate
                row.hedge_cost += charge.cost if attempt.failure is None else 0


def _spend(attempt: Attempt, charge: Charge, periods: tuple[int, int]) -> None:
    attempt.settle(charge.cost or 0, periods)
    cells = attempt.peer.counters
    cells[counters.PROMPT_TOKENS] += charge.prompt
    cells[counters.COMPLETION_TOKENS] += charge.completion
    if charge.cached or charge.written:
        cells[counters.CACHED_TOKENS] += charge.cached
        cells[counters.CACHE_WRITE_TOKENS] += charge.written
    if charge.cost:
        cells[counters.COST_NANOS] += charge.cost


def _expected(attempt: Attempt, facts: Facts) -> int | None:
    if attempt.expected_cost is not None:
        return attempt.expected_cost
    try:
        return expected_cost(attempt.peer.backend, facts)
    except Refusal:
        return None
