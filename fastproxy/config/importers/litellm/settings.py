"""LiteLLM's gateway-wide settings, and the reasons why some are not imported."""

from fastproxy.config.importers.draft import Draft
from fastproxy.config.importers.litellm.end_users import read_end_users
from fastproxy.config.importers.litellm.files import Files
from fastproxy.config.importers.source import Setting, first_of, present
from fastproxy.config.pricelist import catalog_entry, price_of, wildcard_prices
from fastproxy.config.schema import Backend, Config, Document
from fastproxy.config.selection import Seconds
from fastproxy.config.values import Count, Text, Usd

REASONS = {
    "*callback* alerting* langfuse_*": "there are no callbacks; see /metrics and `fastproxy stats`",
    "database_* store_model_in_db": (
        "models, keys, teams and spend in LiteLLM's database are not imported"
    ),
    "redis_* host port password": "workers share their state without Redis",
    "drop_params": "fields pass as sent; list those to remove in a provider's `strip_params`",
    "allowed_fails* cooldown_time disable_cooldowns": "failing providers are rested by fixed rules",
    "max_retries num_retries retry_policy model_group_retry_policy": (
        "`retry` is one setting for all models and errors"
    ),
    "content_policy_fallbacks": "a provider's refusal is relayed to the client",
    "temperature top_p max_tokens max_completion_tokens seed stop reasoning_effort thinking": (
        "there are no request defaults; a model's `set_params` would override the client"
    ),
    "aws_role_name aws_session_name aws_external_id aws_web_identity_token aws_sts_endpoint": (
        "a gateway has one identity in each cloud; name the role in the profile of $AWS_PROFILE"
    ),
    "aws_* vertex_* azure_ad_token tenant_id client_id client_secret": (
        "its provider has a key or is disabled, or `auth` has no such setting"
    ),
    "guardrails": "there are no guardrail services; see `privacy`",
    "max_end_user_budget": (
        "it never resets, and ours is for a day or a month; set a principal's `end_users.budget`"
    ),
    "max_end_user_budget_id": "it is in LiteLLM's database; set a principal's `end_users`",
    "*team* *user_budget*": "give `principals` and `projects` their own budgets and limits",
    "mode": "a model serves whichever endpoint is called",
    "credential_values": "no model uses it",
    "ssl_verify": "TLS is always verified; a provider's `ca_file` names a private authority",
    "similarity_threshold": "it was chosen for another embedding model",
}

_DEFAULT_RETRIES = 2
_MOST_NAMED = 5
_MASTER_KEY = "LITELLM_MASTER_KEY"
_POLICIES = {
    "simple-shuffle": "weighted",
    "least-busy": "least-loaded",
    "latency-based-routing": "lowest-latency",
    "cost-based-routing": "cheapest",
}
_BUDGET_PERIODS = {
    "1d": "daily_max_usd",
    "24h": "daily_max_usd",
    "30d": "monthly_max_usd",
    "1mo": "monthly_max_usd",
}


def read_policy(files: Files) -> str:
    setting = files.router["routing_strategy"]
    strategy = setting.take(Text, "simple-shuffle")
    if strategy.startswith("usage-based-routing"):
        setting.note("became `least-loaded`, which counts open requests instead of tokens")
        return "least-loaded"
    if strategy not in _POLICIES:
        setting.drop("is not a known strategy, so backends are chosen by weight")
    return _POLICIES.get(strategy, "weighted")


def add_settings(files: Files, draft: Draft) -> None:
    _access(files.general["master_key"], draft)
    draft.sections["principals"]["master"] |= present({"end_users": read_end_users(files.general)})
    retry = {
        "max_retries": files.routing("num_retries").take(Count, _DEFAULT_RETRIES),
        **draft.sections.get("retry", {}),
    }
    timeout = first_of(files.router["timeout"], files.litellm["request_timeout"])
    draft.sections |= {
        "retry": retry,
        "timeouts": read_timeouts(timeout, files.router["stream_timeout"]),
        "cache": _cache(files.litellm),
        "budgets": _budgets(files.litellm, draft),
    }


def read_timeouts(timeout: Setting, stream_timeout: Setting) -> Document:
    if total := _milliseconds(timeout):
        timeout.note("became `total_ms`, which bounds a whole stream; raise it for long answers")
    return present({"first_token_ms": _milliseconds(stream_timeout), "total_ms": total})


def _milliseconds(setting: Setting) -> int | None:
    seconds = setting.take(Seconds)
    return None if seconds is None else max(1, round(seconds * 1000))


def _access(master_key: Setting, draft: Draft) -> None:
    if master_key:
        draft.admit("master", draft.variable_for(master_key, _MASTER_KEY))
        return
    draft.admit("master", _MASTER_KEY)
    master_key.note(
        f"there is none, so clients need the key in ${_MASTER_KEY}; "
        "to check no key, replace `principals` with `anonymous: true`"
    )


def _cache(source: Setting) -> Document:
    params = source["cache_params"]
    if not source["cache"].take(bool):
        params.drop("the cache is off")
        return {}
    source["cache"].note(
        "became the built-in cache, which is per principal and skips conversations "
        "longer than `cache.max_conversation_messages`"
    )
    is_semantic = params["type"].take(Text, "").endswith("-semantic")
    return present(
        {
            "enabled": True,
            "ttl_seconds": params["ttl"].take(Seconds),
            "semantic": {"enabled": True} if is_semantic else None,
        }
    )


def _budgets(source: Setting, draft: Draft) -> Document:
    budget, duration = source["max_budget"], source["budget_duration"]
    amount, period = budget.take(Usd), _BUDGET_PERIODS.get(duration.take(Text))
    if not amount:
        reason = "there is no `max_budget` above 0"
    elif not period:
        reason = "a budget is for a day or a month"
    elif unpriced := _unpriced_models(draft.checked()):
        more = f" and {len(unpriced) - _MOST_NAMED} more" if unpriced[_MOST_NAMED:] else ""
        reason = (
            "a budget would shut out the models that have no prices here or in the catalog "
            f"({', '.join(unpriced[:_MOST_NAMED])}{more}); add those, then `budgets`"
        )
    else:
        if any("*" in name for name in draft.models):
            budget.note("a wildcard's names are refused if neither it nor the catalog has a price")
        duration.note("became the calendar day or month in UTC, and also binds the master key")
        return {period: amount}
    budget.drop(reason)
    duration.drop(reason)
    return {}


def _unpriced_models(config: Config) -> list[str]:
    return [
        name
        for name, model in config.models.items()
        if any(_is_shut_out(config, name, backend) for backend in model.backends)
    ]


def _is_shut_out(config: Config, name: str, backend: Backend) -> bool:
    provider = config.providers[backend.provider]
    if provider.local or not provider.enabled or wildcard_prices(config, name, backend):
        return False
    price = price_of(config, name, backend)
    # The catalog gives no price for output where there is none, as with embeddings.
    return price.cost(1, 1) is None and not (
        price.is_known and catalog_entry(config, name, backend)
    )
