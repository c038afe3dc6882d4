"""LiteLLM's vendors and clouds, and what an import says that it has lost."""

import json

import pytest

from fastproxy.config.importers.litellm import import_litellm
from tests.config.test_import_litellm import SECRET, entry, imported, listing
from tests.harness.client import text_of
from tests.harness.commands import invoke
from tests.harness.gateway import replace_file

RUNTIME = "https://bedrock-runtime.eu-west-1.amazonaws.com"
AWS = {"vendor": "bedrock", "auth": {"aws": {"region": "eu-west-1"}}}
GOOGLE = {"vendor": "vertex", "auth": {"google": {}}}
ENTRA = {"base_url": "https://r.test", "vendor": "azure", "kind": "azure", "auth": {"azure": {}}}
IRELAND = {"aws_region_name": "eu-west-1"}


def provider_of(config, model="x"):
    return config["providers"][config["models"][model]["backends"][0]["provider"]]


@pytest.mark.parametrize(
    ("model", "params", "upstream", "provider"),
    [
        (
            "bedrock/converse/eu.anthropic.claude-5",
            IRELAND | {"aws_secret_access_key": SECRET},
            "eu.anthropic.claude-5",
            AWS | {"base_url": f"{RUNTIME}/anthropic/v1", "kind": "anthropic"},
        ),
        (
            "bedrock/openai.gpt-oss",
            {"aws_bedrock_runtime_endpoint": RUNTIME},
            "openai.gpt-oss",
            AWS | {"base_url": f"{RUNTIME}/openai/v1"},
        ),
        (
            "bedrock_mantle/qwen",
            IRELAND,
            "qwen",
            AWS | {"base_url": "https://bedrock-mantle.eu-west-1.api.aws/v1"},
        ),
        (
            "bedrock/qwen",
            IRELAND | {"api_key": "os.environ/KEY"},
            "qwen",
            {"base_url": f"{RUNTIME}/openai/v1", "vendor": "bedrock", "api_key_env": "KEY"},
        ),
        (
            "vertex_ai/claude-5@1",
            {"vertex_project": "p", "vertex_location": "global", "vertex_credentials": SECRET},
            "claude-5@1",
            GOOGLE
            | {"base_url": "https://aiplatform.googleapis.com/v1/projects/p/locations/global"}
            | {"kind": "vertex-anthropic"},
        ),
        (
            "vertex_ai/gemini-3",
            {"vertex_project": 123},
            "google/gemini-3",
            GOOGLE
            | {
                "base_url": "https://us-central1-aiplatform.googleapis.com"
                "/v1/projects/123/locations/us-central1/endpoints/openapi"
            },
        ),
        ("azure/d", {"api_base": "https://r.test", "client_secret": SECRET}, "d", ENTRA),
        ("azure/d", {"api_base": "https://r.test", "azure_ad_token": SECRET}, "d", ENTRA),
        (
            "azure_ai/claude-5",
            {"api_base": "https://r.test/anthropic", "tenant_id": "t"},
            "claude-5",
            ENTRA | {"base_url": "https://r.test/anthropic/v1", "kind": "anthropic"},
        ),
        (
            "mistral/large",
            {"api_base": "https://relay"},
            "large",
            {"base_url": "https://relay/v1", "vendor": "mistral", "api_key_env": "MISTRAL_API_KEY"},
        ),
    ],
)
def test_a_deployment_gets_its_vendor_address_and_credentials(model, params, upstream, provider):
    config, _ = imported(listing(entry("x", model, **params)))
    assert (config["models"]["x"]["model"], provider_of(config)) == (upstream, provider)


def test_azure_uses_entra_where_litellm_would():
    source = listing(entry("x", "azure/d", api_base="https://r.test"))
    assert "auth" not in provider_of(imported(source)[0])
    source["litellm_settings"] = {"enable_azure_ad_token_refresh": True}
    assert provider_of(imported(source)[0]) == ENTRA
    assert "auth" not in provider_of(imported(source, {"AZURE_API_KEY": SECRET})[0])


def test_credentials_are_noted_unless_the_library_reads_the_same_variable():
    keys = {"aws_access_key_id": "os.environ/AWS_ACCESS_KEY_ID", "aws_secret_access_key": SECRET}
    _, notes = imported(listing(entry("x", "bedrock/anthropic.claude", **keys, **IRELAND)))
    assert "model_list[0].litellm_params.aws_access_key_id" not in notes
    assert "$AWS_SECRET_ACCESS_KEY" in notes["model_list[0].litellm_params.aws_secret_access_key"]


