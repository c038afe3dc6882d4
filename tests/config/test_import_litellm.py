import json
from pathlib import Path

import pytest

from fastproxy.config.importers.litellm import import_litellm
from fastproxy.config.loading import load_text
from fastproxy.config.problems import InvalidConfig

SECRET = "sk-Zq81secretvalue"


def imported(source, environment=None, files=None):
    """The configuration, and the notes by their path."""
    text = source if isinstance(source, str) else json.dumps(source)
    result = import_litellm(text, environment or {}, (files or {}).__getitem__)
    assert SECRET not in result.as_text()
    load_text(result.as_text(), Path())
    notes = {}
    for note in result.notes:
        notes[note.path] = notes.get(note.path, "") + note.message
    return result.document, notes


def entry(name, model="openai/m", info=None, **params):
    return {"model_name": name, "litellm_params": {"model": model, **params}, "model_info": info}


def replica(name, host, **params):
    return entry(name, "hosted_vllm/m", api_base=f"http://{host}/v1", **params)


def listing(*entries, **router):
    return {"model_list": list(entries), "router_settings": router}


@pytest.mark.parametrize("measure", ["weight", "rpm", "tpm"])
def test_a_group_becomes_a_model_with_weighted_backends(measure):
    replicas = replica("chat", "a", **{measure: 3}), replica("chat", "b", **{measure: 1})
    config, notes = imported(listing(*replicas))
    assert config["models"] == {
        "chat": {
            "backends": [{"provider": "a", "weight": 3}, {"provider": "b"}],
            "model": "m",
            "policy": "weighted",
        }
    }
    assert config["providers"]["a"] == {"base_url": "http://a/v1", "vendor": "vllm", "local": True}
    assert (f"model_list[0].litellm_params.{measure}" in notes) == (measure != "weight")


@pytest.mark.parametrize(
    ("strategy", "policy"),
    [
        ("least-busy", "least-loaded"),
        ("usage-based-routing-v2", "least-loaded"),
        ("latency-based-routing", "lowest-latency"),
        ("cost-based-routing", "cheapest"),
        ("dice", "weighted"),
    ],
)
def test_strategies_become_policies(strategy, policy):
    config, _ = imported(listing(replica("x", "a"), replica("x", "b"), routing_strategy=strategy))
    assert config["models"]["x"]["policy"] == policy


def test_order_fallbacks_and_aliases_keep_their_names():
    config, _ = imported(
        listing(
            replica("chat", "late", order=2),
            replica("chat", "early", order=1),
            *(replica(name, name) for name in ("spare", "last", "long")),
            fallbacks=[{"chat": ["spare"]}, {"spare": ["last", "chat"]}],
            context_window_fallbacks=[{"chat": ["long"]}],
            model_group_alias={"gpt": "chat", "end": {"model": "last"}},
        )
    )
    chain = {"fallback": ["chat@1", "chat@2", "spare@1", "long", "last"]}
    assert config["frontend_models"]["chat"] == config["frontend_models"]["gpt"] == chain
    assert config["models"]["chat@1"] == {"backends": [{"provider": "early"}], "model": "m"}
    assert config["aliases"] == {"end": "last"}
    assert config["retry"]["on_context_overflow"]


def test_default_fallbacks_serve_groups_without_their_own():
    config, notes = imported(listing(entry("a"), entry("b"), default_fallbacks=["b", "ghost"]))
    assert config["frontend_models"] == {"a": {"fallback": ["a@1", "b"]}}
    assert "router_settings.default_fallbacks[1]" in notes


def test_a_fallback_through_a_wildcard_gets_a_model_from_the_longest_pattern():
    wildcards = entry("*", "openai/*"), entry("groq/*", "groq/*")
    config, _ = imported(listing(*wildcards, fallbacks=[{"big": ["groq/small"]}]))
    assert config["frontend_models"] == {"big": {"fallback": ["big@1", "groq/small"]}}
    assert config["models"]["groq/small"] == {"backends": [{"provider": "groq"}], "model": "small"}
    assert config["models"]["*"] == {"backends": [{"provider": "openai"}], "model": "*"}


