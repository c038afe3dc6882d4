"""LiteLLM's prices, the budgets that depend on them, and its end users."""

import json
from pathlib import Path

import pytest

from fastproxy.config.importers.litellm import import_litellm
from fastproxy.config.pricelist import prices_of
from fastproxy.config.prices import Extras
from fastproxy.config.validation import validate
from tests.config.test_import_litellm import entry, imported, listing

BUDGET = {"litellm_settings": {"max_budget": 5, "budget_duration": "1mo"}}
SECONDS = ("input_cost_per_second", "output_cost_per_second")
NO_TOKENS = {"input_per_mtok": 0, "output_per_mtok": 0}


def priced(model, info=None, **params):
    """The model's prices, and the keys that were noted."""
    config, notes = imported(listing(entry("x", model, info, **params)))
    fields = {k: v for k, v in config["models"]["x"].items() if k not in ("backends", "model")}
    return fields, {path.rpartition(".")[2] for path in notes} - {"master_key", "mode"}


def lost(source):
    result = import_litellm(json.dumps(listing(entry("m")) | source), {}, {}.__getitem__)
    return result.document["principals"]["master"], {n.path for n in result.lost_safeguards}


def test_token_prices_by_kind_length_and_tier():
    info = {
        "input_cost_per_token": 9,
        "output_cost_per_token": 2e-6,
        "cache_creation_input_token_cost_above_1hr": 3e-6,
        "input_cost_per_audio_token": 4e-6,
        "output_cost_per_image_token": 5e-6,
        "input_cost_per_token_above_512k_tokens": 9e-6,
        "input_cost_per_token_above_200k_tokens": 8e-6,
        "input_cost_per_token_above_128k_tokens": 6e-6,
        "cache_creation_input_token_cost_above_1hr_above_128k_tokens": 7e-6,
        "input_cost_per_token_priority": 1e-5,
        "input_cost_per_token_above_200k_tokens_priority": 2e-5,
        "output_cost_per_token_flex": 1e-6,
        "input_cost_per_token_batches": 1e-7,
    }
    fields, noted = priced("openai/m", info, input_cost_per_token=1e-6)
    assert fields == {
        "input_per_mtok": 1,
        "output_per_mtok": 2,
        "cache_write_1h_per_mtok": 3,
        "audio_input_per_mtok": 4,
        "image_output_per_mtok": 5,
        "above": {
            "tokens": 128_000,
            "input_per_mtok": 6,
            "cache_write_1h_per_mtok": 7,
            "above": {"tokens": 200_000, "input_per_mtok": 8},
        },
        "service_tiers": {
            "priority": {"input_per_mtok": 10, "above": {"tokens": 200_000, "input_per_mtok": 20}},
            "flex": {"output_per_mtok": 1},
        },
    }
    assert noted == {f"input_cost_per_token{end}" for end in ("", "_above_512k_tokens", "_batches")}


@pytest.mark.parametrize(
    ("model", "info", "wanted"),
    [
        ("whisper-1", {"input_cost_per_second": 1e-4}, {"per_second_usd": 1e-4}),
        ("whisper-1", dict(zip(SECONDS, (0, 2), strict=True)), {"per_second_usd": 2}),
        ("whisper-1", dict.fromkeys(SECONDS, 2), {"per_second_usd": 2}),
        ("m", {"mode": "audio_transcription", "input_cost_per_second": 2}, {"per_second_usd": 2}),
        ("tts-1", {"input_cost_per_character": 1.5e-5}, {"input_per_mchar": 15}),
        ("dall-e-3", {"input_cost_per_image": 0.04}, {"per_image_usd": 0.04}),
        ("m", {"mode": "image_generation", "output_cost_per_image": 2}, {"per_image_usd": 2}),
    ],
)
def test_prices_by_the_second_character_and_image(model, info, wanted):
    assert priced(f"openai/{model}", info) == (NO_TOKENS | wanted, set())


