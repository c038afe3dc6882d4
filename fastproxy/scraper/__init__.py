"""The process that finds engines, reads their load and probes every provider's health."""