def test_a_group_called_auto_is_what_auto_picks():
    config, notes = imported(listing(entry("auto"), entry("other")))
    assert [name for name, model in config["models"].items() if "tier" in model] == ["auto@1"]
    assert "built in" in notes["model_list[0]"]


@pytest.mark.parametrize(
    ("model", "api_base", "base_url", "upstream"),
    [
        ("gpt-4o", None, "https://api.openai.com/v1", "gpt-4o"),
        ("openrouter/meta/llama", None, "https://openrouter.ai/api/v1", "meta/llama"),
        ("ollama_chat/qwen", "http://box:11434/", "http://box:11434/v1", "qwen"),
        ("anthropic/claude", "https://relay/v1/messages", "https://relay/v1", "claude"),
        ("gemini/pro", "https://relay/v1beta/openai", "https://relay/v1beta/openai", "pro"),
        ("azure/prod", "https://r.test/openai/deployments/prod", "https://r.test", "prod"),
    ],
)
def test_prefixes_give_addresses(model, api_base, base_url, upstream):
    config, _ = imported(listing(entry("x", model, api_base=api_base)))
    assert [each["base_url"] for each in config["providers"].values()] == [base_url]
    assert config["models"]["x"]["model"] == upstream


def test_a_provider_that_cannot_be_called_is_disabled_and_keeps_its_names():
    config, notes = imported(listing(entry("x", "vertex_ai/gemini")))
    assert config["providers"]["vertex_ai"]["enabled"] is False
    assert "disabled" in notes["model_list[0].litellm_params.model"]


def test_prices_windows_timeouts_retries_cache_and_budget():
    info = {"input_cost_per_token": 1.5e-7, "output_cost_per_token": 6e-7, "max_input_tokens": 99}
    settings = {"num_retries": 9, "request_timeout": 60, "max_budget": 5, "budget_duration": "1d"}
    config, notes = imported(
        listing(entry("m", info=info, timeout=2.5, stream_timeout=1), num_retries=0)
        | {"litellm_settings": settings | {"cache": True, "cache_params": {"ttl": 600}}}
    )
    wanted = {"input_per_mtok": 0.15, "output_per_mtok": 0.6, "context": 99}
    assert wanted.items() <= config["models"]["m"].items()
    assert config["providers"]["openai"]["timeouts"] == {"first_token_ms": 1000, "total_ms": 2500}
    assert (config["retry"], config["timeouts"]) == ({"max_retries": 0}, {"total_ms": 60_000})
    assert config["cache"] == {"enabled": True, "ttl_seconds": 600}
    assert config["budgets"] == {"daily_max_usd": 5}
    assert "overrides" in notes["litellm_settings.num_retries"]
    for path in ("model_list[0].litellm_params.timeout", "litellm_settings.request_timeout"):
        assert "whole stream" in notes[path]


def test_fractions_in_extra_body_carry_over():
    config, _ = imported(listing(entry("m", extra_body={"min_p": 0.05})))
    assert config["models"]["m"]["set_params"] == {"min_p": 0.05}


def test_vendors_are_asked_where_and_as_they_expect():
    full = "accounts/fireworks/models/m"
    models = {"a": "fireworks_ai/m", "b": f"fireworks_ai/{full}", "c": "github/gpt-4o"}
    config, notes = imported(listing(*(entry(*each) for each in models.items())))
    assert config["models"]["a"]["model"] == config["models"]["b"]["model"] == full
    assert config["providers"]["github"]["base_url"] == "https://models.github.ai/inference"
    assert "publisher" in notes["model_list[2].litellm_params.model"]


def test_a_budget_that_would_shut_out_unpriced_models_stays_behind():
    budget = {"litellm_settings": {"max_budget": 5, "budget_duration": "1mo"}}
    config, notes = imported(listing(entry("m")) | budget)
    assert "budgets" not in config
    assert "prices" in notes["litellm_settings.max_budget"]