@pytest.mark.parametrize(
    ("key", "info"),
    [
        ("input_cost_per_second", {}),
        ("input_cost_per_image", {}),
        ("input_cost_per_character", {"mode": "chat"}),
        ("input_cost_per_character", {"output_cost_per_character": 1}),
        ("output_cost_per_image", {"mode": "image_generation", "output_cost_per_image_token": 1}),
    ],
)
def test_a_price_that_would_mean_something_else_is_left_out(key, info):
    fields, noted = priced("openai/m", info | {key: 1})
    assert key in noted
    assert fields.keys() <= {"image_output_per_mtok"}


def test_the_catalog_adds_no_token_prices_to_a_price_by_the_image():
    config, _ = imported(listing(entry("x", "openai/gpt-image-1", output_cost_per_image=0.04)))
    [price], extras = prices_of(validate(config, Path()), "x"), Extras()
    extras.images, extras.image_output = 2, 4000
    assert price.bill(100, 4000, 0, 0, extras) == 80_000_000


def test_a_search_costs_what_a_medium_one_did():
    sizes = {f"search_context_size_{s}": n for n, s in enumerate(("low", "medium", "high"), 1)}
    key = "search_context_cost_per_query"
    assert priced("openai/m", {key: sizes}) == ({"per_web_search_usd": 2}, {key})


@pytest.mark.parametrize(
    ("base_model", "wanted"),
    [
        ("azure/gpt-4o", "azure/gpt-4o"),
        ("gpt-4o", "azure/gpt-4o"),
        ("anthropic/claude-sonnet-4-5", "anthropic/claude-sonnet-4-5"),
        ("azure/home-made", None),
        ("azure/*", None),
    ],
)
def test_a_base_model_is_kept_if_the_catalog_knows_it(base_model, wanted):
    fields, noted = priced("azure/prod", {"base_model": base_model}, api_base="https://r.test")
    assert fields.get("price_from") == wanted
    assert ("base_model" in noted) == (wanted is None)


def test_backends_keep_their_own_prices():
    group = [
        entry("x", f"openai/{name}", input_cost_per_token_flex=price, base_model="gpt-4o")
        for name, price in (("a", 1e-6), ("b", 2e-6))
    ]
    model = imported(listing(*group))[0]["models"]["x"]
    assert model["price_from"] == "openai/gpt-4o"
    assert [b["service_tiers"]["flex"]["input_per_mtok"] for b in model["backends"]] == [1, 2]


def test_a_budget_is_carried_where_the_catalog_has_the_prices():
    known = [
        entry("chat", "openai/gpt-4o"),
        entry("vectors", "openai/text-embedding-3-small"),
        entry("prod", "azure/prod", {"base_model": "azure/gpt-4o"}, api_base="https://r.test"),
        entry("groq/*", "groq/*"),
        entry("disabled", "nobody/m"),
    ]
    config, notes = imported(listing(*known) | BUDGET)
    assert config["budgets"] == {"monthly_max_usd": 5}
    assert config["prices"] == {"catalog": True}
    assert "wildcard" in notes["litellm_settings.max_budget"]

    config, notes = imported(listing(*known, entry("odd")) | BUDGET)
    assert "budgets" not in config
    assert "(odd)" in notes["litellm_settings.max_budget"]


def test_end_users_are_named_and_required_as_before():
    general = {"user_header_name": "X-User", "enforce_user_param": True}
    master, missing = lost({"general_settings": general})
    assert (master["end_users"], missing) == ({"header": "X-User", "required": True}, set())
    assert "end_users" not in lost({"general_settings": {"enforce_user_param": False}})[0]


def test_what_end_users_lose_is_listed_as_a_safeguard():
    roles = {"X-Id": "internal_user", "Authorization": "customer", "X-Mail": "customer"}
    mappings = [{"header_name": name, "litellm_user_role": role} for name, role in roles.items()]
    master, missing = lost(
        {
            "general_settings": {"user_header_mappings": mappings, "user_header_name": "X-Old"},
            "litellm_settings": {"max_end_user_budget": 1, "max_end_user_budget_id": "b"},
        }
    )
    assert master["end_users"] == {"header": "X-Mail"}
    assert missing == {
        "general_settings.user_header_mappings[0]",
        "general_settings.user_header_mappings[1].header_name",
        "general_settings.user_header_name",
        "litellm_settings.max_end_user_budget",
        "litellm_settings.max_end_user_budget_id",
    }
