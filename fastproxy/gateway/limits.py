"""Request, token and concurrency limits, exact across workers."""

from time import monotonic

from fastproxy.errors import Refusal
from fastproxy.gateway.call import Call, ResponseHeaders
from fastproxy.services.payers import Rate
from fastproxy.state.accounts import WINDOW_SECONDS
from fastproxy.state.board import Board

_HEADERS = {
    unit: tuple(f"x-ratelimit-{part}-{unit}" for part in ("limit", "remaining", "reset"))
    for unit in ("requests", "tokens")
}
_FULL_WINDOW = f"{WINDOW_SECONDS}s"


class Limiter:
    def __init__(self, index: int, board: Board) -> None:
        self._index = index
        self._lock = board.lock

    def admit(self, call: Call) -> None:
        """Counts the request against all of its limits, or raises 429 and counts it nowhere."""
        payer, headers = call.payer, call.headers
        tokens = (call.facts.prompt_tokens or 0) if payer.token_rates else 0
        with self._lock:
            now = monotonic()
            for limit in payer.concurrency:
                if sum(limit.open_requests) >= limit.limit:
                    message = f"{limit.owner} may have {limit.limit} requests open at once"
                    raise Refusal(429, "too_many_concurrent_requests", message, retry_after=1)
            if payer.request_rates:
                headers += _check(payer.request_rates, "requests", 1, now, headers)
            if payer.token_rates:
                headers += _check(payer.token_rates, "tokens", tokens, now, headers)

            second = int(now)
            for limit in payer.concurrency:
                limit.open_requests[self._index] += 1
            for rate in payer.request_rates:
                rate.window.add(second, 1)
            for rate in payer.token_rates:
                rate.window.add(second, tokens)
        call.counted = second, tokens

    def release(self, call: Call, counted: tuple[int, int], tokens_used: int) -> None:
        """The prompt's estimate was counted at the start; now the real figure replaces it."""
        payer = call.payer
        for limit in payer.concurrency:
            limit.open_requests[self._index] -= 1
        if payer.token_rates:
            then, estimate = counted
            with self._lock:
                second = int(monotonic())
                for rate in payer.token_rates:
                    rate.window.count(second)
                    rate.window.add(
                        second if tokens_used > estimate else then, tokens_used - estimate
                    )


def _check(
    rates: list[Rate], unit: str, amount: int, now: float, headers: ResponseHeaders
) -> ResponseHeaders:
    """The headers for the tightest of the rates."""
    limit_header, remaining_header, reset_header = _HEADERS[unit]
    tightest, least = rates[0], -1
    for rate in rates:
        left = rate.limit - rate.window.count(int(now))
        if amount > left or left <= 0:
            wait = rate.window.seconds_until(rate.limit - max(amount, 1), now)
            headers += [(limit_header, str(rate.limit)), (remaining_header, str(max(left, 0)))]
            headers.append((reset_header, f"{wait:.3f}s"))
            message = f"{rate.owner} is limited to {rate.limit} {unit} a minute"
            if amount > rate.limit:
                message += f", and this prompt alone has about {amount}"
            raise Refusal(
                429, "rate_limit_exceeded", message, retry_after=min(wait, WINDOW_SECONDS)
            )
        if least < 0 or left < least:
            tightest, least = rate, left
    return [
        (limit_header, str(tightest.limit)),
        (remaining_header, str(least - amount)),
        (reset_header, _FULL_WINDOW),
    ]
