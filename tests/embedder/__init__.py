"""The embedder of a running gateway, asked over its socket as a worker asks it."""
