"""Request, token and concurrency limits, exact across workers."""

from time import monotonic
from typing import Final

from fastproxy.errors import Refusal
from fastproxy.gateway.admission.leases import beyond_lease
from fastproxy.gateway.call import Call
from fastproxy.gateway.server.downstream import ResponseHeaders
from fastproxy.services.budgets.end_user_limits import EndUser
from fastproxy.services.budgets.end_users import EndUserPolicy
from fastproxy.services.budgets.payers import Rate
from fastproxy.state.accounts import WINDOW_SECONDS
from fastproxy.state.board import Board
from fastproxy.state.row import Row

_HEADERS: Final = {
    unit: tuple(f"x-ratelimit-{part}-{unit}" for part in ("limit", "remaining", "reset"))
    for unit in ("requests", "tokens")
}
_FULL_WINDOW: Final = f"{WINDOW_SECONDS}s"


class RateLimiter:
    def __init__(self, index: int, board: Board) -> None:
        self._index = index
        self._lock = board.lock
        self._nodes = board.membership.nodes

    def admit(self, call: Call) -> None:
        """Counts a request whose body is still to be read, or raises 429 and counts it nowhere."""
        payer = call.payer
        with self._lock:
            now = monotonic()
            for limit in payer.concurrency:
                if sum(limit.open_requests) >= limit.limit:
                    message = f"{limit.owner} may have {limit.limit} requests open at once"
                    raise Refusal(429, "too_many_concurrent_requests", message, retry_after=1)
            second = int(now)
            requests_left = _tightest(payer.request_rates, second)
            tokens_left = _tightest(payer.token_rates, second) if payer.token_rates else None
            if (requests_left and requests_left[0] < 1) or (tokens_left and tokens_left[0] < 1):
                raise _refusal(call, 0, now)
            if payer.leases:
                _check_leases(call, payer.request_rates, 1, second)

            for limit in payer.concurrency:
                limit.open_requests[self._index] += 1
            for rate in payer.request_rates:
                rate.window.add(second, 1)
        call.counted, call.requests_left = (second, 0), requests_left

    def admit_end_user(self, call: Call, policy: EndUserPolicy) -> None:
        """Finds whom a request that has been read is for, and counts it for them, or raises."""
        name = call.caller.end_user or policy.name_in(call.downstream.headers, call.body)
        if name is None:
            if policy.is_required and not call.endpoint.is_free:
                raise policy.lacks_a_name()
            return
        end_user = call.end_user = EndUser(name, policy, self._index, self._nodes[0] > 0)
        call.facts.end_user = name
        with self._lock:
            end_user.admit()

    def release_end_user(self, call: Call, end_user: EndUser, row: Row) -> None:
        tokens = row.prompt_tokens + row.completion_tokens
        with self._lock:
            end_user.release(row.cost or 0, tokens, call.is_confirmed)

    def confirm(self, call: Call) -> None:
        """Counts the tokens of a request that has been routed, or raises 429."""
        payer, end_user, requests_left = call.payer, call.end_user, call.requests_left
        tokens, tokens_left = 0, None
        if payer.token_rates or (
            end_user is not None and end_user.policy.tokens_per_minute is not None
        ):
            tokens = 0 if call.endpoint.is_free else call.facts.prompt_tokens or 0
            with self._lock:
                now = monotonic()
                second = int(now)
                tokens_left = _tightest(payer.token_rates, second)
                if tokens_left and tokens_left[0] < (tokens or 1):
                    _take_back_request(call)
                    raise _refusal(call, tokens, now)
                if end_user is not None:
                    end_user.check_tokens(tokens, now)
                if payer.leases:
                    _check_leases(call, payer.token_rates, tokens or 1, second)
                if end_user is not None:
                    end_user.count_tokens(tokens, second)
                for rate in payer.token_rates:
                    rate.window.add(second, tokens)
            call.counted = second, tokens
        call.is_confirmed, call.requests_left = True, None
        if end_user is not None:
            requests_left = _tighter(requests_left, end_user.requests_left)
            tokens_left = _tighter(tokens_left, end_user.tokens_left)
        if requests_left:
            call.response.headers += _headers("requests", *requests_left, 1, _FULL_WINDOW)
        if tokens_left:
            call.response.headers += _headers("tokens", *tokens_left, tokens, _FULL_WINDOW)

    def release(self, call: Call, counted: tuple[int, int], tokens_used: int) -> None:
        """Frees the concurrency slots, and replaces the estimated tokens with those used."""
        payer = call.payer
        for limit in payer.concurrency:
            limit.open_requests[self._index] -= 1
        if call.requests_left is not None:
            with self._lock:
                _take_back_request(call)
        if payer.token_rates and call.is_confirmed:
            then, estimate = counted
            with self._lock:
                second = int(monotonic())
                for rate in payer.token_rates:
                    rate.window.count(second)
                    rate.window.add(
                        second if tokens_used > estimate else then, tokens_used - estimate
                    )


def _take_back_request(call: Call) -> None:
    """A request that is refused for its body or its route counts only while it is open."""
    if call.requests_left is not None and call.counted is not None:
        call.requests_left = None
        for rate in call.payer.request_rates:
            rate.window.add(call.counted[0], -1)


def _check_leases(call: Call, rates: list[Rate], amount: int, second: int) -> None:
    for rate in rates:
        lease = rate.lease
        if lease and rate.window.count(second) + amount > lease.allowance(rate.limit, 0):
            raise beyond_lease(call, lease, amount, amount, f"the rate limit of {rate.owner}")


def _tightest(rates: list[Rate], second: int) -> tuple[int, int] | None:
    """The remaining amount and the limit of the rate that has least room."""
    tightest = None
    for rate in rates:
        left = rate.room() - rate.window.count(second)
        if tightest is None or left < tightest[0]:
            tightest = left, rate.limit
    return tightest


def _tighter(one: tuple[int, int] | None, other: tuple[int, int] | None) -> tuple[int, int] | None:
    return other if one is None or (other is not None and other[0] < one[0]) else one


def _headers(unit: str, left: int, limit: int, taken: int, reset: str) -> ResponseHeaders:
    limit_header, remaining_header, reset_header = _HEADERS[unit]
    remaining = str(max(left - taken, 0))
    return [(limit_header, str(limit)), (remaining_header, remaining), (reset_header, reset)]


def _refusal(call: Call, tokens: int, now: float) -> Refusal:
    """The 429. It names the longest wait, since an earlier retry would be refused again."""
    second, reasons = int(now), []
    for unit, rates, amount in (
        ("requests", call.payer.request_rates, 1),
        ("tokens", call.payer.token_rates, tokens or 1),
    ):
        waits = []
        for rate in rates:
            if rate.window.count(second) + amount > rate.room():
                message = f"{rate.owner} is limited to {rate.limit} {unit} a minute"
                if unit == "tokens" and tokens > rate.limit:
                    message += f", and this prompt alone has about {tokens}"
                waits.append((rate.window.seconds_until(rate.room() - amount, now), message))
        if tightest := _tightest(rates, second):
            reset = f"{max(waits)[0]:.3f}s" if waits else _FULL_WINDOW
            call.response.headers += _headers(unit, *tightest, 0, reset)
        reasons += waits
    # There may be no reason left, since other nodes' counts can expire between two reads.
    wait, message = max(reasons, default=(1.0, "the rate limit is reached"))
    # SDKs ignore a Retry-After of more than a minute.
    return Refusal(429, "rate_limit_exceeded", message, retry_after=min(wait, WINDOW_SECONDS))
