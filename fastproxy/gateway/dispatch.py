"""Working down a chain until somebody answers. docs/failures.md has the table."""

import asyncio
import logging
import math
import random
from collections.abc import Iterator, Sequence
from time import monotonic

from fastproxy.errors import Refusal
from fastproxy.gateway.attempt import Failure, Fault, attempt
from fastproxy.gateway.call import Call, retry_after_header
from fastproxy.gateway.links import Key, Link
from fastproxy.routing.catalog import Backend, Model

log = logging.getLogger(__name__)

Step = tuple[Link, Key] | float
"""An attempt to make, or seconds to wait."""


class RetryBudget:
    """Keeps same-model retries to a share of recent requests, so an outage adds little load."""

    SHARE = 0.2
    FLOOR = 10
    HALF_LIFE_SECONDS = 10

    def __init__(self) -> None:
        self.requests = 0
        self._retries = 0

    def spend(self) -> bool:
        if self._retries >= self.FLOOR + self.SHARE * self.requests:
            return False
        self._retries += 1
        return True

    def halve(self) -> None:
        self.requests //= 2
        self._retries //= 2


class Dispatcher:
    def __init__(self) -> None:
        self.retry_budget = RetryBudget()
        self._logged: dict[str, float] = {}

    async def dispatch(self, call: Call, chain: Sequence[Model]) -> None:
        self.retry_budget.requests += 1
        failures: list[Failure] = []
        for step in self._steps(call, chain, failures):
            if isinstance(step, float):
                await asyncio.sleep(step)
                continue
            link, key = step
            failure = await attempt(call, link, key)
            if failure is None:
                return
            self._note(call, failure, key)
            if failure.fault is Fault.MIDWAY:
                return
            failures.append(failure)
            if failure.fault is Fault.REQUEST:
                break
        _give_up(call, chain, failures)

    def _steps(self, call: Call, chain: Sequence[Model], failures: list[Failure]) -> Iterator[Step]:
        """It is resumed only after a failure, which it finds at the end of `failures`."""
        runtime = call.runtime
        retry, rest_until = runtime.retry, runtime.rest_until
        for model in chain:
            backends: Sequence[Backend] = model.backends
            if len(backends) > 1:
                backends = random.sample(backends, len(backends))
            retries = 0
            while backends:
                worth_retrying = []
                visited = 0
                for backend in backends:
                    link = runtime.links[backend.index]
                    if retries and not self.retry_budget.spend():
                        break
                    fault = None
                    for key in link.keys if len(link.keys) == 1 else link.shuffled_keys():
                        if rest_until[key.rest_row] > monotonic():
                            continue
                        yield link, key
                        fault = failures[-1].fault
                        if fault not in (Fault.KEY, Fault.RATE):
                            break
                    if fault in (Fault.BACKEND, Fault.RATE):
                        worth_retrying.append(backend)
                    visited += fault is not None
                    if visited == retry.max_backends:
                        break
                backends = [b for b in worth_retrying if _rest_left(call, b) <= 0]
                if retries == retry.max_retries:
                    break
                if backends:
                    longest = retry.backoff_initial_ms * 2 ** min(retries, 32)
                    yield min(longest, retry.backoff_max_ms) * random.uniform(0.5, 1) / 1000
                retries += 1

    def _note(self, call: Call, failure: Failure, key: Key) -> None:
        now = monotonic()
        if failure.rest_seconds:
            rest_until = call.runtime.rest_until
            # A backend that lacks its model lacks it under every key.
            for resting in failure.link.keys if failure.fault is Fault.SETUP else [key]:
                row = resting.rest_row
                rest_until[row] = max(rest_until[row], now + failure.rest_seconds)
        backend = failure.link.backend
        # One line a second for each provider, however many requests fail.
        if failure.fault is not Fault.REQUEST and now > self._logged.get(backend.provider, 0) + 1:
            self._logged[backend.provider] = now
            log.warning(
                "provider %s, for %s, %s", backend.provider, backend.model, failure.describe()
            )


def _rest_left(call: Call, backend: Backend) -> float:
    keys = call.runtime.links[backend.index].keys
    return min(call.runtime.rest_until[key.rest_row] for key in keys) - monotonic()


def _give_up(call: Call, chain: Sequence[Model], failures: list[Failure]) -> None:
    rest_left = min(_rest_left(call, backend) for model in chain for backend in model.backends)
    if not failures:
        message = f"every backend is resting; try again in {max(math.ceil(rest_left), 1)} s"
        raise Refusal(429, "backends_resting", message, retry_after=rest_left)
    answers = [failure for failure in failures if failure.error is None]
    last = answers[-1] if answers and failures[-1].fault is not Fault.REQUEST else failures[-1]
    if last.error is not None:
        raise last.error.as_refusal(last.link.backend.provider)
    if last.rest_seconds and last.fault is not Fault.SETUP:
        call.headers.append(retry_after_header(rest_left))
    call.link = last.link
    call.answer(last.status, last.content_type, last.link.redact(last.body))
