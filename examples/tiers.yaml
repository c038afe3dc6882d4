# A local tier and hosted tiers behind `auto`. Prices change: check them against your providers'.

default_model: auto   # so that clients with a model name of their own need no change

providers:
  gpu: {base_url: "http://127.0.0.1:8000/v1", local: true, max_inflight: 64}
  openai: {base_url: "https://api.openai.com/v1", api_key_env: OPENAI_API_KEY}

models:
  in-house:
    backends: [gpu]
    model: Qwen/Qwen3-8B
    tier: 1
    capabilities: [tools, json_schema]
    input_per_mtok: 0
    output_per_mtok: 0
  nano:
    backends: [openai]
    model: gpt-4.1-nano
    tier: 2
    context: 1047576
    capabilities: [tools, json_schema, vision]
    input_per_mtok: 0.1
    output_per_mtok: 0.4
  mini:
    backends: [openai]
    model: gpt-4.1-mini
    tier: 3
    context: 1047576
    capabilities: [tools, json_schema, vision]
    input_per_mtok: 0.4
    output_per_mtok: 1.6
  large:
    backends: [openai]
    model: gpt-4.1
    tier: 4
    context: 1047576
    capabilities: [tools, json_schema, vision]
    input_per_mtok: 2
    output_per_mtok: 8

aliases: {cheap: in-house, best: large}

# Requests that hold any of these go to `local` providers only.
privacy:
  block_cloud_patterns: [CONFIDENTIAL, "internal use only"]
  detectors: [secrets, credit_cards]
  local_first: true

projects:
  payroll: {local_only: true}

# As the money runs out, `auto` keeps to lower tiers.
budgets:
  daily_max_usd: 5
  monthly_max_usd: 100
  pressure_downgrade:
    - {at: 0.5, max_tier: 4}
    - {at: 0.8, max_tier: 2}
    - {at: 0.95, max_tier: 1}

cache: {enabled: true}

# Mint a key with `fastproxy keys create app`.
roles:
  everything: {models: ["*"]}
principals:
  app: {roles: [everything]}
