"""An LLM gateway for high-QPS inference fronts."""

__version__ = "0.1.0"
