"""`fastproxy import`, and a gateway that serves what it printed."""

from tests.harness.client import bearer, text_of
from tests.harness.gateway import replace_file, run
from tests.harness.replies import error


def test_an_imported_file_is_served_with_its_keys_and_fallbacks(upstream, launch, tmp_path):
    broken, spare = upstream(error(503)), upstream()
    models = f"""
    model_list:
      - model_name: chat
        litellm_params: {{model: hosted_vllm/big, api_base: "{broken.url}"}}
      - model_name: spare
        litellm_params: {{model: openai/small, api_base: os.environ/SPARE, api_key: sk-upstream}}
    """
    main = """
    include: [models.yaml]
    router_settings: {num_retries: 0, fallbacks: [{chat: [spare]}], redis_host: cache}
    general_settings: {master_key: os.environ/MASTER}
    """
    replace_file(tmp_path / "models.yaml", models)
    file = replace_file(tmp_path / "litellm.yaml", main)

    result = run("import", "litellm", file, env={"SPARE": spare.url})

    assert "sk-upstream" not in result.output
    assert "warning: router_settings.redis_host: left out" in result.stderr
    assert "# - router_settings.redis_host: left out" in result.stdout
    variable = result.stderr.partition("never stored; set $")[2].split()[0]
    gateway = launch(result.stdout, env={"MASTER": "sk-master-key", variable: "sk-upstream"})
    assert gateway.chat("chat").status_code == 401
    assert text_of(gateway.chat("chat", headers=bearer("sk-master-key"))) == spare.name
    assert broken.only_call.json["model"] == "big"
    assert (spare.only_call.json["model"], spare.only_call.key) == ("small", "sk-upstream")


def test_a_missing_include_is_named_and_nothing_is_printed(tmp_path):
    file = replace_file(tmp_path / "litellm.yaml", "include: [gone.yaml]")
    result = run("import", "litellm", file, status=1)
    assert "include[0]: gone.yaml: can't be read" in result.stderr
    assert result.stdout == ""
