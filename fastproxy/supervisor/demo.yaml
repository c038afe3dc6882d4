# What `serve --demo` publishes, less its providers, whose ports are not known until then.
anonymous: true
models:
  echo-small:
    backends: [gpu-a, gpu-b]
    tier: 1
    context: 8192
    input_per_mtok: 0
    output_per_mtok: 0
  echo-medium:
    backends: [cloud]
    tier: 3
    context: 131072
    capabilities: [tools, json_schema]
    input_per_mtok: 0.4
    output_per_mtok: 1.6
  echo-large:
    backends: [cloud]
    tier: 5
    context: 131072
    capabilities: [tools, json_schema, vision]
    input_per_mtok: 3
    output_per_mtok: 15
  echo-embed: {backends: [gpu-a, gpu-b], input_per_mtok: 0, output_per_mtok: 0}
aliases: {best: echo-large}
frontend_models:
  chat:
    rules:
      - {min_prompt_tokens: 100000, action: deny, deny_status: 413, deny_message: too long}
      - {class: billing, targets: [echo-medium, echo-small], tag: support}
      - {class: simple_text, max_inflight_per_backend: 2, targets: [echo-small], tag: in-house}
    fallback: [auto]
projects:
  docs: {}
  support: {}
  payroll: {local_only: true}
prompt_classes:
  billing:
    examples: [Why was my card charged twice?, Send me the invoice for my last payment.]
embedder: {model: echo-embed}
privacy: {block_cloud_patterns: [confidential], detectors: [secrets, credit_cards]}
budgets:
  daily_max_usd: 5
  monthly_max_usd: 100
  pressure_downgrade: [{at: 0.5, max_tier: 4}, {at: 0.8, max_tier: 2}, {at: 0.95, max_tier: 1}]
cache: {enabled: true, ttl_seconds: 20, semantic: {enabled: true}}