def test_literal_secrets_become_variables():
    config, notes = imported(
        listing(
            entry("a", api_key=SECRET, extra_headers={"X-Odd": SECRET, "X-Title": "app"}),
            entry("b", api_base=f"https://me:{SECRET}@b/v1?code={SECRET}2", api_key=SECRET + "3"),
            entry("c", api_key="os.environ/FASTPROXY_KEY", extra_body={"x": {"key": SECRET}}),
            entry("d", api_base=f"https://me:12/{SECRET}@d/v1"),
        )
        | {"general_settings": {"master_key": SECRET + "4", "database_url": SECRET}}
        | {"environment_variables": {"KEY": SECRET}}
    )
    assert config["providers"]["openai"]["api_key_env"] == "IMPORTED_OPENAI_API_KEY"
    assert config["providers"]["openai"]["headers"]["X-Title"] == "app"
    assert config["providers"]["b"]["query"] == {"code": {"env": "IMPORTED_CODE"}}
    assert "$IMPORTED_OPENAI_API_KEY_2" in notes["model_list[2].litellm_params.api_key"]
    assert config["principals"]["master"]["key_env"] == "LITELLM_MASTER_KEY"


@pytest.mark.parametrize("start", ["*", "!", "!x!", '"'])
def test_a_secret_that_breaks_the_yaml_is_not_quoted_back(start):
    with pytest.raises(InvalidConfig) as caught:
        imported(f"general_settings:\n  master_key: {start}{SECRET}\n")
    assert SECRET not in str(caught.value)


def test_references_stay_where_they_can_and_are_read_where_they_cannot():
    fields = {"model": "os.environ/M", "api_base": "os.environ/URL", "api_key": "os.environ/KEY"}
    source = listing(entry("x", **fields))
    config, notes = imported(source, {"M": "openai/real", "URL": "http://a/v1", "KEY": SECRET})
    assert config["providers"] == {"a": {"base_url": "http://a/v1", "api_key_env": "KEY"}}
    assert config["models"]["x"]["model"] == "real"
    assert "$URL" in notes["model_list[0].litellm_params.api_base"]

    config, notes = imported(source)
    assert config["providers"]["url"]["enabled"] is False
    assert "$M is not set" in notes["model_list[0].litellm_params.model"]


def test_includes_anchors_nulls_and_credentials():
    main = """
    include: [more/models.yaml]
    router_settings: {num_retries: 1}
    litellm_settings:
    credential_list:
      - credential_name: eu
        credential_values: {api_base: "https://eu", api_key: os.environ/EU, api_version: 2024-10-21}
    """
    more = """
    include: [models.yaml]
    router_settings: {num_retries: 4}
    model_list:
      - {model_name: a, litellm_params: &azure {model: azure/a, litellm_credential_name: eu}}
      - {model_name: 3.10, litellm_params: {<<: *azure, model: azure/b, rpm: null, odd: 1}}
    """
    config, notes = imported(main, files={"more/models.yaml": more})
    assert list(config["models"]) == ["a", "3.10"]
    assert config["providers"] == {
        "eu": {
            "base_url": "https://eu",
            "vendor": "azure",
            "kind": "azure",
            "api_key_env": "EU",
            "query": {"api-version": "2024-10-21"},
        }
    }
    assert config["retry"] == {"max_retries": 4}
    assert {"router_settings", "more/models.yaml: model_list[1].litellm_params.odd"} <= set(notes)


def test_whatever_nobody_read_is_listed_in_comments():
    source = listing(entry("a", novel={"x": 1}, weight="heavy"), 7) | {"line\nbreak": False}
    config, notes = imported(source)
    assert set(notes) == {
        "model_list[0].litellm_params.novel",
        "model_list[0].litellm_params.weight",
        "model_list[1]",
        "line\nbreak",
        "general_settings.master_key",
    }
    assert "anonymous" not in config