@pytest.mark.parametrize(
    ("model", "params", "reason"),
    [
        ("gemini/pro", {"api_base": "https://relay/v1beta"}, "native API"),
        ("bedrock/anthropic.claude", {}, "aws_region_name"),
        ("bedrock/amazon.titan-embed-text-v2:0", IRELAND, "no OpenAI or Anthropic API"),
        ("vertex_ai/gemini-3", {}, "vertex_project"),
        ("vertex_ai/gemini-embedding-001", {"vertex_project": "p"}, "no OpenAI or Anthropic API"),
        ("vertex_ai/gemini-3", {"vertex_project": "p", "api_base": "https://r/a:b"}, "native API"),
    ],
)
def test_what_would_not_work_is_disabled_with_the_reason(model, params, reason):
    config, notes = imported(listing(entry("x", model, **params)))
    provider = provider_of(config)
    assert provider["enabled"] is False
    assert provider["base_url"] == params.get("api_base") or ".invalid" in provider["base_url"]
    assert reason in notes["model_list[0].litellm_params.model"]


def test_a_clouds_wildcard_sends_claude_to_its_own_api_but_takes_no_other_groups_names():
    config, _ = imported(
        listing(
            entry("v/*", "vertex_ai/*", vertex_project="p"),
            entry("*", "bedrock/*", **IRELAND),
            entry("us.*", "openai/*"),
        )
    )
    models = config["models"]
    assert (models["v/*"]["model"], models["v/claude-*"]["model"]) == ("google/*", "claude-*")
    assert provider_of(config, "v/claude-*")["kind"] == "vertex-anthropic"
    assert provider_of(config, "eu.anthropic.*")["kind"] == "anthropic"
    assert "kind" not in provider_of(config, "*")
    assert "us.anthropic.*" not in models


def test_lost_guardrails_and_budgets_are_told_from_trivia():
    source = listing(entry("guardrail", max_budget=5, thinking={"budget_tokens": 1}), redis_port=1)
    source["guardrails"] = [{"name": "pii"}]
    source["litellm_settings"] = {
        "callbacks": ["hide_secrets"],
        "success_callback": ["s3"],
        "max_budget": 5,
        "default_team_settings": [{"team_id": "a", "max_budget": 1}],
    }
    result = import_litellm(json.dumps(source), {}, {}.__getitem__)
    assert {note.path for note in result.lost_safeguards} == {
        "guardrails",
        "model_list[0].litellm_params.max_budget",
        *(
            f"litellm_settings.{key}"
            for key in ("callbacks", "max_budget", "default_team_settings")
        ),
    }


def test_an_import_ends_with_what_was_lost_and_a_count(tmp_path):
    source = listing(entry("a"), entry("b", "watsonx/m"), {"model_name": "c"}, redis_port=1)
    file = replace_file(tmp_path / "litellm.yaml", source | {"guardrails": [{"name": "pii"}]})
    trivia, lost, count = invoke("import", "litellm", file).stderr.split("\n\n")
    assert "redis_port" in trivia and "guardrails" not in trivia
    assert "NOT enforced" in lost and "guardrails: left out" in lost and "redis" not in lost
    assert count == "Imported 1 of 3 deployments\n"


@pytest.mark.parametrize(
    ("models", "warns"), [([], True), (["watsonx/m"], True), (["watsonx/m", "openai/m"], False)]
)
def test_check_warns_when_nothing_can_be_served(tmp_path, models, warns):
    source = replace_file(tmp_path / "litellm.yaml", listing(*(entry(m, m) for m in models)))
    file = replace_file(tmp_path / "ours.yaml", invoke("import", "litellm", source).stdout)
    assert ("nothing can be served" in invoke("check", file).stderr) == warns


def test_an_imported_mistral_model_streams_without_stream_options(serve, upstream):
    mistral = upstream()
    config, _ = imported(
        listing(entry("chat", "mistral/large", api_base=mistral.url, api_key="none"))
    )
    gateway = serve({"anonymous": True} | {name: config[name] for name in ("providers", "models")})
    assert text_of(gateway.chat(stream=True)) == mistral.name
    assert "stream_options" not in mistral.only_call.json
