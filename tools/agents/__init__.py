"""Real coding agents, each doing a job through a gateway whose upstreams are scripted."""
