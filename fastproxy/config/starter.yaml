# Check this file with `fastproxy check FILE` and run it with `fastproxy serve -c FILE`.

# A provider is one upstream address with its credentials.
providers:
  engine: {base_url: "http://127.0.0.1:8000/v1", local: true}   # vLLM, SGLang, llama.cpp, ...
  openai: {vendor: openai, api_key_env: OPENAI_API_KEY}

# Known vendors' models get their prices from a bundled catalog. `fastproxy prices` lists them.
prices: {catalog: true}

# A model is served by one or more providers. `model` is the upstream's name for it.
models:
  in-house: {backends: [engine], model: Qwen/Qwen3-32B}
  hosted: {backends: [openai], model: gpt-4.1-mini}

# A frontend model is a name for clients to ask for. The first rule that matches decides.
frontend_models:
  chat:
    rules:
      - {max_inflight_per_backend: 8, targets: [in-house]}   # while the engine has room
    fallback: [hosted, in-house]

# Roles grant models to principals. Mint a key with `fastproxy keys create app`.
# To check no keys at all, replace both sections with `anonymous: true`.
roles:
  everything: {models: ["*"]}
principals:
  app: {roles: [everything]}   # to cap its spend, add budget: {daily_max_usd: 10}
