"""Ledger rows as an organisation's traffic leaves them: a few heavy callers and a long tail."""

import random
from collections.abc import Iterator
from copy import copy
from itertools import accumulate

from fastproxy.state.row import Row

PRINCIPALS, PROJECTS, MODELS, PROVIDERS, TAGS = 200, 20, 12, 8, 8
_MODELS_EACH, _TAGS_EACH = 4, 3
_SAMPLE_ROWS = 100_000
EPOCH_DAY = 719_163
END_USER_FORMAT = "user-%07d"
_REFUSALS = ((429, "rate_limited"), (402, "budget_exceeded"), (502, "upstream_error"))


class Traffic:
    """Seeded. Name 0 of each kind is the busiest; model N is on providers N and N+1."""

    def __init__(self, end_users: int = 0) -> None:
        """With `end_users`, all rows are one application's, whose end users take turns."""
        self._end_users = end_users
        self._random = random.Random(0)
        self._made = 0
        self._habits = [
            (self._favourites(MODELS, _MODELS_EACH), self._favourites(TAGS, _TAGS_EACH))
            for _ in range(PRINCIPALS)
        ]
        callers = self._random.choices(
            range(PRINCIPALS), cum_weights=_zipf(PRINCIPALS), k=_SAMPLE_ROWS
        )
        # Drawing every field of every row would take longer than the ledger does to store them.
        self._sample = [self._draw(caller) for caller in callers]

    def rows(self, count: int, start: float, end: float) -> Iterator[Row]:
        """Evenly spread in time, with the ids that four workers would give.

        Apart from ids, times and sessions, they depend only on the count and the time of day.
        """
        step = (end - start) / max(count, 1)
        for number, like in enumerate(random.Random(start % 86_400).choices(self._sample, k=count)):
            self._made = made = self._made + 1
            row = copy(like)
            row.id, row.time = request_id(made), start + number * step
            row.day = EPOCH_DAY + int(row.time // 86_400)
            if self._end_users:
                row.end_user = end_user((made - 1) % self._end_users)
            if row.session:
                row.session = f"{row.principal}-{int(row.time // 1800)}"
            yield row

    def _favourites(self, among: int, count: int) -> list[int]:
        chosen: set[int] = set()
        while len(chosen) < count:
            chosen.update(self._random.choices(range(among), cum_weights=_zipf(among)))
        return sorted(chosen)

    def _draw(self, caller: int) -> Row:
        draw = self._random
        models, tags = self._habits[caller]
        [model] = draw.choices(models, cum_weights=_zipf(_MODELS_EACH))
        [tag] = draw.choices(tags, cum_weights=_zipf(_TAGS_EACH))
        if self._end_users:
            caller = 0
        row = Row(
            id="",
            time=0,
            day=0,
            snapshot_version=1,
            endpoint="/v1/chat/completions",
            principal=f"principal-{caller}",
            key_id=f"key_{caller:016x}",
            project=f"project-{caller % PROJECTS}",
            status=200,
            result="allowed",
            error=None,
            latency_ms=draw.lognormvariate(7, 1),
            requested_model="chat",
            route=f"rule:{tag}",
            tag=f"tag-{tag}",
            session="some" if draw.random() < 0.3 else None,
            project_pays=True,
        )
        if (luck := draw.random()) < 0.02:
            row.result, (row.status, row.error) = "rejected", draw.choice(_REFUSALS)
            return row
        row.model = f"model-{model}"
        row.provider = f"provider-{(model + draw.randrange(2)) % PROVIDERS}"
        row.attempts, row.stop_reason = 1, draw.choice(("stop", "stop", "length", "tool_calls"))
        if luck < 0.04:
            row.result, row.attempts = "fallback", 2
            row.failed_attempts = (("model-0", "provider-0", 503, "upstream_error"),)
        row.prompt_tokens = int(draw.lognormvariate(7, 1))
        row.completion_tokens = int(draw.lognormvariate(5, 1))
        row.cached_tokens = row.prompt_tokens // 2 * draw.randrange(2)
        row.cost = row.estimated_cost = (row.prompt_tokens + 4 * row.completion_tokens) * 400
        if draw.random() < 0.6:
            row.stream, row.ttft_ms = True, row.latency_ms * draw.uniform(0.05, 0.3)
        return row


def request_id(number: int) -> str:
    return f"req_{number % 4:016x}{number // 4:08x}"


def end_user(number: int) -> str:
    return END_USER_FORMAT % number


def _zipf(count: int) -> list[float]:
    return list(accumulate(1 / rank for rank in range(1, count + 1)))
