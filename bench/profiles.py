"""How much fastproxy does for each request of the comparison. No limit is ever reached."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import chat, mock, ruleset
from fastproxy.services.admin.keys import digest_of
from fastproxy.state.datadir import DataDir
from fastproxy.state.store import KeyRecord, Store

UNUSED_MODEL = "large"
HOOKS_FILE = Path(__file__).resolve().with_name("sample_hooks.py")
_PRICES = {"input_per_mtok": 0.4, "output_per_mtok": 1.6}
_METERS = {"limits": {"requests_per_minute": 10**8}, "budget": {"monthly_max_usd": 100_000}}


def plain(upstreams: list[str]) -> dict[str, Any]:
    """A key checked and the model's name rewritten. The ledger and metrics are always on."""
    providers = {f"mock-{n}": {"base_url": f"{url}/v1"} for n, url in enumerate(upstreams)}
    return {
        "providers": providers,
        "models": {chat.MODEL: {"backends": list(providers), "model": mock.MODEL}},
        "roles": {"user": {"models": ["*"]}},
        "principals": {"bench": {"roles": ["user"], "key_env": "BENCH_KEY"}},
    }


def metered(upstreams: list[str]) -> dict[str, Any]:
    """Also prices, a budget and a rate limit."""
    document = plain(upstreams)
    document["models"][chat.MODEL] |= _PRICES
    document["principals"]["bench"] |= _METERS
    return document


def production(upstreams: list[str]) -> dict[str, Any]:
    """Also twenty rules passed over, and cache affinity among engines. The key is minted."""
    document = metered(upstreams)
    model = document["models"][chat.MODEL] | {"policy": "cache-affinity"}
    rules = ruleset.passed_over(20, UNUSED_MODEL)
    for provider in document["providers"].values():
        provider |= {"local": True, "dialects": ["chat", "messages"]}
    return document | {
        "models": {"small": model, UNUSED_MODEL: model},
        "frontend_models": {chat.MODEL: {"rules": rules, "fallback": ["small"]}},
        "roles": {name: {"models": ["*"]} for name in ("staff", "batch", "interns")},
        "principals": {"ada": {"roles": ["staff"], **_METERS}, "ci": {"roles": ["batch"]}},
    }


def large(upstreams: list[str]) -> dict[str, Any]:
    """The production profile among 1,000 models and 1,000 frontend models, of five rules each."""
    document = production(upstreams)
    for number in range(1000 - len(document["models"])):
        document["models"][f"model-{number}"] = document["models"]["small"]
    for number, name in enumerate(list(document["models"])[1:]):
        rules = ruleset.passed_over(5, UNUSED_MODEL)
        document["frontend_models"][f"front-{number}"] = {"rules": rules, "fallback": [name]}
    return document


def cached(upstreams: list[str]) -> dict[str, Any]:
    """The production profile with the cache on, so that every request but the first is a hit."""
    return production(upstreams) | {"cache": {"enabled": True, "max_conversation_messages": 99}}


def with_end_users(upstreams: list[str]) -> dict[str, Any]:
    """The production profile, with a daily budget for each end user."""
    document = production(upstreams)
    document["principals"]["ada"]["end_users"] = {"budget": {"daily_max_usd": 100_000}}
    return document


def batched(upstreams: list[str]) -> dict[str, Any]:
    """The production profile, with streams read every 50 ms."""
    return production(upstreams) | {"streams": {"interval_ms": 50}}


def hooked(upstreams: list[str]) -> dict[str, Any]:
    """The production profile with a hook whose `on_request` does nothing."""
    return production(upstreams) | {"hooks": [{"use": "Empty"}]}


def mint_keys(data_dir: Path, count: int, ours: str) -> None:
    """In one transaction, where `keys create` would wait for the disk each time."""
    folder = DataDir(data_dir)
    folder.create()
    keys = [ours, *(secrets.token_urlsafe(32) for _ in range(count - 1))]
    with Store(folder.store) as store, store.writing() as txn:
        for number, key in enumerate(keys):
            txn.put_key(digest_of(key), KeyRecord(f"key_{number:016x}", "ada", time.time()))


@dataclass(frozen=True)
class Profile:
    config: Callable[[list[str]], dict[str, Any]]
    backends: int = 1
    minted_keys: int = 0
    end_users: int = 0
    """How many the requests name in turn, in the field `user`. Streams name none."""
    flags: tuple[str, ...] = ()


PROFILES = {
    "plain": Profile(plain),
    "metered": Profile(metered),
    "production": Profile(production, backends=2, minted_keys=10_000),
    "large": Profile(large, backends=2, minted_keys=100_000),
    "cached": Profile(cached, backends=2, minted_keys=10_000),
    "end-users": Profile(with_end_users, backends=2, minted_keys=10_000, end_users=300),
    "batched": Profile(batched, backends=2, minted_keys=10_000),
    "hooked": Profile(hooked, backends=2, minted_keys=10_000, flags=("--hooks", str(HOOKS_FILE))),
}
