"""A frontend model with many rules, and a request that matches none of them."""

from datetime import datetime
from pathlib import Path
from typing import Any

from fastproxy.config.validation import validate
from fastproxy.routing.compiler import compile_table
from fastproxy.routing.facts import Facts
from fastproxy.routing.view import View
from fastproxy.services.snapshot.live import LiveView
from fastproxy.state.board import Board

_HEADERS = {"content-type": "application/json", "x-team": "search", "x-env": "production"}
_TUESDAY_AFTERNOON = datetime.fromisoformat("2025-03-04T14:30:00+00:00").timestamp()

# Half of these pass one condition before they fail, as rules that are nearly right do.
_CONDITIONS: tuple[dict[str, Any], ...] = (
    {"principals": ["ci"]},
    {"roles": ["batch"], "min_prompt_tokens": 200_000},
    {"headers": {"x-env": "staging"}},
    {"min_prompt_tokens": 100_000},
    {"roles": ["staff"], "stream": False},
    {"after": "22:00", "before": "06:00", "timezone": "Europe/Berlin"},
    {"principals": ["ada", "ci"], "headers": {"x-tier": "premium"}},
    {"min_request_cost_micros": 50_000},
    {"stream": True, "max_max_tokens": 16},
    {"roles": ["batch", "interns"]},
    {"min_prompt_tokens": 500, "max_prompt_tokens": 1000},
    {"days": [6, 7]},
    {"headers": {"x-team": "search"}, "min_max_tokens": 8192},
    {"stream": False, "max_prompt_tokens": 200},
    {"roles": ["staff"], "max_request_cost_micros": 10},
    {"principals": ["ci"], "after": "09:00", "before": "17:00"},
    {"stream": True, "headers": {"x-team": "support"}},
    {"roles": ["staff"], "after": "00:00", "before": "05:00"},
    {"principals": ["ada"], "min_prompt_tokens": 96_000},
    {"roles": ["interns"], "max_inflight_per_backend": 2},
)


def passed_over(count: int, target: str) -> list[dict[str, Any]]:
    """Rules that no request of the comparison matches, whatever the day and the hour."""
    rules = []
    for conditions in _CONDITIONS[:count]:
        # These fail last, so the rule's own conditions are still looked at.
        if "after" in conditions or "days" in conditions or "stream" in conditions:
            conditions = conditions | {"min_request_cost_micros": 10**9}
        rules.append(conditions | {"targets": [target]})
    return rules


def live_view(rules: int, folder: Path) -> LiveView:
    """The fleet as a worker sees it. Past twenty rules, the conditions repeat."""
    written = [_CONDITIONS[n % len(_CONDITIONS)] | {"targets": ["large"]} for n in range(rules)]
    document = {
        # Nothing is ever sent to these.
        "providers": {name: {"base_url": f"http://127.0.0.1/{name}/v1"} for name in "ab"},
        "models": {
            "small": {"backends": ["a", "b"], "input_per_mtok": 0.4, "output_per_mtok": 1.6},
            "large": {"backends": ["a", "b"], "input_per_mtok": 2, "output_per_mtok": 8},
        },
        "frontend_models": {"chat": {"rules": written, "fallback": ["small"]}},
        "roles": {name: {"models": ["*"]} for name in ("staff", "batch", "interns")},
        "principals": {
            "ada": {"roles": ["staff"], "key_env": "ADA_KEY"},
            "ci": {"roles": ["batch"], "key_env": "CI_KEY"},
        },
    }
    config = validate(document, folder)
    board = Board.create(folder / f"board-{rules}", workers=4)
    return LiveView(compile_table(config, config.providers), config, 1, board, drained=set())


def fresh_facts(view: View) -> Facts:
    """What comes from the body or the clock is given. Routing works out the cost."""
    facts = Facts(view.table.callers["ada"], "chat", True, _HEADERS)
    return facts.assume(prompt_tokens=1800, max_tokens=512, now=_TUESDAY_AFTERNOON)
