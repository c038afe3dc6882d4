import json

import pytest

from fastproxy.config.importers.llmux import import_llmux
from fastproxy.config.problems import InvalidConfig

SECRET = "gsk_Zq81secretvalueZq81secretvalue"
BASE = {
    "providers": {
        "box": {"base_url": "http://box/v1", "local": True, "api_key_env": None},
        "cloud": {"base_url": "https://cloud/v1", "keys": [{"env": "KEY", "allow": ["m"]}]},
    },
    "models": [
        {"provider": "box", "model": "m", "tier": 1, "input_per_mtok": 0.0},
        {"provider": "cloud", "model": "m", "supports_tools": True, "capabilities": ["reasoning"]},
    ],
}


def imported(**sections):
    result = import_llmux(json.dumps(BASE | sections))
    assert SECRET not in result.as_text()
    return result.document, {note.path for note in result.notes}


def test_the_catalog_keeps_both_spellings_and_unknown_names_mean_auto():
    config, noted = imported(aliases={"best": "cloud/m", "cheap": "m", "lost": "ghost"})
    assert config["default_model"] == "auto"
    assert config["models"] == {
        "m": {"backends": ["box"], "tier": 1, "input_per_mtok": 0},
        "cloud/m": {"backends": ["cloud"], "model": "m", "capabilities": ["tools"]},
    }
    assert config["aliases"] == {"best": "cloud/m", "cheap": "m", "box/m": "m"}
    assert noted == {
        "aliases.lost",
        "auth.llmux_key",
        "models[1].capabilities[0]",
        "providers.cloud.keys[0].allow",
    }


def test_sections_of_the_same_name_carry_over():
    same = {
        "budgets": {"daily_max_usd": 2, "pressure_downgrade": [{"at": 0.5, "max_tier": 4}]},
        "privacy": {"block_cloud_patterns": [".env"], "local_first": True},
        "projects": {"docs": {"local_only": True, "forbid_providers": ["cloud"]}, "bare": {}},
        "cache": {"enabled": True, "ttl_seconds": 60},
        "routing": {"default_profile": "interactive"},
    }
    config, _ = imported(**same)
    assert {name: config[name] for name in same} == same


def test_the_price_catalog_is_on_and_its_prices_are_not_written_out():
    config, _ = imported(
        providers={"openai": {"base_url": "https://api.openai.com/v1"}},
        models=[{"provider": "openai", "model": "gpt-4o"}],
    )
    assert config["prices"] == {"catalog": True}


def test_llmux_defaults_are_written_out():
    config, _ = imported(classification={"summarize": {"min_tier": 2, "require_tools": True}})
    assert config["retry"]["max_retries"] == 2
    assert config["classification"]["summarize"] == {
        "min_tier": 2,
        "expected_output_ratio": 1,
        "require_capabilities": ["tools"],
    }


def test_the_classifier_and_the_embedder_become_models():
    helper = {"enabled": True, "base_url": "http://box/v1", "model": "tiny"}
    config, _ = imported(classifier={"llm": helper}, cache={"enabled": True, "semantic": helper})
    assert config["models"]["classifier"] == {"backends": ["box"], "model": "tiny"}
    assert config["embedder"] == {"model": "embedder"}
    assert config["cache"]["semantic"] == {"enabled": True, "threshold": 0.85}


@pytest.mark.parametrize("auth", [{"llmux_key": SECRET}, {"llmux-key": SECRET}, SECRET])
def test_a_key_becomes_a_principal_even_if_it_is_misplaced(auth):
    config, _ = imported(auth=auth)
    assert config["principals"]["llmux"]["key_env"] == "LLMUX_KEY"


def test_an_empty_key_is_anonymous():
    assert imported(auth={"llmux_key": ""})[0]["anonymous"]


def test_a_key_pasted_as_a_variable_name_is_not_repeated():
    config, _ = imported(providers={"box": {"base_url": "http://box/v1", "api_key_env": SECRET}})
    assert config["providers"]["box"]["api_key_env"] == "IMPORTED_BOX_API_KEY"


def test_an_invalid_result_is_an_error():
    with pytest.raises(InvalidConfig, match=r"projects\.p\.require_providers"):
        imported(projects={"p": {"require_providers": ["ghost"]}})
