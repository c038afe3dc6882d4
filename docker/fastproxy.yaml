# This seeds an empty cluster. Later changes go in with `fastproxy publish`.
providers:
  engine: {base_url: "http://host.docker.internal:8000/v1", local: true}

models:
  chat: {backends: [engine], model: Qwen/Qwen3-32B}

roles:
  everything: {models: ["*"]}
principals:
  app: {roles: [everything]}
