"""Any value in any place gives a valid configuration or a plain error."""

import copy
import json
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastproxy.config.advice import find_warnings
from fastproxy.config.importers.draft import Imported
from fastproxy.config.importers.litellm import import_litellm
from fastproxy.config.importers.llmux import import_llmux
from fastproxy.config.loading import load_text, parse_bytes
from fastproxy.config.problems import InvalidConfig
from fastproxy.config.validation import validate

LITELLM = b"""
include: [other.yaml]
environment_variables: {URL: "http://b/v1"}
credential_list: [{credential_name: c, credential_values: {api_key: k, api_version: v}}]
model_list:
  - model_name: a
    rpm: 5
    litellm_params: {model: azure/a, api_base: "http://a", litellm_credential_name: c, order: 1,
      timeout: 1, extra_headers: {h: v}, extra_body: {top_k: 1}, additional_drop_params: [n]}
    model_info: {max_input_tokens: 9, input_cost_per_token: 0.1, supports_vision: true,
      mode: audio_speech, output_cost_per_second: 1,
      input_cost_per_token_above_9k_tokens_flex: 1,
      search_context_cost_per_query: {search_context_size_low: 1}}
  - {model_name: a, litellm_params: {model: m, api_base: os.environ/URL, weight: 2, order: 1}}
  - {model_name: "b/*", litellm_params: {model: "bedrock/*", aws_region_name: eu, base_model: o3}}
router_settings: {routing_strategy: least-busy, fallbacks: [{a: [b/c]}], default_fallbacks: [a],
  model_group_alias: {x: a, y: {model: a}}, context_window_fallbacks: [{"*": [x]}]}
litellm_settings: {cache: true, cache_params: {ttl: 1, type: redis}, max_budget: 1,
  budget_duration: 1d, num_retries: 1}
general_settings: {master_key: k, enforce_user_param: true, user_header_name: a,
  user_header_mappings: [{header_name: b, litellm_user_role: customer}]}
"""
LLMUX = b"""
auth: {llmux_key: k}
providers:
  a: {base_url: "http://a/v1", kind: anthropic, keys: [{env: K, weight: 2}], strip_params: [n]}
models: [{provider: a, model: m, tier: 1, capabilities: [vision], input_per_mtok: 1}]
aliases: {x: m}
projects: {p: {min_tier: 2, forbid_providers: [a], require_providers: [a]}}
budgets: {daily_max_usd: 1, pressure_downgrade: [{at: 0.5, max_tier: 1}]}
classification: {summarize: {min_tier: 1, require_tools: true}}
classifier: {llm: {enabled: true, base_url: "http://c/v1", model: c, api_key_env: K}}
cache: {enabled: true, semantic: {enabled: true, base_url: "http://e", model: e, threshold: 1}}
privacy: {block_cloud_patterns: [x]}
"""
AWKWARD = ["", "*", "a", "auto", "a/", "**", "os.environ/", "http://[", "http://a?=", "a\nb", 2**70]
scalars = st.sampled_from(AWKWARD) | st.none() | st.booleans() | st.floats() | st.text(max_size=4)
keys = st.sampled_from(["a", "*", "model", "auto", "", "<<", "\x85"])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2)
)


def litellm(text):
    return import_litellm(text, {}, lambda path: "model_list: []")


def places(value):
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield value, step
            yield from places(value[step])


@cache
def unspoilt(run, text):
    """The file's values, and their import."""
    result = run(text.decode())
    load_text(result.as_text(), Path())
    return parse_bytes(text), result


@pytest.mark.parametrize(
    ("run", "text"),
    [(litellm, LITELLM), (import_llmux, LLMUX)],
    ids=["litellm", "llmux"],
)
@settings(max_examples=150)
@given(data=st.data())
def test_any_value_in_any_place(run, text, data):
    valid, usual = unspoilt(run, text)
    source = copy.deepcopy(valid)
    everywhere = list(places(source))
    for at in data.draw(st.lists(st.integers(0, len(everywhere) - 1), min_size=1, max_size=3)):
        holder, step = everywhere[at]
        holder[step] = data.draw(values)
    try:
        result = run(json.dumps(source))
    except InvalidConfig as invalid:
        assert str(invalid)
    else:
        config = validate(result.document, Path())
        find_warnings(config)
        # YAML is slow, so only what differs from the usual import is written and read back.
        sections = {k: v for k, v in result.document.items() if v != usual.document.get(k)}
        notes = [note for note in result.notes if note not in usual.notes]
        read_back = parse_bytes(Imported(sections, notes).as_text().encode())
        assert validate(result.document | read_back, Path()) == config


@pytest.mark.parametrize("run", [litellm, import_llmux])
@pytest.mark.parametrize("text", ["", "[]", "words", "a: [", "other: 1", "a: 1\na: 2"])
def test_a_file_of_another_kind_is_an_error(run, text):
    with pytest.raises(InvalidConfig):
        run(text)
